"""Reads one file in the worker, and stores its rows beside the record."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infersweep.errors import CaseSkipped
from infersweep.execution import leases
from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.record import Metric, Outcome
from infersweep.studies.leaderboard import frame, labels
from infersweep.studies.leaderboard.readers.formats import read_runs
from infersweep.studies.leaderboard.readers.scores import read_scores
from infersweep.studies.leaderboard.spec import HubFile, LocalFile


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[LocalFile | HubFile]]:
    with leases.shared_host():
        yield _read


def _read(spec: LocalFile | HubFile, attachments: Path) -> Outcome:
    if isinstance(spec, LocalFile):
        path, commit, machine = Path(spec.path), None, None
    else:
        from infersweep.studies.leaderboard import hub

        if spec.pattern:
            return Outcome(kind="imported", details={"names": hub.matching_names(spec)})
        (path, commit), machine = hub.download(spec), spec.machine
    if spec.holds == "scores":
        rows, duplicates, notes = read_scores(path)
        counts = {"models": len(rows), "duplicate_scores": duplicates}
    else:
        rows, notes = read_runs(path, machine or labels.machine_of_file(path.name))
        if rows.empty:
            raise CaseSkipped("The file holds no text-generation run, so there is nothing to rank.")
        failed = int((rows["cause"] != "").sum())
        counts = {"runs": len(rows) - failed, "failed_runs": failed}
    frame.save(rows, attachments / frame.FILE)
    metrics = {name: Metric(value=count, unit="count") for name, count in counts.items()}
    return Outcome(kind="imported", notes=notes, metrics=metrics, details={"commit": commit})
