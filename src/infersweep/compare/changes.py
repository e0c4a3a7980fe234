"""Whether a figure changed between two runs by more than the threshold and the noise."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from infersweep.compare.figures import FALSE_ALARMS, Figure
from infersweep.studies.study import Judged

if TYPE_CHECKING:
    from infersweep.compare.drift import Drift

# Standard deviations of the change between identical runs, beyond what each run's own interval shows. On a shared
# CPU it is about 0.2, with long tails.
_DRIFT = {
    "cpu_timing": 0.25,
    "timing": 0.025,
    "queueing": 0.15,
    "paired": 0.05,
    "device_time": 0.01,
    "process_memory": 0.03,
    "none": 0.0,
}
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
    old: Figure
    new: Figure
    judged: Judged

    @property
    def log_ratio(self) -> float:
        old, new = self.old.value, self.new.value
        if self.new.unit == "dB":
            return self.new.log_value - self.old.log_value
        if old == new:
            return 0.0
        return math.log(new / old) if old > 0 and new > 0 else math.copysign(math.inf, new - old)

    @property
    def is_timing(self) -> bool:
        return self.new.noise_kind in ("timing", "cpu_timing", "queueing")

    def usual_drift(self, chosen: float | None) -> float:
        return chosen if self.is_timing and chosen is not None else _DRIFT[self.new.noise_kind]

    def own_deviation(self) -> float:
        """From the sides of the two intervals that face each other. A timing without an interval proves nothing."""
        if not self.is_timing and self.new.noise_kind != "paired":
            return 0.0  # Quality is computed on the same text, so its interval is not about a rerun.
        smaller, larger = (self.old, self.new) if self.log_ratio > 0 else (self.new, self.old)
        if not smaller.value:  # A rate can fall to nothing, which has no logarithm.
            return 0.0 if (smaller.high or 0) < (larger.low or 0) else math.inf
        if not (smaller.high and larger.low):
            return math.inf if self.is_timing and self.judged.has_interval else 0.0
        up, down = smaller.high / smaller.value, larger.value / larger.low
        return math.hypot(math.log(up), math.log(down)) / _NORMAL.inv_cdf(0.975)


def judge(
    pairs: Sequence[Pair], threshold: float, drift: float | None, learnt: Mapping[object, "Drift"]
) -> list[Change]:
    """The chance of any false call among them all is about 5% (Bonferroni).

    A drift that was learnt takes the place of the usual one. It includes the noise within a usual run.
    """
    families: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
    for pair in pairs:
        families[pair.new.family].append(pair.log_ratio)
    scatter = {family: _scatter(changes) for family, changes in families.items()}
    noisy = [pair.is_timing or pair.usual_drift(drift) > 0 for pair in pairs]
    chance = FALSE_ALARMS / max(1, sum(noisy))
    z = _NORMAL.inv_cdf(1 - chance / 2)
    changes = []
    for pair, is_noisy in zip(pairs, noisy, strict=True):
        if own := learnt.get(pair.new.identity):
            noise = max(own.noise(pair.old, pair.log_ratio, chance), z * pair.own_deviation())
        else:
            between = max(pair.usual_drift(drift), scatter[pair.new.family]) if is_noisy else 0.0
            noise = z * math.hypot(pair.own_deviation(), between)
        change = math.expm1(pair.log_ratio)
        is_better = (change > 0) == (pair.judged.better == "higher")
        if abs(change) <= threshold:
            verdict = "unchanged"
        elif abs(pair.log_ratio) <= noise:
            verdict = "unclear"
        else:
            verdict = "improvement" if is_better else "regression"
        changes.append(Change(verdict, change, max(threshold, abs(math.expm1(math.copysign(noise, change))))))
    return changes


def _scatter(changes: Sequence[float]) -> float:
    """Drift goes both ways. Taking the calmer side keeps a real change from passing for it."""
    sides = [[abs(each) for each in changes if each * sign > 0] for sign in (1, -1)]
    if min(map(len, sides)) < max(2, len(changes) / 4):
        return 0.0
    return min(map(statistics.median, sides)) / _NORMAL.inv_cdf(0.75)
