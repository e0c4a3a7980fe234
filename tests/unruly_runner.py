"""A runner whose cases misbehave for real, as their `act` says."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.records.record import Metric, Outcome


@contextmanager
def open_session(setup, workspace):
    with Path(setup["folder"], "sessions").open("a") as sessions:
        print(os.getpid(), file=sessions)
    if setup.get("refuse"):
        raise CaseFailed("There is no such device.")
    yield lambda case: run(case.spec["act"], Path(setup["folder"]))


def run(act, folder):
    if act == "segfault":
        ctypes.string_at(0)
    elif act == "sigkill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif act == "exit":
        os._exit(7)
    elif act == "allocate":
        bytearray(2**60)
    elif act == "raise":
        raise KeyError("surprise")
    elif act == "skip":
        raise CaseSkipped("Not on this hardware.")
    elif act == "hang":
        (folder / "child").write_text(str(subprocess.Popen(["sleep", "300"]).pid))
        time.sleep(300)
    elif act == "needs file" and not (folder / "file").exists():
        raise CaseFailed("The file is missing.")
    return Outcome(kind="measured", metrics={"pid": Metric(value=os.getpid(), unit="")})
