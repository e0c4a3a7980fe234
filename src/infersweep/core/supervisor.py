"""Runs a shard: measures the cases that have no record yet, and leaves a receipt."""

import os
import platform
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from infersweep import __version__
from infersweep.core.cases import Case, Shard
from infersweep.core.files import digest_bytes, write_atomically
from infersweep.core.host import hardware_behind, this_host, versions_of
from infersweep.core.receipts import Entry, Receipt
from infersweep.core.records import Outcome, Record, follow_ups
from infersweep.core.session import Workspace
from infersweep.core.store import Store
from infersweep.core.worker import Worker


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


def run_shard(job: ShardJob) -> None:
    _Supervisor(job).run()


class _Supervisor:
    def __init__(self, job: ShardJob) -> None:
        self._job = job
        self._store = Store(job.output_dir / "cases" / job.study, hardware_behind(job.shard.device))
        self._worker: Worker | None = None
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
        receipt = Receipt(
            planned_on=job.planned_on, failures=failures, records={key: self._entry(key) for key in records}
        )
        write_atomically(job.receipt, receipt.model_dump_json())

    def _settle(self, cases: list[Case]) -> dict[str, Record]:
        unique = {case.key: case for case in cases}
        records = {key: record for key in unique if (record := self._reusable(key))}
        pending = [case for key, case in unique.items() if key not in records]
        self._say(f"{len(pending)} to run, {len(records)} already stored")
        for number, case in enumerate(pending, 1):
            records[case.key] = record = self._measure(case)
            self._store.put(record)
            if not self._cannot_start:
                self._say(f"{number}/{len(pending)} {case.label}: {_headline(record)}")
        return {key: records[key] for key in unique}

    def _reusable(self, key: str) -> Record | None:
        record = self._store.get(key)
        return record if record and record.status != "failed" and record.started_at >= self._job.measure_after else None

    def _measure(self, case: Case) -> Record:
        worker = self._ready_worker()
        started_at = time.time()
        outcome = self._cannot_start or worker.run(case)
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
        )

    def _ready_worker(self) -> Worker:
        """A session that cannot open answers for all the remaining cases, so a missing GPU fails once."""
        if self._worker and (self._worker.is_fit or self._cannot_start):
            return self._worker
        if self._worker:
            self._worker.kill()
        workspace = Workspace(self._store, self._job.log, self._job.measure_after)
        self._worker = Worker(self._job.shard, workspace, self._say)
        outcome = self._worker.wait_until_ready()
        if outcome.status != "ok":
            self._cannot_start = outcome
            self._say(f"all remaining cases {_headline(outcome)}")
        return self._worker

    def _entry(self, key: str) -> Entry:
        path = self._store.path(key)
        return Entry(file=str(path.relative_to(self._job.output_dir)), digest=digest_bytes(path.read_bytes()))

    def _say(self, message: str) -> None:
        line = f"[{self._job.study} {self._job.shard.name}] {message}"
        sys.stderr.write(f"{line}\n")  # One write, so that the lines of two shards cannot mix.
        with self._job.log.open("a") as log:
            print(line, file=log)


def _headline(outcome: Outcome) -> str:
    if outcome.status != "ok":
        return f"{outcome.status}: {outcome.reason}"
    figures = [f"{name} {metric.value:.4g}" for name, metric in list(outcome.metrics.items())[:2]]
    return ", ".join(figures) + ("" if outcome.kind == "measured" else f" ({outcome.kind})") if figures else "done"
