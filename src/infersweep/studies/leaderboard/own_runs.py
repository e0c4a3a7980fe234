"""The generate study's rows as runs of the board."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from infersweep.outputs.tables import as_written
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.plans import MIXED
from infersweep.studies.handover import GenerateRow
from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.frame import NUMBERS, TEXT, as_runs


def own_runs(rows: Sequence[GenerateRow]) -> pd.DataFrame:
    """Its failed cases fail the run, and are listed there."""
    by_record = {row.record: row for row in reversed(rows) if row.status == "ok"}
    runs = as_runs([_run(row) for row in by_record.values()])
    # With a table's digits, so that the board is the same whether a run comes from here or from an earlier board.
    return runs.assign(**{name: runs[name].map(as_written) for name in NUMBERS}, source="tables/generate.csv")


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
