"""One prefill point: time to first token at one prompt length, one request at a time."""

import statistics
from dataclasses import dataclass

import numpy as np

from infersweep.measuring.stats import median_metric
from infersweep.records.record import Metric, Outcome
from infersweep.servers.endpoint import FIRST_TOKEN_OSL, Endpoint, replaced_note
from infersweep.servers.stream import BadSample, Completion, TimedOut
from infersweep.studies.serving.spec import PrefillSpec

# Beyond the chat template, which every prompt shares, two prompts can agree on a token or two by chance.
_CHANCE_TOKENS = 2


@dataclass(frozen=True)
class _Sample:
    ttft_ms: float
    completion: Completion
    retries: int


async def measure_prefill(endpoint: Endpoint, spec: PrefillSpec) -> Outcome:
    assert spec.samples
    isl = spec.isl

    async def take() -> _Sample:
        exchange = await endpoint.client.send(lambda: endpoint.prompts.make(isl), FIRST_TOKEN_OSL)
        completion = endpoint.check(exchange, isl)
        if (completion.cached_tokens or 0) > (endpoint.prompts.overhead or 0) + _CHANCE_TOKENS:
            raise BadSample(
                f"Cache hit: the server took {completion.cached_tokens:,} of {isl:,} prompt tokens from its cache, "
                "so this is no prefill time. Switch its prefix cache off"
            )
        return _Sample((completion.first_token_time - exchange.start) * 1e3, completion, exchange.retries)

    await endpoint.collect(take, spec.warmup or 0)
    taken, problems = await endpoint.collect(take, spec.samples)
    times_ms = [sample.ttft_ms for sample in taken]
    counted = [sample.completion.prompt_tokens for sample in taken if sample.completion.prompt_tokens]
    cached = [count for sample in taken if (count := sample.completion.cached_tokens) is not None]
    textless = sum(not sample.completion.output_times for sample in taken)

    notes = replaced_note(problems)
    if textless:
        notes.append(f"{textless} replies had no text, so their finishing event was timed.")
    replies = [sample.completion for sample in taken if sample.completion.output_times]
    if replies and all((each.completion_tokens or 0) - len(each.output_times) > 1 for each in replies):
        notes.append("The server withheld or bunched tokens, so the time may include a few decode steps.")
    elif replies and all(len(each.output_times) > 1 and each.output_times[0] == each.finish_time for each in replies):
        notes.append("Each reply arrived in one piece, so the time includes all its tokens. A proxy may be buffering.")
    spread = {
        "mean": statistics.fmean(times_ms),
        **{f"p{rank}": np.percentile(times_ms, rank) for rank in (90, 95, 99)},
    }
    if any(isinstance(problem, TimedOut) for problem in problems):
        spread = {}
        notes.append("With the slowest requests timed out, the mean and the tail are unknown, and the median is low.")
    if cached and max(cached) > isl / 10:
        notes.append(f"The server had the chat template's first {max(cached)} tokens in its cache.")
    if any(count != isl for count in counted):
        notes.append(f"The server counted {min(counted)} to {max(counted)} prompt tokens.")
    return Outcome(
        kind="measured",
        notes=notes,
        metrics={
            "ttft_ms": median_metric(times_ms, "ms"),
            **{f"ttft_{name}_ms": Metric(value=float(value), unit="ms") for name, value in spread.items()},
        },
        details={
            "prompt_tokens": statistics.median_low(counted) if counted else None,
            "cached_tokens": max(cached, default=None),
            "samples": len(taken),
            "failed_samples": len(problems),
            "retries": sum(sample.retries for sample in taken),
        },
        samples={"ttft_ms": times_ms},
    )
