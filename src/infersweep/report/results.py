"""results.csv: one row for each case and metric."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from infersweep.outputs.tables import write_table
from infersweep.records.results import RESULTS_COLUMNS, Results
from infersweep.studies.registry import STUDIES


def write_results(results: Mapping[str, Results[Any]], path: Path) -> None:
    write_table(path, RESULTS_COLUMNS, (row for study, own in results.items() for row in _rows(study, own)))
    for more in filter(None, (STUDIES[study].more_results(own) for study, own in results.items())):
        with more.open("rb") as rows, path.open("ab") as whole:
            rows.readline()
            shutil.copyfileobj(rows, whole)


def _rows(study: str, results: Results[Any]) -> Iterator[dict[str, Any]]:
    for result, cells in zip(results.cases, results.cells, strict=True):
        shared = {column: cells.get(column) for column in RESULTS_COLUMNS}
        for name, metric in result.record.metrics.items():
            kinds = {"kind": metric.kind or result.record.kind, "noise_kind": STUDIES[study].noise_kind(result, name)}
            yield shared | {"metric": name, **dict(metric), **kinds}
        if not result.record.metrics:
            yield shared
