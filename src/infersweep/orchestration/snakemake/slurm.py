"""What a Slurm cluster says about itself. Without Slurm, nothing."""

import functools
import re
from dataclasses import dataclass

from infersweep.execution.system import command_output


@dataclass(frozen=True)
class Partition:
    name: str = ""
    has_gpus: bool = False
    minutes: int | None = None
    memory_mb: int | None = None
    """Of its largest node."""


@functools.cache
def partition(name: str | None) -> Partition:
    """By default, the default one."""
    return parse_partition(command_output("sinfo", "--noheader", "--exact", "--format=%P %l %m %G"), name)


def parse_partition(listing: str, name: str | None) -> Partition:
    lines = [line.split() for line in listing.splitlines()]
    own = [line for line in lines if (line[0].rstrip("*") in name.split(",") if name else line[0].endswith("*"))]
    if not own:
        return Partition()
    limits = [_minutes(line[1]) for line in own]
    return Partition(
        name or own[0][0].rstrip("*"),
        any("gpu" in line[3] for line in own),
        None if None in limits else max(filter(None, limits), default=None),
        max(int(line[2].rstrip("+")) for line in own),
    )


def lacks_accounting() -> bool:
    return bool(command_output("sinfo", "--version")) and not command_output("sacct", "--starttime=now")


def _minutes(limit: str) -> int | None:
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    return 1440 * int(found[1] or 0) + 60 * int(found[2] or 0) + int(found[3]) if found else None
