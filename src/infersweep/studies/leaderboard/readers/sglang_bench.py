"""Reads the lines that `sglang.bench_serving` appends to its output file. Its TPOT and ITL are ours."""

from collections import Counter
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from infersweep.studies.leaderboard.readers.served import Amount, ServedRun, Setting, Times, load_in_words

SIGNS = {"total_output_tokens_retokenized", "completed", "output_throughput"}
_RETOKENIZED_TOLERANCE = 0.1


class Result(BaseModel):
    completed: NonNegativeInt
    output_throughput: Amount
    total_input_tokens: Amount = 0
    total_output_tokens: Amount = 0
    total_output_tokens_retokenized: Amount
    duration: Amount | None = None
    dataset_name: str = ""
    request_rate: Setting | None = None
    max_concurrency: int | None = None
    random_input_len: int | None = None
    random_output_len: int | None = None
    random_range_ratio: float | None = None
    median_ttft_ms: Amount | None = None
    mean_ttft_ms: Amount | None = None
    median_tpot_ms: Amount | None = None
    mean_tpot_ms: Amount | None = None
    median_itl_ms: Amount | None = None
    median_e2e_latency_ms: Amount | None = None
    mean_e2e_latency_ms: Amount | None = None
    backend: str | None = None
    tag: str | None = None
    server_info: dict[str, Any] | None = None
    errors: list[str | None] = []
    """With --output-details. Without it, nothing tells of a failed request."""

    def runs(self) -> list[ServedRun]:
        server, errors = self.server_info or {}, Counter(filter(None, self.errors))
        has_lengths = self.dataset_name.startswith("random") and bool(self.random_input_len)
        data = f"{self.dataset_name} data" + (f" of {self._lengths()}" if has_lengths else "")
        load = load_in_words(self.request_rate, self.max_concurrency)
        run = ServedRun(
            tool="sglang.bench_serving",
            test=", ".join([f"{self.completed + errors.total()} requests", *load, data]),
            test_has_lengths=has_lengths,
            model=server.get("model_path"),
            label=self.tag,
            backend=self.backend,
            versions=f"sglang {server['version']}" if "version" in server else None,
            completed=self.completed,
            failed=errors.total(),
            commonest_error=errors.most_common(1)[0][0] if errors else "",
            mean_input_tokens=self.total_input_tokens / max(1, self.completed),
            mean_output_tokens=self.total_output_tokens / max(1, self.completed),
            duration_s=self.duration,
            output_tokens_per_s=self.output_throughput,
            ttft=Times(median_ms=self.median_ttft_ms, mean_ms=self.mean_ttft_ms),
            tpot=Times(median_ms=self.median_tpot_ms, mean_ms=self.mean_tpot_ms),
            itl=Times(median_ms=self.median_itl_ms),
            end_to_end=Times(median_ms=self.median_e2e_latency_ms, mean_ms=self.mean_e2e_latency_ms),
            flags=self._flags(),
        )
        return [run]

    def _lengths(self) -> str:
        """Lengths are drawn from that share of the named ones up to all of them."""
        lengths = f"{self.random_input_len} in, {self.random_output_len} out"
        return lengths if self.random_range_ratio == 1 else f"{self.random_range_ratio or 0:.0%} to 100% of {lengths}"

    def _flags(self) -> list[str]:
        """Where the server gives no count, the tool takes the length that it asked for."""
        counted, received = self.total_output_tokens, self.total_output_tokens_retokenized
        if received >= counted * (1 - _RETOKENIZED_TOLERANCE):
            return []
        return [f"It counts {counted:,.0f} output tokens, but the replies hold {received:,.0f}, so it may be slower."]
