"""results.csv: one row for each case and metric."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from infersweep.outputs.tables import write_table
from infersweep.records.results import Results
from infersweep.studies.registry import STUDIES

# fmt: off
COLUMNS = (
    "study", "name", "case", "metric", "value", "unit", "low", "high", "kind", "status", "reason", "machine",
    "hardware", "measured_at", "note", "versions", "noise_kind",
)
# fmt: on


def write_results(results: Mapping[str, Results[Any]], path: Path) -> None:
    write_table(path, COLUMNS, (row for study, own in results.items() for row in _rows(study, own)))


def _rows(study: str, results: Results[Any]) -> Iterator[dict[str, Any]]:
    for result, cells in zip(results.cases, results.cells, strict=True):
        shared = {column: cells.get(column) for column in COLUMNS}
        for name, metric in result.record.metrics.items():
            kinds = {"kind": metric.kind or result.record.kind, "noise_kind": STUDIES[study].noise_kind(result, name)}
            yield shared | {"metric": name, **dict(metric), **kinds}
        if not result.record.metrics:
            yield shared
