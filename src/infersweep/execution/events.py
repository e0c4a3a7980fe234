"""How a job tells its run what it is doing. Each appends to a file of its own, which also works across a cluster."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from infersweep.outputs.printable import printable


@dataclass(frozen=True)
class Event:
    kind: Literal["status", "finished", "notice"]
    """A `status` holds until the next event, `finished` ends a case, and the user should read a `notice`."""
    text: str
    cases_left: int | None = None
    seconds_left: float = 0.0


@dataclass(frozen=True)
class Channel:
    job: str = "a command"
    folder: Path | None = None
    """The run's folder of events. It exists while the run shows its progress."""


channel = Channel()
"""Where this process sends its events."""


def connect(to: Channel) -> None:
    global channel
    channel = to


def emit(event: Event) -> None:
    """Where no run is listening, only a notice is shown."""
    if channel.folder:
        with suppress(OSError), (channel.folder / channel.job).open("a") as stream:
            stream.write(json.dumps(asdict(event)) + "\n")
            return
    if event.kind == "notice":
        print(printable(event.text), file=sys.stderr, flush=True)


def notify(text: str) -> None:
    emit(Event("notice", text))
