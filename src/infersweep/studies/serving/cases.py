"""Expands the `serving` section into cases: one for each point, and one shard for each entry."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from infersweep.errors import InputError
from infersweep.execution.host import is_on_cpu, versions_of
from infersweep.measuring.stats import MIN_SAMPLES
from infersweep.models.stream_cost import StreamCost
from infersweep.outputs.files import slug
from infersweep.records.cases import Case, Demand, Expansion, Keyer, Shard, require_room
from infersweep.records.record import Record
from infersweep.servers.identity import fingerprints_of, libraries_of, source_of
from infersweep.studies.handover import MixedPointsWanted, PlannedDeployment, PlannedSweep
from infersweep.studies.serving import grid
from infersweep.studies.serving.capacity import matching_deployments
from infersweep.studies.serving.config import ServingEntry
from infersweep.studies.study import Planning

# Raise it when a change to the measuring code makes stored results incomparable with new ones.
METHOD = 1
_LIBRARIES_OF_BACKEND = {
    "aiconfigurator": ("aiconfigurator",),
    "layer": ("torch", "torchao", "transformers"),
    "roofline": ("transformers",),
}
# For guessing how many points a placeholder stands for.
_USUAL_CONTEXT = 8192
_USUAL_KV_TOKENS = 500_000
# Of the streams of a mixed point.
_STREAM_TOKENS_PER_PROMPT, _FEWEST_STREAM_TOKENS = 8, 32


def expand(entries: Sequence[ServingEntry], planning: Planning) -> Expansion:
    shards, offers, count = [], [], 0
    machine, memory = planning.machine, planning.offered(PlannedDeployment)
    warnings: list[str] = []
    for index, given in enumerate(entries):
        entry = _with_wanted_points(given, planning.offered(MixedPointsWanted))
        deployments = matching_deployments(entry, memory)
        deployment = deployments[0] if len(deployments) == 1 else None
        try:
            cases = _cases(entry, machine, deployment)
        except ValueError as error:
            raise InputError(f"serving[{index}].decode: {error}.") from None
        require_room(count := count + len(cases), f"serving[{index}]")
        shards.append(
            Shard(
                name=slug(entry.name),
                setup=entry.model_dump(mode="json"),
                cases=cases,
                libraries=(*_measured_libraries(entry), "aiohttp", "tokenizers"),
                device=entry.device,
                is_timed=entry.backend in (None, "layer"),
                startup_s=30 if entry.device else 5,
                demand=_demand(entry, cases),
                reads_rows=bool(deployment),
            )
        )
        if len(deployments) > 1:
            warnings.append(
                f"{entry.name}: {len(deployments)} memory deployments match, so none gives max_kv_tokens. "
                "Give decode.max_kv_tokens."
            )
        offers.append(_offer(entry, cases))
    cases = [case for shard in shards for case in shard.cases]
    return Expansion(cases=cases, shards=shards, warnings=warnings, offers=offers)


def _with_wanted_points(entry: ServingEntry, wishes: Sequence[MixedPointsWanted]) -> ServingEntry:
    is_open = entry.mixed is None and entry.decode and not entry.estimate
    return entry.model_copy(update={"mixed": True}) if is_open and MixedPointsWanted(entry.name) in wishes else entry


def _offer(entry: ServingEntry, cases: Sequence[Case]) -> PlannedSweep:
    return PlannedSweep(
        name=entry.name,
        keys=[case.key for case in cases],
        server=None if entry.estimate else entry,
        device=entry.estimate.card if entry.estimate else None,
    )


def follow_ups(placeholder: Case, answer: Record) -> list[Case]:
    """The points whose grid depends on what the server, the estimator or the memory study reported."""
    entry, found = ServingEntry.model_validate(placeholder.tags["entry"]), answer.details
    source = {name: value for name, value in asdict(StreamCost.among(found)).items() if value}
    if (deployment := placeholder.spec.get("memory")) and entry.decode and found.get("max_kv_tokens"):
        decode = entry.decode.model_copy(update={"max_kv_tokens": found["max_kv_tokens"]})
        entry = entry.model_copy(update={"decode": decode})
        source["max_kv_source"] = found.get("max_kv_source") or f"memory: {deployment['name']}: {deployment['case']}"
    limit = entry.max_context_length or found.get("max_context_length")
    cases = _points(entry, placeholder.spec["source"], answer.machine, limit, found)
    own = (case for case in cases if case.spec["phase"] != "prefill" or placeholder.tags["phase"] != "decode")
    return [replace(case, tags=case.tags | source) for case in own]


def grids(entry: ServingEntry, context_limit: int | None) -> tuple[list[int], list[int]]:
    """The prompt lengths for prefill and for decode."""
    limit = context_limit or 0
    prefill = entry.isl or grid.lengths_up_to(limit, entry.interpolation_granularity)
    if not entry.decode:
        return prefill, []
    inherited = [isl for isl in entry.isl or [] if not limit or isl + entry.decode.osl <= limit]
    margin = max(grid.MARGIN, entry.decode.osl)
    return prefill, entry.decode.isl or inherited or grid.lengths_up_to(limit, grid.DECODE_STEPS, margin)


def _cases(entry: ServingEntry, machine: str, deployment: PlannedDeployment | None) -> list[Case]:
    source, decode = _source(entry), entry.decode
    if not (entry.isl or entry.max_context_length):
        return [_placeholder(entry, source, machine, "prefill", deployment)]
    points = _points(entry, source, machine, entry.max_context_length, {})
    if deployment or (_tells_its_capacity(entry) and decode and not (decode.concurrency or decode.max_kv_tokens)):
        prefill = [case for case in points if case.spec["phase"] == "prefill"]
        return [*prefill, _placeholder(entry, source, machine, "decode", deployment)]
    return points


def _tells_its_capacity(entry: ServingEntry) -> bool:
    """As far as planning can know. A server behind a URL or a command may turn out to."""
    engine = entry.launch.engine if entry.launch else None
    return entry.backend in ("aiconfigurator", "roofline") or engine not in (None, "transformers")


def _placeholder(
    entry: ServingEntry, source: dict[str, Any], machine: str, phase: str, deployment: PlannedDeployment | None
) -> Case:
    """Expands into the sweep's points, or its decode points alone, once the context limit or KV capacity is known.

    Its key covers the whole entry, since any part of that may change the points.
    """
    spec = {"phase": "context", "source": source, "entry": entry.model_dump(mode="json", exclude_defaults=True)}
    if deployment:
        spec["memory"] = {"name": deployment.name, "case": deployment.case, "key": deployment.key}
    tags = _tags(entry) | {"entry": spec["entry"], "phase": phase}
    limit = entry.max_context_length or max(_USUAL_CONTEXT, 2 * entry.decode.osl if entry.decode else 0)
    found = {"max_kv_tokens": _USUAL_KV_TOKENS} if deployment or entry.estimate else {}
    points = _points(entry, source, machine, limit, found)
    likely = [case for case in points if phase == "prefill" or case.spec["phase"] != "prefill"]
    return Case(
        key=_keyer(entry, machine)(spec),
        spec=spec,
        name=entry.name,
        label="KV capacity" if phase == "decode" else "context limit",
        tags=tags,
        timeout_s=_timeout_s(entry, 1),
        expected_s=sum(case.expected_s for case in likely),
        stands_for=len(likely),
        inputs=tuple(source.get("files", ())),
    )


def _points(
    entry: ServingEntry, source: dict[str, Any], machine: str, context_limit: int | None, found: Mapping[str, Any]
) -> list[Case]:
    keyer, tags, is_live = _keyer(entry, machine), _tags(entry), not entry.estimate

    def point(label: str, requests: int, **spec: Any) -> Case:
        spec["source"] = source
        # Format 1 let the cache grow between the layers' samples, which on a GPU timed cuDNN's planning.
        is_revised = entry.backend == "layer" and spec["phase"] == "decode" and entry.device != "cpu"
        return Case(
            key=keyer(spec | {"fixed_length": is_revised or None}),
            former_key=keyer(spec) if is_revised and is_on_cpu(str(entry.device)) else None,
            spec=spec,
            name=entry.name,
            label=label,
            tags=tags,
            timeout_s=_timeout_s(entry, requests),
            expected_s=requests * _request_s(entry, spec["isl"] * spec.get("concurrency", 1), spec.get("osl", 5)),
            inputs=tuple(source.get("files", ())),
        )

    prefill_lengths, decode_lengths = grids(entry, context_limit)
    layer_samples = entry.samples if entry.backend == "layer" else None
    sampling = {"samples": entry.samples, "warmup": entry.warmup} if is_live else {"samples": layer_samples}
    requests = entry.samples + entry.warmup
    cases = [point(f"prefill isl={isl}", requests, phase="prefill", isl=isl, **sampling) for isl in prefill_lengths]
    for isl in decode_lengths:
        assert entry.decode
        osl, capacity = entry.decode.osl, entry.decode.max_kv_tokens
        stream_tokens = StreamCost.among(found).of_stream(isl + osl)
        cases += [
            point(
                f"decode isl={isl} concurrency={concurrency}",
                2 * entry.decode.samples,
                phase="decode",
                isl=isl,
                osl=osl,
                concurrency=concurrency,
                samples=entry.decode.samples if is_live else layer_samples,
                exceeds_kv_tokens=capacity if capacity and concurrency * stream_tokens > capacity else None,
            )
            for concurrency in entry.decode.concurrency
            or grid.concurrencies(capacity or found.get("max_kv_tokens"), stream_tokens, found.get("slots"))
        ]
    if entry.mixed:
        decoding = [case.spec for case in cases if case.spec["phase"] == "decode"]
        cases += [
            point(f"mixed isl={spec['isl']} concurrency={spec['concurrency']}", 3 * spec["samples"], **spec)
            for spec in _mixed_specs(entry, prefill_lengths, decoding, found)
        ]
    return cases


def _mixed_specs(
    entry: ServingEntry, lengths: Sequence[int], decoding: Sequence[Mapping[str, Any]], found: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The shortest, middle and longest prompt, beside streams of the decode sweep's shortest."""
    assert entry.decode
    stream_isl, samples = decoding[0]["isl"], max(MIN_SAMPLES, entry.samples)
    fitting = [each["concurrency"] for each in decoding if each["isl"] == stream_isl and not each["exceeds_kv_tokens"]]
    capacity, cost = entry.decode.max_kv_tokens or found.get("max_kv_tokens") or math.inf, StreamCost.among(found)
    known_to_fit_osl = max(_FEWEST_STREAM_TOKENS, entry.decode.osl, lengths[-1] - stream_isl)
    most = max(fitting, default=1)
    for streams in grid.streams_beside_a_prompt(min(most, found.get("slots") or most)):
        stream_osl = min(streams + _STREAM_TOKENS_PER_PROMPT * samples, known_to_fit_osl)
        room = capacity - streams * cost.of_stream(stream_isl + stream_osl)
        if not (own := [isl for isl in lengths if cost.of_stream(isl + 1) <= room]):
            continue
        for isl in sorted({own[0], own[len(own) // 2], own[-1]}):
            streams_spec = {"concurrency": streams, "stream_isl": stream_isl, "stream_osl": stream_osl}
            yield {"phase": "mixed", "isl": isl, "samples": samples, **streams_spec}


def _source(entry: ServingEntry) -> dict[str, Any]:
    """What is being measured."""
    if not entry.estimate:
        return source_of(entry)
    source = entry.model_dump(mode="json", include={"model", "estimate"}, exclude_defaults=True)
    return source | {"files": fingerprints_of(entry.model)}


def _tags(entry: ServingEntry) -> dict[str, Any]:
    tags = {"model": entry.model, "num_gpus": entry.gpus, "attention_dp": entry.attention_dp or 1}
    tags["names_gpus"] = bool(entry.num_gpus) or entry.backend in ("aiconfigurator", "roofline")
    tags["source"] = entry.url or ("launch" if entry.launch else entry.estimate and entry.estimate.backend)
    return tags | ({"max_kv_tokens": entry.decode.max_kv_tokens} if entry.decode and entry.decode.max_kv_tokens else {})


def _measured_libraries(entry: ServingEntry) -> tuple[str, ...]:
    return _LIBRARIES_OF_BACKEND[entry.estimate.backend] if entry.estimate else libraries_of(entry)


def _keyer(entry: ServingEntry, machine: str) -> Keyer:
    return Keyer("serving", METHOD, machine, versions_of(_measured_libraries(entry)))


def _demand(entry: ServingEntry, cases: Sequence[Case]) -> Demand:
    """vLLM needs two cores and one more for each GPU, and the client needs one. Each GPU has a process of its own."""
    memory_mb = 8000 * entry.gpus if entry.device else 2000
    return Demand(memory_mb=memory_mb, minutes=30 + 2 * len(cases), gpus=entry.gpus, cpus=3 + entry.gpus)


def _request_s(entry: ServingEntry, prompt_tokens: int, new_tokens: int) -> float:
    """A guess, for a small model on a CPU or a mid-sized one on a GPU."""
    if entry.backend not in (None, "layer"):
        return 0.001
    prompt_s, token_s = (3e-3, 0.1) if entry.device and is_on_cpu(entry.device) else (1e-4, 0.02)
    return (
        0.1 * (prompt_tokens * prompt_s + token_s) if entry.backend else prompt_tokens * prompt_s + new_tokens * token_s
    )


def _timeout_s(entry: ServingEntry, requests: int) -> float:
    """A last resort. Requests time out on their own, and say more when they do."""
    return (2 * requests + 8) * (entry.timeout_s + 200) + (entry.launch.startup_timeout_s if entry.launch else 0)
