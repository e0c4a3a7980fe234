"""Runs a shard: measures the cases that have no record yet, and leaves a receipt."""

import os
import platform
import time
from typing import Literal

from infersweep import __version__
from infersweep.errors import InputError
from infersweep.execution import events, leases
from infersweep.execution.host import this_host, versions_of
from infersweep.execution.shard_job import ShardJob, record_of
from infersweep.execution.worker import Runner, Workspace
from infersweep.execution.worker_handle import KILLED, InlineWorker, WorkerHandle
from infersweep.inputs.fingerprints import digest_bytes
from infersweep.outputs.files import write_atomically
from infersweep.outputs.printable import printable
from infersweep.records.cases import Case
from infersweep.records.receipts import Receipt, StoredRecord
from infersweep.records.record import Outcome, Record
from infersweep.records.results import HandedRows
from infersweep.records.store import sizes_in


def run_shard(job: ShardJob, runner: Runner, quick: bool = False) -> None:
    """`quick` is for one light case at a prompt: no second process and no time-out."""
    # A job can outlive a run that was killed. The next run's job waits for it, and so measures nothing twice.
    with leases.one_writer(job.receipt.with_name(f".{job.shard.name}.lock")):
        receipt = job.settling_receipt(runner.follow_ups) or _Supervisor(job, runner, quick).run()
        write_atomically(job.receipt, receipt.model_dump_json())


class _Supervisor:
    def __init__(self, job: ShardJob, runner: Runner, quick: bool) -> None:
        self._job, self._runner, self._quick, self._store = job, runner, quick, job.store
        self._worker: WorkerHandle | InlineWorker | None = None
        self._cannot_start: Outcome | None = None
        self._records: dict[str, Record] = {}
        self._forced_keys = set(job.forced_keys)
        self._cases: dict[str, Case] = {}
        self._pending: dict[str, Case] = {}
        self._spent_s = self._expected_s = 1.0

    def run(self) -> Receipt:
        job, rows_digest = self._job, self._job.rows_digest
        job.log.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._say(self._add(job.shard.cases))
            while self._pending:
                self._settle(next(iter(self._pending.values())))
            for case in self._cases.values():
                if later := self._runner.afterwards(case, self._records[case.key]):
                    self._add_profile(later)
            if self._worker:
                self._worker.close()
        finally:
            if self._worker:
                self._worker.kill()
        if job.retries > 0 and any(record.reason == KILLED for record in self._records.values()):
            raise InputError("A worker ran out of memory. The job is to run again with more.")
        return Receipt(
            planned_on=job.planned_on,
            placement=job.placement,
            rows_digest=rows_digest,
            failures=sum(record.status == "failed" for record in self._records.values()),
            records={key: self._stored(record) for key, record in self._records.items()},
        )

    def _add(self, cases: list[Case]) -> str:
        """Says how many are left to run."""
        new = {case.key: case for case in cases if case.key not in self._records and case.key not in self._pending}
        stored = {key: record for key, case in new.items() if (record := self._reusable(case))}
        self._cases |= new
        self._records |= stored
        self._pending |= {key: case for key, case in new.items() if key not in stored}
        return f"{len(new) - len(stored)} to run, {len(stored)} already stored"

    def _settle(self, case: Case) -> None:
        worker = self._ready_worker()
        # While the worker waited for its lease, another entry's job may have measured the same case.
        if not (record := self._reusable(case)):
            self._store.put(record := self._measure(case, worker))
        self._records[case.key] = record
        del self._pending[case.key]
        if case.is_placeholder and record.status == "ok":
            following = self._runner.follow_ups(case, record)
            if case.key in self._forced_keys:
                self._forced_keys.update(each.key for each in following)
            tally = self._add(following)
            is_a_chain = not following or any(each.is_placeholder for each in following)
            self._say("" if is_a_chain else tally)
            return
        if record.status == "ok":
            self._spent_s += record.duration_s
            self._expected_s += case.expected_s
        self._say("" if self._cannot_start else f"{case.label}: {_headline(record)}", "finished")

    def _add_profile(self, case: Case) -> None:
        """A profile that fails leaves the timing as it is, with a note."""
        worker, record = self._ready_worker(), self._records[case.key]
        self._say(case.label)
        outcome = self._cannot_start or worker.run(case)
        additions = {
            "details": {name: each for name, each in record.details.items() if name != "awaits_profile"}
            | outcome.details,
            "metrics": record.metrics | outcome.metrics,
            "notes": [*record.notes, *([f"There is no profile. {outcome.reason}"] if outcome.reason else [])],
            "attachments": sizes_in(self._store.attachments(case.key)),
        }
        self._records[case.key] = record.model_copy(update=additions)
        self._store.amend(self._records[case.key])

    def _reusable(self, case: Case) -> Record | None:
        """A placeholder runs whenever its shard has work, since a changed answer may be why its follow-ups failed."""
        record = None if case.is_placeholder else record_of(case, self._store.get)
        return record if record and self._job.may_reuse(record, case.key in self._forced_keys) else None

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
            if self._job.has_changed(name):
                return Outcome(status="failed", reason=f"{name} changed after the run began. Run again.")
        return None

    def _ready_worker(self) -> WorkerHandle | InlineWorker:
        """A session that cannot open answers for all the remaining cases, so a missing GPU fails once."""
        if self._worker and (self._worker.is_fit or self._cannot_start):
            return self._worker
        if self._worker:
            self._worker.kill()
        job = self._job
        workspace = Workspace(
            setup=job.shard.setup,
            store=self._store,
            log=job.log,
            forced_at=job.forced_at,
            handed=HandedRows(job.handed_rows),
        )
        runner = self._runner
        self._worker = InlineWorker(runner, workspace) if self._quick else WorkerHandle(runner, workspace, self._say)
        outcome = self._worker.wait_until_ready()
        if outcome.status != "ok":
            self._cannot_start = outcome
            self._say(f"all remaining cases {_headline(outcome)}")
        return self._worker

    def _stored(self, record: Record) -> StoredRecord:
        path = self._store.path(record.key)
        name = str(path.relative_to(self._job.output_dir))
        return StoredRecord(file=name, digest=digest_bytes(path.read_bytes()), attachments=record.attachments)

    def _say(self, message: str, kind: Literal["status", "finished"] = "status") -> None:
        """The time left is the guesses for the pending cases, corrected by how the finished ones kept to theirs."""
        pending = self._pending.values()
        seconds_left = sum(case.expected_s for case in pending) * self._spent_s / self._expected_s
        events.emit(events.Event(kind, message, sum(case.stands_for or 1 for case in pending), seconds_left))
        if message:
            with self._job.log.open("a", encoding="utf-8") as log:
                print(printable(f"[{self._job.title}] {message}"), file=log)


def _headline(outcome: Outcome) -> str:
    if outcome.status != "ok":
        return f"{outcome.status}: {outcome.reason}"
    first = [(name, metric.value) for name, metric in outcome.metrics.items()][:2]
    figures = ", ".join(f"{name} {value:,.0f}" if value >= 1e3 else f"{name} {value:.4g}" for name, value in first)
    return (figures or "done") + ("" if outcome.kind == "measured" else f" ({outcome.kind})")
