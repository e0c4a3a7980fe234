"""A runner whose cases misbehave for real, as their `act` says."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.records.record import Metric, Outcome


class Unruly:
    @contextmanager
    def open_session(self, workspace):
        folder = Path(workspace.setup["folder"])
        with (folder / "sessions").open("a") as sessions:
            print(os.getpid(), file=sessions)
        if workspace.setup.get("refuse"):
            raise CaseFailed("There is no such device.")
        yield lambda act, attachments: run(act, folder)

    def spec_of(self, case):
        return case.spec["act"]

    def afterwards(self, case, record):
        return None

    def follow_ups(self, placeholder, record):
        """A placeholder that stands for n cases is followed by one case, and one placeholder for the rest."""
        left = placeholder.stands_for - 1
        case = replace(placeholder, key=f"case{left}", stands_for=0)
        return [case, replace(placeholder, key=f"rest{left}", stands_for=left)] if left else [case]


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
