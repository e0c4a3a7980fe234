"""The stored result of a case. docs/outputs.md describes the format, which later releases must keep reading."""

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from infersweep.records.cases import Case

FORMAT = 1

Status = Literal["ok", "skipped", "failed"]
Kind = Literal["measured", "emulated", "estimated", "computed", "imported"]


class _Stored(BaseModel):
    # An exact result has an infinite SQNR, which strict JSON can hold only as a string.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Metric(_Stored):
    value: int | float
    unit: str
    low: float | None = None
    high: float | None = None
    kind: Kind | None = None
    """Where it differs from the outcome's."""


class Outcome(_Stored):
    """What a study says about one case."""

    status: Status = "ok"
    kind: Kind | None = None
    reason: str = ""
    notes: list[str] = []
    """Why a figure that stands deserves caution."""
    metrics: dict[str, Metric] = {}
    details: dict[str, Any] = {}
    samples: dict[str, list[float]] = {}


class Host(_Stored):
    cpu: str
    cores: int
    gpus: list[str]

    def __str__(self) -> str:
        return " + ".join([f"{self.cpu} ({self.cores} cores)", *self.gpus])


class Record(Outcome):
    """An outcome with its provenance."""

    format: int = FORMAT
    tool: str
    study: str
    key: str
    spec: dict[str, Any]
    machine: str
    host: Host
    hostname: str
    versions: dict[str, str | None]
    load_average: float
    started_at: float
    """Seconds since the Unix epoch."""
    duration_s: float
    attachments: dict[str, int] = {}
    """The files that the case saved in the folder beside the record, with their sizes in bytes."""


def follow_ups(case: Case, record: Record) -> list[Case]:
    """The cases that take this one's place, if it was there to find them."""
    if not case.expander or record.status != "ok":
        return []
    return list(importlib.import_module(case.expander).follow_up(case, record))


@dataclass(frozen=True)
class Result:
    """A requested row with the record that answers it."""

    case: Case
    record: Record
    attachments: Path
    """The folder of files that the case saved, if it saved any."""


class Results(list[Result]):
    """A study's results in the order of the config, and the paths of the tables that it may read."""

    def __init__(self, results: Iterable[Result], tables: Mapping[str, Path]) -> None:
        super().__init__(results)
        self.tables = tables
