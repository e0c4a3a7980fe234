"""Cases with their records, as the cells of a table and as typed rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from infersweep.records.cases import Case
from infersweep.records.record import Kind, Record, Status

PROVENANCE_COLUMNS = ("machine", "hardware", "versions", "measured_at", "record")
# fmt: off
RESULTS_COLUMNS = (
    "study", "name", "case", "metric", "value", "unit", "low", "high", "kind", "status", "reason", "machine",
    "hardware", "measured_at", "note", "versions", "noise_kind",
)
"""Of results.csv."""
# fmt: on


@dataclass(frozen=True)
class Result:
    """A requested row with the record that answers it."""

    case: Case
    record: Record
    attachments: Path
    """The folder of files that the case saved, if it saved any."""

    def cells(self) -> dict[str, Any]:
        """What any table can say about it. Its tags, details and metrics stand under their own names."""
        case, record = self.case, self.record
        return {
            "study": record.study,
            "name": case.name,
            "case": case.label,
            "kind": record.kind,
            "status": record.status,
            "reason": record.reason,
            "note": " ".join(record.notes),
            "machine": record.machine,
            "hardware": str(record.host),
            "versions": ", ".join(f"{name} {version}" for name, version in record.versions.items() if version),
            "measured_at": datetime.fromtimestamp(record.started_at, UTC).isoformat(timespec="seconds"),
            "record": f"cases/{record.study}/{self.attachments.name}.json",
            **case.tags,
            **record.details,
            **{name: metric.value for name, metric in record.metrics.items()},
        }


class CaseRow(BaseModel):
    """The cells of a case that code works with. A study adds its own, with defaults for a case that has no figures."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    name: str
    case: str = ""
    status: Status = "ok"
    kind: Kind | Literal[""] = ""
    reason: str = ""
    note: str = ""
    record: str = ""


RowT = TypeVar("RowT", bound=CaseRow)
OtherRowT = TypeVar("OtherRowT", bound=CaseRow)


@dataclass(frozen=True)
class HandedRows:
    """The rows that other studies of the run hand to this one, as a file for each."""

    files: Mapping[str, Path]

    def read(self, study: str, row_type: type[OtherRowT]) -> list[OtherRowT]:
        """There are none if the run does not have that study."""
        lines = self.files[study].read_bytes().splitlines() if study in self.files else []
        return [row_type.model_validate_json(line) for line in lines]


@dataclass(frozen=True, kw_only=True)
class Results(Generic[RowT]):
    """A study's cases in the order of the config. The three lists run side by side."""

    cases: Sequence[Result]
    cells: Sequence[dict[str, Any]]
    rows: Sequence[RowT]
    handed: HandedRows
    output_dir: Path

    def __iter__(self) -> Iterator[tuple[Result, RowT, dict[str, Any]]]:
        return zip(self.cases, self.rows, self.cells, strict=True)

    @property
    def good_rows(self) -> list[RowT]:
        return [row for row in self.rows if row.status == "ok"]


def by_entry(rows: Sequence[RowT]) -> dict[str, list[RowT]]:
    entries: dict[str, list[RowT]] = {}
    for row in rows:
        entries.setdefault(row.name, []).append(row)
    return entries
