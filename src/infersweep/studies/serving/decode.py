"""One decode point: inter-token latency and throughput at one prompt length and concurrency."""

import asyncio
import bisect
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from infersweep.measuring.stats import median_metric
from infersweep.records.record import Outcome
from infersweep.servers.endpoint import Endpoint, replaced_note
from infersweep.servers.stream import BadSample, Completion
from infersweep.studies.serving.spec import DecodeSpec

# The stretch in which all the streams decode must hold this share of the last one's tokens.
_STEADY_SHARE = 0.25
_BUSY_CLIENT_PERCENT = 70


@dataclass(frozen=True)
class Round:
    itl_ms: float
    tokens_per_s: float
    concurrency: float
    """How many streams were really decoding at once."""
    generated_tokens: float
    """How far a stream had come, on average, at the tokens that were timed."""
    output_tokens: float
    tokens_per_event: float
    is_steady: bool
    prompt_tokens: int | None = None
    client_busy_percent: float = 0.0
    retries: int = 0


def summarise_round(streams: Sequence[Completion]) -> Round:
    """Times only what follows the last stream's first token, so that nobody's prefill is in it.

    That stretch ends when the first stream does. If the server kept the streams so far apart that this leaves too
    little, it runs on for part of the last stream, with whichever others are still decoding.
    """
    if any(len(stream.output_times) < 2 for stream in streams):
        raise BadSample(
            "A stream had fewer than two tokens. Set extra_body: {ignore_eos: true}, if the server takes it"
        )
    latest = max((stream.output_times for stream in streams), key=lambda times: times[0])
    first_finish = min(stream.output_times[-1] for stream in streams)
    start, end = latest[0], max(first_finish, latest[math.ceil(_STEADY_SHARE * (len(latest) - 1))])
    tokens, middles, decoding_s, running_s = [], [], 0.0, 0.0
    for stream in streams:
        times = stream.output_times
        first, last = bisect.bisect_left(times, start), bisect.bisect_right(times, end) - 1
        running_s += max(0, min(times[-1], end) - start)
        if last > first:
            tokens.append((last - first) * stream.tokens_per_event)
            middles.append((first + last + 1) / 2 * stream.tokens_per_event + stream.hidden_tokens)
            decoding_s += times[last] - times[first]
    if decoding_s < 1e-5 * sum(tokens):
        raise BadSample("All the tokens arrived at once. Something on the way, such as a proxy, buffers the stream")
    itl_s, concurrency = decoding_s / sum(tokens), running_s / (end - start)
    return Round(
        itl_ms=itl_s * 1e3,
        tokens_per_s=concurrency / itl_s,
        concurrency=concurrency,
        generated_tokens=statistics.fmean(middles, tokens),
        output_tokens=statistics.fmean(each.completion_tokens or len(each.output_times) for each in streams),
        tokens_per_event=statistics.fmean(each.tokens_per_event for each in streams),
        is_steady=end == first_finish,
        prompt_tokens=streams[0].prompt_tokens,
    )


async def measure_decode(endpoint: Endpoint, spec: DecodeSpec) -> Outcome:
    assert spec.samples
    isl, osl, concurrency = spec.isl, spec.osl, spec.concurrency

    async def run(prompts: list[str]) -> Round:
        wall_s, cpu_s = time.perf_counter(), time.thread_time()
        exchanges = await asyncio.gather(*(endpoint.client.send(prompt.__str__, osl) for prompt in prompts))
        busy_percent = 100 * (time.thread_time() - cpu_s) / (time.perf_counter() - wall_s)
        streams = [endpoint.check(exchange, isl) for exchange in exchanges]
        for stream in streams:
            if stream.completion_tokens is None and stream.finish_reason == "length":
                stream.completion_tokens = osl
        result = summarise_round(streams)
        return replace(result, client_busy_percent=busy_percent, retries=sum(each.retries for each in exchanges))

    repeating_helps = True

    async def take() -> Round:
        nonlocal repeating_helps
        prompts = [endpoint.prompts.make(isl) for _ in range(concurrency)]
        result = await run(prompts)
        if not result.is_steady and repeating_helps:
            # Long prefills kept the streams apart. With a prefix cache, the same prompts now start together.
            result = await run(prompts)
            repeating_helps = result.is_steady
        return result

    rounds, problems = await endpoint.collect(take, spec.samples)
    achieved = statistics.median(each.concurrency for each in rounds)
    output_tokens = statistics.median(each.output_tokens for each in rounds)
    busy_percent = max(each.client_busy_percent for each in rounds)
    notes = replaced_note(problems)
    if not all(each.is_steady for each in rounds):
        notes.append(
            f"Only {achieved:.1f} of the {concurrency} streams decoded at once, and the figures are for that many."
        )
    if output_tokens < 0.9 * osl:
        notes.append(f"Replies ended after {output_tokens:.0f} of {osl} tokens. extra_body can set ignore_eos.")
    if output_tokens > 1.1 * osl:
        notes.append(f"The server ignored max_tokens, and sent {output_tokens:.0f} tokens.")
    if (per_event := max(each.tokens_per_event for each in rounds)) > 1.1:
        notes.append(
            f"There were {per_event:.1f} tokens for each event, taken to be spread evenly. "
            "If the server withheld some, the true latency is higher."
        )
    if busy_percent > _BUSY_CLIENT_PERCENT:
        notes.append(f"The client was {busy_percent:.0f}% busy and may be the bottleneck. The server may be faster.")
    series = {name: [getattr(each, name) for each in rounds] for name in ("itl_ms", "tokens_per_s")}
    return Outcome(
        kind="measured",
        notes=notes,
        metrics={
            "itl_ms": median_metric(series["itl_ms"], "ms"),
            "tokens_per_s": median_metric(series["tokens_per_s"], "tokens/s"),
        },
        details={
            "prompt_tokens": rounds[0].prompt_tokens,
            "context_length": isl + round(statistics.median(each.generated_tokens for each in rounds)),
            "achieved_concurrency": round(achieved, 2),
            "output_tokens": output_tokens,
            "client_busy_percent": round(busy_percent, 1),
            "samples": len(rounds),
            "failed_samples": len(problems),
            "retries": sum(each.retries for each in rounds),
        },
        samples=series,
    )
