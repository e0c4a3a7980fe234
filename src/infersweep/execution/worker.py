"""The child process that runs a shard's cases, and what it needs of a study."""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from infersweep.errors import CaseFailed, CaseSkipped, InputError
from infersweep.execution import leases
from infersweep.execution.collector import making_lasting_objects
from infersweep.execution.processes import end_descendants
from infersweep.outputs.printable import printable
from infersweep.outputs.secrets import redact, redact_within
from infersweep.records.cases import Case
from infersweep.records.record import Outcome, Record
from infersweep.records.results import HandedRows
from infersweep.records.store import Store

SpecT = TypeVar("SpecT")
RunCase = Callable[[SpecT, Path], Outcome]
"""Runs the case that has this spec. It may save files in the folder, which it must create itself."""

_EXTRA_OF_MODULE = dict.fromkeys(("torch", "torchao", "transformers", "compressed_tensors"), "torch") | {
    "aiconfigurator": "aiconfigurator"
}


@dataclass(frozen=True, kw_only=True)
class Workspace:
    setup: dict[str, Any]
    """What the shard's cases share, such as the device."""
    store: Store
    log: Path
    forced_at: float
    """Whatever a session stored for itself before this time is to be measured again."""
    handed: HandedRows


class Runner(Protocol):
    """The part of a study that runs cases. `Study` describes these methods."""

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[Any]]: ...

    def spec_of(self, case: Case) -> Any: ...

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]: ...

    def afterwards(self, case: Case, record: Record) -> Case | None: ...


@dataclass(frozen=True)
class Reply:
    outcome: Outcome
    worker_is_fit: bool = True

    def __post_init__(self) -> None:
        """Only the worker has read the keys, and all that it tells the store, the tables and the logs is a reply."""
        texts = {name: redact_within(getattr(self.outcome, name)) for name in ("reason", "notes", "details")}
        object.__setattr__(self, "outcome", self.outcome.model_copy(update=texts))


class Session:
    """Turns whatever a runner raises into a reply."""

    def __init__(self, runner: Runner, workspace: Workspace) -> None:
        self._runner, self._workspace, self._stack = runner, workspace, ExitStack()

    def open(self, has_own_process: bool) -> Reply:
        try:
            with leases.shared_host(), ExitStack() as importing:  # Importing torch would disturb another job's timing.
                if has_own_process:
                    importing.enter_context(making_lasting_objects())
                    importing.callback(gc.collect)  # The imports' garbage would stay, and count as a model's memory.
                session = self._runner.open_session(self._workspace)
            self._run_case = self._stack.enter_context(session)
        except Exception as error:
            return _explain(error, self._workspace.log)
        return Reply(Outcome())

    def run(self, case: Case) -> Reply:
        try:
            return Reply(self._run_case(self._runner.spec_of(case), self._workspace.store.attachments(case.key)))
        except Exception as error:
            return _explain(error, self._workspace.log)

    def close(self) -> None:
        self._stack.close()


def serve(pipe: Connection, runner: Runner, workspace: Workspace) -> None:
    """The worker process. It replies once when the session is open, then once for each case, until it is sent None."""
    _isolate(workspace.log)
    with closing(Session(runner, workspace)) as session:
        pipe.send(session.open(has_own_process=True))
        while case := pipe.recv():
            print(printable(f"--- {case.name}: {case.label}"), flush=True)
            pipe.send(session.run(case))


def _isolate(log: Path) -> None:
    # A process group of its own lets a time-out also end the compilers and servers that a case started.
    os.setpgid(0, 0)
    with log.open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # When memory runs out, spare the supervisor.
    # Downloads and torch.compile use tqdm. Python would warn that a worker's quick exit left its usual lock behind.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=_die_with_supervisor, daemon=True).start()


def _die_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    end_descendants(os.getpid())
    os.killpg(0, signal.SIGKILL)


def _explain(error: Exception, log: Path) -> Reply:
    if isinstance(error, CaseSkipped):
        return Reply(Outcome(status="skipped", reason=str(error)))
    if isinstance(error, CaseFailed | InputError):
        return Reply(Outcome(status="failed", reason=str(error)))
    with log.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write(redact("".join(traceback.format_exception(error))))
    words = " ".join(redact(str(error)).split())[:300]
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRA_OF_MODULE:
        reason = f"{error.name} is not installed. Install infersweep with its [{_EXTRA_OF_MODULE[error.name]}] extra."
    elif "No space left on device" in words or "Disk quota exceeded" in words:
        reason = f"The disk is full ({words}). Free some space, and run again."
    elif isinstance(error, MemoryError) or "out of memory" in words or "can't allocate memory" in words:
        reason = f"Out of memory ({words or 'MemoryError'}). Use a smaller case or a larger device."
    else:
        reason = f"{type(error).__name__}: {words.rstrip('.')}. The traceback is in {log}."
    # After an unforeseen error the process cannot be trusted: a CUDA error, for one, poisons its context.
    return Reply(Outcome(status="failed", reason=reason), worker_is_fit=False)
