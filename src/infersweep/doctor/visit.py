"""Runs the checks in a worker process, so that a crash or a hang costs one of them."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from infersweep.doctor.checks import Check, Finding
from infersweep.execution.worker import RunCase, Runner, Workspace
from infersweep.execution.worker_handle import WorkerHandle
from infersweep.records.cases import Case
from infersweep.records.record import Record
from infersweep.records.results import HandedRows
from infersweep.records.store import Store

_BUDGET_S = 270.0
_LONGEST_CHECK_S = 120.0
_SHORTEST_WORTH_STARTING_S = 10.0
_OUT_OF_TIME = "The five minutes were over. Run again: what was compiled is cached."


class CheckRunner:
    """A `Runner` whose cases are checks."""

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[Check]]:
        from infersweep.doctor.session import open_session

        return open_session(workspace.setup["device"])

    def spec_of(self, case: Case) -> Check:
        return Check(**case.spec)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return []

    def afterwards(self, case: Case, record: Record) -> Case | None:
        return None


def examine(checks: Iterable[Check], device: str, log: Path, runner: Runner) -> Iterator[Finding]:
    workspace = Workspace(
        setup={"device": device}, store=Store(log.parent, "any"), log=log, forced_at=0, handed=HandedRows({})
    )
    deadline, worker = math.inf, None
    with ExitStack() as stack:
        for check in checks:
            if deadline - time.monotonic() < _SHORTEST_WORTH_STARTING_S:
                yield Finding(check, "open", f"Not run. {_OUT_OF_TIME}")
                continue
            if not (worker and worker.is_fit):
                stack.close()
                worker = WorkerHandle(runner, workspace, say=lambda doing: None)
                stack.callback(worker.close)
                if (opening := worker.wait_until_ready()).status != "ok":
                    yield Finding(check, "FAIL", f"Nothing can be checked. {opening.reason}")
                    return
                deadline = min(deadline, time.monotonic() + _BUDGET_S)  # From when it first has the device.
            yield _finding(check, worker, deadline)


def _finding(check: Check, worker: WorkerHandle, deadline: float) -> Finding:
    start = time.monotonic()
    timeout_s = max(1, min(_LONGEST_CHECK_S, deadline - start))
    outcome = worker.run(Case(key="check", spec=vars(check), name="check", label=check.title, timeout_s=timeout_s))
    if outcome.status == "failed" and time.monotonic() >= deadline:
        return Finding(check, "open", f"Not finished. {_OUT_OF_TIME}")
    if outcome.status == "failed" and time.monotonic() - start >= timeout_s:
        return Finding(check, "FAIL", f"It hung for {timeout_s:.0f} s. Avoid it here, and report it.")
    if not worker.is_fit and check.topic == "recipe":  # The reason of an unforeseen error has no cure.
        return Finding(check, "FAIL", f"{outcome.reason} Avoid this recipe here, and report it.")
    return Finding.of(check, outcome)
