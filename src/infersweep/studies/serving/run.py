"""Runs an entry's points in the worker, against its server or its estimator."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.estimators.backends import open_estimator
from infersweep.estimators.config import EstimateSettings
from infersweep.estimators.estimator import KvCapacity
from infersweep.execution import leases
from infersweep.execution.host import OtherLoad
from infersweep.execution.worker import RunCase, Workspace
from infersweep.outputs.files import slug
from infersweep.records.record import Outcome
from infersweep.servers.client import Unavailable
from infersweep.servers.endpoint import Endpoint
from infersweep.studies.handover import MemoryRow
from infersweep.studies.serving.capacity import capacity_of
from infersweep.studies.serving.cases import grids
from infersweep.studies.serving.config import ServingEntry
from infersweep.studies.serving.decode import measure_decode
from infersweep.studies.serving.prefill import measure_prefill
from infersweep.studies.serving.spec import ContextSpec, DecodeSpec, PrefillSpec, ServingSpec


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[ServingSpec]]:
    entry = ServingEntry.model_validate(workspace.setup)
    with _estimating(entry, entry.estimate) if entry.estimate else _measuring(entry, workspace) as run:

        def run_case(spec: ServingSpec, attachments: Path) -> Outcome:
            if isinstance(spec, DecodeSpec) and (tokens := spec.exceeds_kv_tokens):
                raise CaseSkipped(f"The streams need more than max_kv_tokens ({tokens:,}). Lower the concurrency.")
            if not (isinstance(spec, ContextSpec) and spec.memory):
                return run(spec)
            found = {} if entry.isl or entry.max_context_length else run(spec).details
            capacity = capacity_of(spec.memory, workspace.handed.read("memory", MemoryRow))
            return Outcome(kind="imported", details=found | capacity.details())

        yield run_case


@contextmanager
def _estimating(entry: ServingEntry, settings: EstimateSettings) -> Iterator[Callable[[ServingSpec], Outcome]]:
    def run(spec: ServingSpec) -> Outcome:
        if isinstance(spec, ContextSpec):
            return _context(entry, estimator.context_limit(), estimator.capacity)
        if isinstance(spec, PrefillSpec):
            return estimator.prefill(spec.isl)
        return estimator.decode(spec.isl, spec.osl, spec.concurrency)

    with open_estimator(entry.model, settings, entry.samples) as estimator:
        yield run


@contextmanager
def _measuring(entry: ServingEntry, workspace: Workspace) -> Iterator[Callable[[ServingSpec], Outcome]]:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads would spin on into the timed request.

    async def run(spec: ServingSpec) -> Outcome:
        await endpoint.open()
        if isinstance(spec, ContextSpec):
            if not (limit := await endpoint.context_limit()):
                raise CaseFailed("The server does not report its context limit. Set max_context_length, or list isl.")
            return _context(entry, limit, KvCapacity())
        load = OtherLoad()
        try:
            if isinstance(spec, PrefillSpec):
                outcome = await measure_prefill(endpoint, spec)
            else:
                outcome = await measure_decode(endpoint, spec)
        except Unavailable as failure:
            await endpoint.give_up_unless_short_requests_work(failure)
            raise
        notes = outcome.notes + endpoint.notes + (["One sample has no interval."] if spec.samples == 1 else [])
        details = outcome.details | endpoint.details | {"host_busy_percent": round(load.percent(), 1)}
        return outcome.model_copy(update={"notes": notes, "details": details})

    with leases.shared_host():
        endpoint = Endpoint(entry, workspace.log.with_name(f"{slug(entry.name)}.server.log"))
    # The whole host, also for a URL: it may be served from here, and a busy host delays the client's clock readings.
    with leases.whole_host(), asyncio.Runner() as loop:
        try:
            loop.run(endpoint.open())
            yield lambda spec: loop.run(run(spec))
        finally:
            loop.run(endpoint.close())


def _context(entry: ServingEntry, limit: int, capacity: KvCapacity) -> Outcome:
    try:
        grids(entry, limit)
    except ValueError as error:
        raise CaseFailed(f"No grid: {error}.") from None
    return Outcome(kind="imported", details={"max_context_length": limit, **capacity.details()})
