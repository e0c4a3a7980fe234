"""A case is one measurement. A shard is the cases that one job runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.fingerprints import digest

MAX_CASES = 100_000


def require_room(cases: int, where: str) -> None:
    if cases > MAX_CASES:
        raise InputError(f"{where} takes the run past the limit of {MAX_CASES:,} cases. Split it.")


@dataclass(frozen=True)
class Keyer:
    """Makes a study's case keys. A key covers everything that can change the result, and nothing else."""

    study: str
    method: int
    machine: str
    versions: Mapping[str, str | None]

    def __call__(self, spec: Mapping[str, Any]) -> str:
        # Unset options are left out, so that a release which adds one keeps the stored keys.
        present = {name: value for name, value in spec.items() if value is not None}
        return digest([self.study, self.method, self.machine, dict(self.versions), present])


@dataclass(frozen=True)
class Case:
    """One requested row. Rows that ask for the same measurement share a key and a record."""

    key: str
    spec: dict[str, Any]
    name: str
    """The config entry that asked for it."""
    label: str
    """Tells it from the entry's other cases."""
    tags: dict[str, Any]
    """Values for its row that play no part in the measurement."""
    timeout_s: float
    expander: str | None = None
    """Set on a case that only finds out which cases to run: the module whose `follow_up(case, record)` lists them."""
    inputs: tuple[str, ...] = ()
    """The files and folders whose content is in the key, and which the worker reads later. A follow-up has no
    others than the case that found it."""


@dataclass(frozen=True)
class Demand:
    """What a shard first asks a cluster for."""

    memory_mb: int = 2000
    minutes: int = 15
    gpus: int = 1
    """If its device is a GPU."""


@dataclass(frozen=True)
class Shard:
    name: str
    runner: str
    """The module whose `open_session` runs the cases."""
    setup: dict[str, Any]
    """What the session needs before its first case, such as the device."""
    cases: list[Case]
    libraries: tuple[str, ...] = ()
    """The packages whose versions go into each record."""
    device: str | None = None
    """Where the cases are timed. Without one, their records hold on any hardware."""
    demand: Demand = Demand()
    reads: tuple[str, ...] = ()
    """The studies whose tables its cases read."""


@dataclass(frozen=True)
class Expansion:
    """A study's section of the config, as work."""

    cases: list[Case]
    """In the order of the table's rows."""
    shards: list[Shard]
    warnings: tuple[str, ...] = ()
