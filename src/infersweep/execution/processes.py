"""Ends a process that we started, with all that it started in turn."""

import time
from contextlib import suppress

import psutil


def end_descendants(pid: int, grace_s: float = 5.0) -> None:
    """Finds them by ancestry, so it also reaches those that left the process group. SIGTERM comes first."""
    with suppress(psutil.NoSuchProcess):
        _end(psutil.Process(pid).children(recursive=True), grace_s)


def _end(processes: list[psutil.Process], grace_s: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    # psutil.wait_procs would reap the caller's own child, and wait in vain for the zombies of a stopped worker.
    deadline = time.monotonic() + grace_s
    while time.monotonic() < deadline and any(map(_is_running, processes)):
        time.sleep(0.02)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
