"""The rows of this run's generate and load studies as runs of the board."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from infersweep.outputs.tables import as_written
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.plans import MIXED
from infersweep.records.results import HandedRows
from infersweep.studies.handover import GenerateRow, LoadPoint
from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.frame import NUMBERS, TEXT, as_runs
from infersweep.studies.leaderboard.readers import own_load

SOURCES = GENERATE_SOURCE, LOAD_SOURCE = "tables/generate.csv", "tables/load.csv"


def own_runs(handed: HandedRows) -> Iterator[pd.DataFrame]:
    """Their failed cases fail the run, and are listed there."""
    by_record = {row.record: row for row in reversed(handed.read("generate", GenerateRow)) if row.status == "ok"}
    points = [row for row in handed.read("load", LoadPoint) if row.status == "ok" and row.workload]
    rows = {
        GENERATE_SOURCE: [_run(row) for row in by_record.values()],
        LOAD_SOURCE: [own_load.row_of(point) | {"kind": point.kind} for point in points],
    }
    for source, runs in ((source, as_runs(own)) for source, own in rows.items() if own):
        # With a table's digits, so that the board is the same whether a run comes from here or from an earlier board.
        yield runs.assign(**{name: runs[name].map(as_written) for name in NUMBERS}, source=source)


def _run(row: GenerateRow) -> dict[str, Any]:
    bits = MIXED if row.recipe == MIXED else parse_recipe(row.recipe).bits
    return row.model_dump(include={*TEXT, *NUMBERS}) | {
        "experiment": f"{row.name}-{row.recipe}-{row.attention}",
        "backend": "pytorch",
        "precision": row.dtype,
        "quantization": f"torchao.{bits}{'bit' * (bits != MIXED)}" if bits else labels.UNQUANTIZED,
        "quantization_settings": row.recipe if bits else "",
        "kernel": f"torchao.{row.kernel}" if bits else labels.NO_KERNEL,
        "attention": labels.attention(row.attention),
        "device": row.device.partition(":")[0],
        "workload": labels.workload(str(row.batch_size), str(row.prompt_tokens), str(row.new_tokens)),
        "memory_mb": row.peak_memory_mb,
        "params_b": row.params / 1e9,
        "kl_basis": f"{row.reference_dtype}, {row.quality_tokens} tokens of {row.text or 'the built-in text'}",
        "tool": "infersweep",
    }
