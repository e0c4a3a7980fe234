"""The stored result of a case. docs/outputs.md describes the format, which later releases must keep reading."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from infersweep.outputs.printable import printable
from infersweep.outputs.wording import counted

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

    @field_validator("reason", "notes", "details", mode="before")
    @classmethod
    def _without_unprintable_text(cls, value: object) -> object:
        """A server's or a file's own words end up here. JSON cannot store half a surrogate pair."""
        if isinstance(value, dict):
            return {key: cls._without_unprintable_text(each) for key, each in value.items()}
        if isinstance(value, list):
            return [cls._without_unprintable_text(each) for each in value]
        return printable(value) if isinstance(value, str) else value


class Host(_Stored):
    cpu: str
    cores: int
    gpus: list[str]

    def __str__(self) -> str:
        return " + ".join([f"{self.cpu} ({counted(self.cores, 'core')})", *self.gpus])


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

    @field_validator("versions")
    @classmethod
    def _with_the_engine_and_driver(
        cls, versions: dict[str, str | None], info: ValidationInfo
    ) -> dict[str, str | None]:
        """A serving engine is seldom a package of this environment, so its version is what it said of itself."""
        details = info.data.get("details", {})
        told = {details.get("engine"): details.get("engine_version"), "driver": details.get("driver")}
        return versions | {name: version for name, version in told.items() if name and version}
