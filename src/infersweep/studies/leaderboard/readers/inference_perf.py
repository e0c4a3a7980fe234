"""Reads one of inference-perf's `*_lifecycle_metrics.json` files. Its times are in seconds."""

from pydantic import BaseModel, NonNegativeInt

from infersweep.outputs.wording import rounded
from infersweep.studies.leaderboard.readers.served import Amount, ServedRun, Times, at, load_in_words

SIGNS = {"load_summary", "successes", "failures"}
_TOLERATED_LAG = 0.1
"""As a share of TTFT."""


class _Distribution(BaseModel):
    mean: float = 0
    median: float = at("median", "p50", default=0)


class _Load(BaseModel):
    count: NonNegativeInt
    schedule_delay: _Distribution | None = None
    requested_rate: Amount | None = None
    concurrency: int | None = None

    def in_words(self) -> str:
        rate_per_s = None if self.concurrency else self.requested_rate
        return ", ".join([f"{self.count} requests", *load_in_words(rate_per_s, self.concurrency)])


class _Successes(BaseModel):
    count: NonNegativeInt
    latency: dict[str, _Distribution | None] = {}
    output_tokens_per_s: Amount | None = at("throughput.output_tokens_per_sec", default=None)
    prompt_len: _Distribution | None = None
    output_len: _Distribution | None = None

    def times(self, name: str) -> Times:
        found = self.latency.get(name)
        return Times(median_ms=found.median * 1e3, mean_ms=found.mean * 1e3) if found else Times()


class Result(BaseModel):
    load_summary: _Load
    successes: _Successes
    failed: NonNegativeInt = at("failures.count")

    def runs(self) -> list[ServedRun]:
        """Its ITL is left out: where it counts a chunk twice, half of its gaps are nothing."""
        good = self.successes
        run = ServedRun(
            tool="inference-perf",
            test=self.load_summary.in_words(),
            completed=good.count,
            failed=self.failed,
            mean_input_tokens=good.prompt_len.mean if good.prompt_len else 0,
            mean_output_tokens=good.output_len.mean if good.output_len else 0,
            output_tokens_per_s=good.output_tokens_per_s,
            ttft=good.times("time_to_first_token"),
            tpot=good.times("time_per_output_token"),
            end_to_end=good.times("request_latency"),
            flags=self._flags(),
        )
        return [run]

    def _flags(self) -> list[str]:
        lag, ttft_ms = self.load_summary.schedule_delay, self.successes.times("time_to_first_token").median_ms
        if self.load_summary.concurrency or not (lag and ttft_ms) or lag.median * 1e3 <= _TOLERATED_LAG * ttft_ms:
            return []
        return [
            f"Its client sent requests {rounded(lag.median * 1e3)} ms late in the median, which its TTFT leaves out."
        ]
