"""Reads `vllm bench serve --save-result`. Its TPOT and ITL are ours."""

from collections import Counter
from dataclasses import replace

from pydantic import BaseModel, NonNegativeInt

from infersweep.outputs.wording import rounded
from infersweep.studies.leaderboard.frame import NOT_RANKED
from infersweep.studies.leaderboard.readers.served import (
    TOLERATED_FAILURES,
    Amount,
    ServedRun,
    Setting,
    Times,
    load_in_words,
)

SIGNS = {"model_id", "completed", "output_throughput"}


class Result(BaseModel):
    model_id: str
    completed: NonNegativeInt
    output_throughput: Amount = 0
    failed: NonNegativeInt | None = None
    num_prompts: NonNegativeInt = 0
    total_input_tokens: Amount = 0
    total_output_tokens: Amount = 0
    duration: Amount | None = None
    request_rate: Setting | None = None
    burstiness: Setting | None = None
    max_concurrency: int | None = None
    ramp_up_strategy: str | None = None
    ramp_up_start_rps: Amount = 0
    ramp_up_end_rps: Amount = 0
    median_ttft_ms: Amount | None = None
    mean_ttft_ms: Amount | None = None
    median_tpot_ms: Amount | None = None
    mean_tpot_ms: Amount | None = None
    median_itl_ms: Amount | None = None
    median_e2el_ms: Amount | None = None
    mean_e2el_ms: Amount | None = None
    backend: str | None = None
    label: str | None = None
    date: str | None = None
    machine: str | None = None
    """The file names no hardware, unless it was saved with `--metadata machine=NAME`."""

    # With --save-detailed, for each request.
    ttfts: list[Amount] = []
    errors: list[str | None] = []

    def runs(self) -> list[ServedRun]:
        failed = max(0, self.num_prompts - self.completed) if self.failed is None else self.failed
        errors = Counter(filter(None, self.errors)).most_common(1)
        run = ServedRun(
            tool="vllm bench serve",
            test=", ".join([f"{self.completed + failed} requests", *self._arrivals()]),
            model=self.model_id,
            label=self.label,
            backend=self.backend,
            machine=self.machine,
            measured_at=self.date,
            completed=self.completed,
            failed=failed,
            commonest_error=errors[0][0] if errors else "",
            mean_input_tokens=self.total_input_tokens / max(1, self.completed),
            mean_output_tokens=self.total_output_tokens / max(1, self.completed),
            duration_s=self.duration,
            output_tokens_per_s=self.output_throughput,
            ttft=Times(median_ms=self.median_ttft_ms, mean_ms=self.mean_ttft_ms),
            tpot=Times(median_ms=self.median_tpot_ms, mean_ms=self.mean_tpot_ms),
            itl=Times(median_ms=self.median_itl_ms),
            end_to_end=Times(median_ms=self.median_e2el_ms, mean_ms=self.mean_e2el_ms),
        )
        return [self._without_empty_replies(run)]

    def _arrivals(self) -> list[str]:
        words = load_in_words(None if self.ramp_up_strategy else self.request_rate, self.max_concurrency)
        if self.ramp_up_strategy:
            words.append(f"{self.ramp_up_strategy} ramp from {self.ramp_up_start_rps:g} to {self.ramp_up_end_rps:g}/s")
        return words + ([] if self.burstiness in (None, 1) else [f"burstiness {self.burstiness}"])

    def _without_empty_replies(self, run: ServedRun) -> ServedRun:
        """The tool counts a reply without a token as completed, with a TTFT of 0."""
        errors = self.errors if len(self.errors) == len(self.ttfts) else [None] * len(self.ttfts)
        answered_ms = [ttft_s * 1e3 for ttft_s, error in zip(self.ttfts, errors, strict=True) if ttft_s and not error]
        empty = self.completed - len(answered_ms)
        if not answered_ms or empty <= 0:
            return run
        ttft = Times.of(answered_ms)
        flag = (
            f"{empty:,} of its {self.completed:,} completed requests are empty. The others' median TTFT is "
            f"{rounded(ttft.median_ms or 0)} ms, which is used, where it states {rounded(self.median_ttft_ms or 0)}."
        )
        flag += f" {NOT_RANKED}" if empty > TOLERATED_FAILURES * self.completed else ""
        return replace(run, ttft=ttft, end_to_end=Times(), flags=[flag])
