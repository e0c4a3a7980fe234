"""Reads aiperf's summary, or its record of each request. Its ITL is our TPOT, and its inter-chunk latency our ITL."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from infersweep.inputs.fingerprints import digest
from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.readers.served import Amount, ServedRun, Times, at, load_in_words

SIGNS = {"input_config", "request_count", "request_latency"}
REQUEST_SIGNS = {"metadata", "metrics"}
_MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "sec": 1e3}


class _Figure(BaseModel):
    unit: str = ""
    avg: Amount | None = None
    p50: Amount | None = None

    def times(self) -> Times:
        scale = _MS_PER_UNIT.get(self.unit, 0)
        return Times(median_ms=scale * (self.p50 or 0), mean_ms=scale * (self.avg or 0))


class _Phase(BaseModel):
    name: str = ""
    pattern: str | None = at("type", "request_rate_mode", "arrival_pattern", default=None)
    requests: float | None = at("requests", "request_count", default=None)
    duration_s: float | None = at("duration", "benchmark_duration", default=None)
    rate_per_s: float | None = at("rate", "request_rate", default=None)
    concurrency: int | None = None

    def in_words(self) -> list[str]:
        words = [f"{self.duration_s:g} s"] if self.duration_s else []
        words += [f"{self.requests:g} requests"] if self.requests else []
        words += [self.pattern] if self.pattern and self.rate_per_s else []
        return [*words, *load_in_words(self.rate_per_s, self.concurrency)]


class _Settings(BaseModel):
    """As version 0.13 lays them out, and as the versions of 2025 did."""

    model: str | None = at("models.items.0.name", "endpoint.model_names.0", default=None)
    phases: list[_Phase] = []
    loadgen: _Phase = _Phase()
    prompts: dict[str, Any] = at("datasets.0.prompts", "input.prompt", default={})
    isl: float | None = at("datasets.0.prompts.isl.mean", "input.prompt.input_tokens.mean", default=None)
    osl: float | None = at("datasets.0.prompts.osl.mean", "input.prompt.output_tokens.mean", default=None)

    def in_words(self) -> str:
        phases = [phase for phase in self.phases if phase.name != "warmup"] or [self.loadgen]
        words = [word for phase in phases for word in phase.in_words()]
        lengths = (
            [f"{self.isl:g} in, {self.osl:g} out, data {digest(self.prompts)[:6]}"] if self.isl and self.osl else []
        )
        return ", ".join([*words, *lengths])


class _Gpu(BaseModel):
    gpu_name: str = ""


class _Host(BaseModel):
    gpus: dict[str, _Gpu] = {}


class Result(BaseModel):
    """A figure that it did not collect is null."""

    settings: _Settings = Field(alias="input_config")
    completed: Amount = at("request_count.avg", default=0)
    failed: Amount = at("error_request_count.avg", default=0)
    commonest_error: str = at("error_summary.0.error_details.message", default="")
    mean_input_tokens: Amount = at("input_sequence_length.avg", default=0)
    mean_output_tokens: Amount = at("output_sequence_length.avg", default=0)
    output_tokens_per_s: Amount | None = at("output_token_throughput.avg", default=None)
    time_to_first_token: _Figure | None = None
    inter_token_latency: _Figure | None = None
    inter_chunk_latency: _Figure | None = None
    request_latency: _Figure | None = None
    watched_hosts: dict[str, _Host] | None = at("telemetry_data.endpoints", default=None)
    aiperf_version: str | None = None
    start_time: str | None = None

    def runs(self) -> list[ServedRun]:
        figures = (self.time_to_first_token, self.inter_token_latency, self.inter_chunk_latency, self.request_latency)
        ttft, tpot, itl, end_to_end = (figure.times() if figure else Times() for figure in figures)
        run = ServedRun(
            tool="aiperf",
            test=self.settings.in_words(),
            test_has_lengths=bool(self.settings.isl and self.settings.osl),
            model=self.settings.model,
            guessed_machine=self._machine(),
            versions=self.aiperf_version and f"aiperf {self.aiperf_version}",
            measured_at=self.start_time,
            completed=round(self.completed),
            failed=round(self.failed),
            commonest_error=self.commonest_error,
            mean_input_tokens=self.mean_input_tokens,
            mean_output_tokens=self.mean_output_tokens,
            output_tokens_per_s=self.output_tokens_per_s,
            ttft=ttft,
            tpot=tpot,
            itl=itl,
            end_to_end=end_to_end,
        )
        return [run]

    def _machine(self) -> str:
        """Where it watched several hosts, it does not say which of them served."""
        hosts = list((self.watched_hosts or {}).values())
        names = [gpu.gpu_name for gpu in hosts[0].gpus.values()] if len(hosts) == 1 else []
        return labels.machine_of_hardware(names[0], str(len(names)), False) if names else "unknown"


class Request(BaseModel):
    """A line of profile_export.jsonl. Its latencies are in milliseconds."""

    start_ns: int = at("metadata.request_start_ns")
    end_ns: int = at("metadata.request_end_ns")
    phase: str = at("metadata.benchmark_phase", default="profiling")
    error: Any = None
    input_tokens: Amount = at("metrics.input_sequence_length.value", default=0)
    output_tokens: Amount = at("metrics.output_sequence_length.value", default=0)
    ttft_ms: Amount = at("metrics.time_to_first_token.value", default=0)
    latency_ms: Amount = at("metrics.request_latency.value", default=0)
    gaps_ms: list[Amount] = at("metrics.inter_chunk_latency.value", default=[])


def run_of(records: Sequence[Request]) -> ServedRun:
    """The records name neither the model nor the load that was asked for, so the load is the one that was seen."""
    requests = [each for each in records if each.phase != "warmup"] or records
    good = [each for each in requests if not each.error]
    streamed = [each for each in good if each.ttft_ms and each.output_tokens > 1]
    events = sorted(event for each in requests for event in ((each.start_ns, 1), (each.end_ns, -1)))
    most_at_once = max(itertools.accumulate(change for _, change in events))
    duration_s = (events[-1][0] - events[0][0]) / 1e9
    return ServedRun(
        tool="aiperf",
        test=f"{len(requests)} recorded requests, up to {most_at_once} at once",
        completed=len(good),
        failed=len(requests) - len(good),
        mean_input_tokens=statistics.fmean([each.input_tokens for each in good] or [0]),
        mean_output_tokens=statistics.fmean([each.output_tokens for each in good] or [0]),
        output_tokens_per_s=sum(each.output_tokens for each in good) / duration_s if duration_s else None,
        ttft=Times.of([each.ttft_ms for each in streamed]),
        tpot=Times.of([(each.latency_ms - each.ttft_ms) / (each.output_tokens - 1) for each in streamed]),
        itl=Times.of([gap for each in streamed for gap in each.gaps_ms]),
        end_to_end=Times.of([each.latency_ms for each in streamed]),
    )
