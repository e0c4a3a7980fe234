"""Points of our own load study: from this run, or from someone's tables/load.csv."""

import math
from pathlib import Path
from typing import Any

from infersweep.inputs.schema import validate
from infersweep.inputs.tables import read_csv
from infersweep.outputs.tables import plain
from infersweep.studies.handover import LoadPoint
from infersweep.studies.leaderboard.readers.served import ServedRun, Times

SIGNS = ["workload", "requests", "tpot_p50_ms"]
_TEXT = [name for name, field in LoadPoint.model_fields.items() if field.annotation is str]
_NUMBERS = [name for name in LoadPoint.model_fields if name not in (*_TEXT, "status", "kind")]


def read_points(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """The runs, and notes on the file."""
    sheet = read_csv(path, "a load table", text=_TEXT, numbers=_NUMBERS, required=SIGNS)
    columns: dict[str, list[Any]] = {name: [*map(plain, sheet.text[name].tolist())] for name in _TEXT}
    columns |= {name: [None if math.isnan(each) else each for each in sheet.numbers[name]] for name in _NUMBERS}
    rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    filled = (
        {name: cell for name, cell in row.items() if cell is not None}
        for row in rows
        if row["requests"] and row["workload"]
    )
    return [row_of(validate(LoadPoint, row, str(path))) for row in filled], sheet.warnings()


def row_of(point: LoadPoint) -> dict[str, Any]:
    run = ServedRun(
        tool="infersweep",
        test=point.workload,
        test_has_lengths=True,
        model=point.model,
        label=f"{point.name} {point.variant}".strip(),
        backend=point.engine,
        machine=point.machine,
        versions=point.versions,
        measured_at=point.measured_at,
        completed=point.requests - point.failed,
        failed=point.failed,
        mean_input_tokens=point.mean_isl,
        mean_output_tokens=point.mean_output_tokens,
        output_tokens_per_s=point.output_tokens_per_s,
        ttft=Times(median_ms=point.ttft_p50_ms),
        tpot=Times(median_ms=point.tpot_p50_ms),
        itl=Times(median_ms=point.itl_p50_ms),
        end_to_end=Times(median_ms=point.e2e_p50_s and point.e2e_p50_s * 1e3),
    )
    return run.row() | {
        "decode_low_tokens_per_s": point.tpot_p50_high_ms and 1e3 / point.tpot_p50_high_ms,
        "decode_high_tokens_per_s": point.tpot_p50_low_ms and 1e3 / point.tpot_p50_low_ms,
    }
