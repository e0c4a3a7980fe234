"""Loads a run's results, and writes results.csv."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.outputs.tables import Row, write_table
from infersweep.records.cells import common_cells
from infersweep.records.record import Result

# fmt: off
COLUMNS = (
    "study", "name", "case", "metric", "value", "unit", "low", "high", "kind", "status", "reason", "machine",
    "hardware", "measured_at", "note", "versions",
)
# fmt: on


def write_results(results: Sequence[Result], path: Path) -> None:
    write_table(path, COLUMNS, (row for result in results for row in _rows(result)))


def _rows(result: Result) -> Iterator[Row]:
    cells = common_cells(result)
    shared = {column: cells.get(column) for column in COLUMNS}
    for name, metric in result.record.metrics.items():
        yield shared | {"metric": name, **dict(metric), "kind": metric.kind or result.record.kind}
    if not result.record.metrics:
        yield shared
