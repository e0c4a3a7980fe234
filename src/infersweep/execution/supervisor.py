"""Runs a shard: measures the cases that have no record yet, and leaves a receipt."""

import os
import platform
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from infersweep import __version__
from infersweep.errors import InputError
from infersweep.execution import leases
from infersweep.execution.host import hardware_behind, this_host, versions_of
from infersweep.execution.worker import Workspace
from infersweep.execution.worker_handle import KILLED, InlineWorker, WorkerHandle
from infersweep.inputs.fingerprints import digest_bytes, file_state
from infersweep.outputs.files import write_atomically
from infersweep.records.cases import Case, Shard
from infersweep.records.receipts import Receipt, StoredRecord
from infersweep.records.record import Outcome, Record, follow_ups
from infersweep.records.store import Store, sizes_in


@dataclass(frozen=True)
class ShardJob:
    study: str
    shard: Shard
    machine: str
    output_dir: Path
    receipt: Path
    log: Path
    planned_on: str | None = None
    measure_after: float = 0.0
    """Records older than this are measured again. A time, not a flag, so that a requeued job does not start over."""
    input_states: dict[str, str | None] = field(default_factory=dict)
    """The cases' input files as they were when the keys were made."""
    retries: int = 0
    """How often the job may still fail, to be run again with more memory."""


def run_shard(job: ShardJob, quick: bool = False) -> None:
    """`quick` is for one light case at a prompt: no second process, no time-out and no progress lines."""
    # A job can outlive a run that was killed. The next run's job waits for it, and so measures nothing twice.
    with leases.one_writer(job.receipt.with_name(f".{job.shard.name}.lock")):
        _Supervisor(job, quick).run()


class _Supervisor:
    def __init__(self, job: ShardJob, quick: bool) -> None:
        self._job, self._quick = job, quick
        self._store = Store(job.output_dir / "cases" / job.study, hardware_behind(job.shard.device))
        self._worker: WorkerHandle | InlineWorker | None = None
        self._cannot_start: Outcome | None = None

    def run(self) -> None:
        job = self._job
        job.log.parent.mkdir(parents=True, exist_ok=True)
        records: dict[str, Record] = {}
        try:
            cases = job.shard.cases
            while cases:
                records |= self._settle(cases)
                cases = [each for case in cases for each in follow_ups(case, records[case.key])]
            if self._worker:
                self._worker.close()
        finally:
            if self._worker:
                self._worker.kill()
        failures = sum(record.status == "failed" for record in records.values())
        if job.retries > 0 and any(record.reason == KILLED for record in records.values()):
            raise InputError("A worker ran out of memory. The job is to run again with more.")
        receipt = Receipt(
            planned_on=job.planned_on,
            failures=failures,
            records={key: self._entry(record) for key, record in records.items()},
        )
        write_atomically(job.receipt, receipt.model_dump_json())

    def _settle(self, cases: list[Case]) -> dict[str, Record]:
        unique = {case.key: case for case in cases}
        # A case that finds others runs whenever its shard does, since a changed answer may be why they failed.
        records = {key: record for key, case in unique.items() if not case.expander and (record := self._reusable(key))}
        pending = [case for key, case in unique.items() if key not in records]
        self._say(f"{len(pending)} to run, {len(records)} already stored")
        for number, case in enumerate(pending, 1):
            worker = self._ready_worker()
            # While the worker waited for its lease, another entry's job may have measured the same case.
            if case.expander or not (record := self._reusable(case.key)):
                self._store.put(record := self._measure(case, worker))
            records[case.key] = record
            if not self._cannot_start:
                self._say(f"{number}/{len(pending)} {case.label}: {_headline(record)}")
        return {key: records[key] for key in unique}

    def _reusable(self, key: str) -> Record | None:
        record = self._store.get(key)
        return record if record and record.status != "failed" and record.started_at >= self._job.measure_after else None

    def _measure(self, case: Case, worker: WorkerHandle | InlineWorker) -> Record:
        started_at = time.time()
        outcome = self._cannot_start or self._if_edited(case) or worker.run(case)
        outcome = self._if_edited(case) or outcome
        return Record(
            **dict(outcome),
            tool=f"infersweep {__version__}",
            study=self._job.study,
            key=case.key,
            spec=case.spec,
            machine=self._job.machine,
            host=this_host().model_copy(update={"gpus": []}) if self._job.shard.device == "cpu" else this_host(),
            hostname=platform.node(),
            versions={"python": platform.python_version(), **versions_of(self._job.shard.libraries)},
            load_average=os.getloadavg()[0],
            started_at=started_at,
            duration_s=time.time() - started_at,
            attachments=sizes_in(self._store.attachments(case.key)),
        )

    def _if_edited(self, case: Case) -> Outcome | None:
        """Otherwise the new content's result would be stored under the old content's key."""
        for name in case.inputs:
            if file_state(Path(name).expanduser()) != self._job.input_states[name]:
                return Outcome(status="failed", reason=f"{name} changed after the run began. Run again.")
        return None

    def _ready_worker(self) -> WorkerHandle | InlineWorker:
        """A session that cannot open answers for all the remaining cases, so a missing GPU fails once."""
        if self._worker and (self._worker.is_fit or self._cannot_start):
            return self._worker
        if self._worker:
            self._worker.kill()
        workspace = Workspace(self._store, self._job.log, self._job.measure_after)
        shard = self._job.shard
        self._worker = InlineWorker(shard, workspace) if self._quick else WorkerHandle(shard, workspace, self._say)
        outcome = self._worker.wait_until_ready()
        if outcome.status != "ok":
            self._cannot_start = outcome
            self._say(f"all remaining cases {_headline(outcome)}")
        return self._worker

    def _entry(self, record: Record) -> StoredRecord:
        path = self._store.path(record.key)
        name = str(path.relative_to(self._job.output_dir))
        return StoredRecord(file=name, digest=digest_bytes(path.read_bytes()), attachments=record.attachments)

    def _say(self, message: str) -> None:
        line = f"[{self._job.study} {self._job.shard.name}] {message}"
        if not self._quick:
            sys.stderr.write(f"{line}\n")  # One write, so that the lines of two shards cannot mix.
        with self._job.log.open("a", encoding="utf-8") as log:
            print(line, file=log)


def _headline(outcome: Outcome) -> str:
    if outcome.status != "ok":
        return f"{outcome.status}: {outcome.reason}"
    figures = [f"{name} {metric.value:.4g}" for name, metric in list(outcome.metrics.items())[:2]]
    return ", ".join(figures) + ("" if outcome.kind == "measured" else f" ({outcome.kind})") if figures else "done"
