"""Whether a figure changed between two runs by more than the threshold and the noise."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

Cells = dict[str, str]

LOWER, HIGHER = -1, 1
# The figures that are judged, and the way in which each improves. The others follow from these, or only describe.
DIRECTIONS = {
    "matmul": {
        "time_ms": LOWER,
        "speedup": HIGHER,
        "sqnr_db": HIGHER,
        "weight_bytes": LOWER,
        "peak_memory_bytes": LOWER,
    },
    "serving": {"ttft_ms": LOWER, "itl_ms": LOWER, "tokens_per_s": HIGHER},
    "opdumps": {"kernel_ns": LOWER, "run_kernel_ns": LOWER, "projected_ms": LOWER},
    "memory": {"weight_bytes": LOWER, "kv_tokens": HIGHER, "max_batch_lb": HIGHER, "max_batch_ub": HIGHER},
    "generate": {
        "prefill_s": LOWER,
        "per_token_s": LOWER,
        "decode_tokens_per_s": HIGHER,
        "tokens_per_kwh": HIGHER,
        "weight_bytes": LOWER,
        "peak_memory_mb": LOWER,
        "kl": LOWER,
        "top1_agreement": HIGHER,
    },
}
_TIMING_UNITS = ("s", "ms", "tokens/s", "tokens/kWh")
# Standard deviations of the change between identical runs, beyond what each run's own interval shows. On a shared
# CPU it is about 0.2, with long tails.
_DRIFT = {"torch on a CPU": 0.25, "timing": 0.025, "x": 0.05, "ns": 0.01, "MB": 0.03}
_FALSE_ALARMS = 0.05
_EXACT_DB = 60  # Above this, SQNR shows only the order of additions.
_NORMAL = statistics.NormalDist()


@dataclass(frozen=True)
class Change:
    verdict: str
    """`regression`, `improvement`, `unclear` (past the threshold, within the noise) or `unchanged`."""
    change: float
    noise: float
    """The smallest change of this figure that could have been called."""


@dataclass(frozen=True)
class Pair:
    old: Cells
    new: Cells

    @property
    def log_ratio(self) -> float:
        old, new = float(self.old["value"]), float(self.new["value"])
        if self.new["unit"] == "dB":
            return (min(new, _EXACT_DB) - min(old, _EXACT_DB)) * math.log(10) / 20
        if old == new:
            return 0.0
        return math.log(new / old) if old > 0 and new > 0 else math.copysign(math.inf, new - old)

    @property
    def is_timing(self) -> bool:
        is_timed = self.new["kind"] in ("measured", "emulated") or bool(self.new["low"])
        return self.new["unit"] in _TIMING_UNITS and is_timed

    def usual_drift(self, chosen: float | None) -> float:
        if not self.is_timing:
            return _DRIFT.get(self.new["unit"], 0.0)
        is_on_cpu = "torch " in self.new.get("versions", "") and " + " not in self.new["hardware"]
        return _DRIFT["torch on a CPU" if is_on_cpu else "timing"] if chosen is None else chosen

    def own_deviation(self) -> float:
        """From the sides of the two intervals that face each other. A timing without an interval proves nothing."""
        if not (self.old["low"] and self.new["low"]):
            return math.inf if self.is_timing and self.new["unit"] != "tokens/kWh" else 0.0
        if not self.is_timing and self.new["unit"] != "x":
            return 0.0  # Quality is computed on the same text, so its interval is not about a rerun.
        smaller, larger = (self.old, self.new) if self.log_ratio > 0 else (self.new, self.old)
        up, down = float(smaller["high"]) / float(smaller["value"]), float(larger["value"]) / float(larger["low"])
        return math.hypot(math.log(up), math.log(down)) / _NORMAL.inv_cdf(0.975)


def judge(pairs: Sequence[Pair], threshold: float, drift: float | None) -> list[Change]:
    """The chance of any false call among them all is about 5% (Bonferroni)."""
    families: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
    for pair in pairs:
        families[_family(pair)].append(pair.log_ratio)
    scatter = {family: _scatter(changes) for family, changes in families.items()}
    noisy = [pair.is_timing or pair.usual_drift(drift) > 0 for pair in pairs]
    z = _NORMAL.inv_cdf(1 - _FALSE_ALARMS / 2 / max(1, sum(noisy)))
    changes = []
    for pair, is_noisy in zip(pairs, noisy, strict=True):
        between = max(pair.usual_drift(drift), scatter[_family(pair)]) if is_noisy else 0.0
        noise, change = z * math.hypot(pair.own_deviation(), between), math.expm1(pair.log_ratio)
        is_better = (change > 0) == (DIRECTIONS[pair.new["study"]][pair.new["metric"]] == HIGHER)
        if abs(change) <= threshold:
            verdict = "unchanged"
        elif abs(pair.log_ratio) <= noise:
            verdict = "unclear"
        else:
            verdict = "improvement" if is_better else "regression"
        changes.append(Change(verdict, change, max(threshold, abs(math.expm1(math.copysign(noise, change))))))
    return changes


def _family(pair: Pair) -> tuple[str, ...]:
    return pair.new["study"], pair.new["name"], pair.new["metric"]


def _scatter(changes: Sequence[float]) -> float:
    """Drift goes both ways. Taking the calmer side keeps a real change from passing for it."""
    sides = [[abs(each) for each in changes if each * sign > 0] for sign in (1, -1)]
    if min(map(len, sides)) < max(2, len(changes) / 4):
        return 0.0
    return min(map(statistics.median, sides)) / _NORMAL.inv_cdf(0.75)
