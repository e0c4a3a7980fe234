"""Ends a process that we started, with all that it started in turn."""

from contextlib import suppress

import psutil


def end_descendants(pid: int, grace_s: float = 0) -> None:
    """Finds them by ancestry, so it also reaches those that left the process group."""
    with suppress(psutil.NoSuchProcess):
        _end(psutil.Process(pid).children(recursive=True), grace_s)


def _end(processes: list[psutil.Process], grace_s: float) -> None:
    if grace_s:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        processes = psutil.wait_procs(processes, grace_s)[1]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
