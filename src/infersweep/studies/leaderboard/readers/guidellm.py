"""Reads guidellm's JSON report, of 2025 or of version 0.8. Its ITL is our TPOT, and its own TPOT includes TTFT."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt

from infersweep.inputs.fingerprints import digest
from infersweep.studies.leaderboard.readers.served import Amount, ServedRun, Times, at, load_in_words

SIGNS = {"benchmarks"}


class _Distribution(BaseModel):
    """Over the successful requests."""

    mean: Amount = at("successful.mean", default=0)
    median: Amount = at("successful.median", default=0)

    def times(self, ms_per_unit: float = 1) -> Times:
        return Times(median_ms=self.median * ms_per_unit, mean_ms=self.mean * ms_per_unit)


class _Strategy(BaseModel):
    type_: str
    rate: float | None = None
    streams: int | None = None


class _Benchmark(BaseModel):
    strategy: _Strategy = at("config.strategy", "args.strategy")
    model: str | None = at("config.backend.model", "worker.backend_model", default=None)
    data: Any = at("request_loader.data", "config.requests.data", default=None)
    most_requests: float | None = at(
        "config.constraints.max_requests.args.count",
        "config.constraints.max_requests.max_num",
        "args.max_number",
        default=None,
    )
    most_seconds: float | None = at(
        "config.constraints.max_duration.args.seconds",
        "config.constraints.max_seconds.max_duration",
        "args.max_duration",
        default=None,
    )
    start_time: Annotated[float, Field(ge=0, le=1e11)] = 0
    completed: NonNegativeInt = at("metrics.request_totals.successful", "request_totals.successful")
    failed: NonNegativeInt = at("metrics.request_totals.errored", "request_totals.errored")
    prompt_tokens: _Distribution = at("metrics.prompt_token_count")
    output_tokens: _Distribution = at("metrics.output_token_count")
    output_tokens_per_s: _Distribution = at("metrics.output_tokens_per_second")
    ttft_ms: _Distribution = at("metrics.time_to_first_token_ms")
    tpot_ms: _Distribution = at("metrics.inter_token_latency_ms")
    latency_s: _Distribution = at("metrics.request_latency")

    def load(self) -> list[str]:
        limits = {"requests": self.most_requests, "s": self.most_seconds}
        size = " or ".join(f"{limit:g} {unit}" for unit, limit in limits.items() if limit)
        return [*filter(None, [size]), self.strategy.type_, *load_in_words(self.strategy.rate, self.strategy.streams)]


class Result(BaseModel):
    benchmarks: list[_Benchmark]
    data: Any = at("config.spec.data", "args.data", default=None)
    version: str | None = at("metadata.guidellm_version", default=None)

    def runs(self) -> list[ServedRun]:
        return [self._run(benchmark) for benchmark in self.benchmarks]

    def _run(self, benchmark: _Benchmark) -> ServedRun:
        data = self.data or benchmark.data
        return ServedRun(
            tool="guidellm",
            test=", ".join([*benchmark.load(), *([_data_in_words(data)] if data else [])]),
            test_has_lengths=bool(data),
            model=benchmark.model,
            versions=self.version and f"guidellm {self.version}",
            measured_at=datetime.fromtimestamp(benchmark.start_time, UTC).isoformat(timespec="seconds"),
            completed=benchmark.completed,
            failed=benchmark.failed,
            mean_input_tokens=benchmark.prompt_tokens.mean,
            mean_output_tokens=benchmark.output_tokens.mean,
            output_tokens_per_s=benchmark.output_tokens_per_s.mean,
            ttft=benchmark.ttft_ms.times(),
            tpot=benchmark.tpot_ms.times(),
            end_to_end=benchmark.latency_s.times(1e3),
        )


def _data_in_words(data: Any) -> str:
    """Synthetic data has many settings. A digest of them keeps two tests apart whose lengths agree."""
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    with suppress(TypeError, ValueError):
        data = json.loads(data)
    if not isinstance(data, dict):
        return f"data {data}"
    settings = {key: value for key, value in data.items() if value}
    lengths = [f"{data[key]} {end}" for key, end in (("prompt_tokens", "in"), ("output_tokens", "out")) if key in data]
    return ", ".join([*lengths, f"data {digest(settings)[:6]}"])
