"""The generate study's table as runs of the board."""

from pathlib import Path
from typing import Any

import pandas as pd

from infersweep.outputs.tables import read_table
from infersweep.recipes.names import parse_recipe
from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.frame import NUMBERS, TEXT, as_runs


def read_own_runs(table: Path) -> pd.DataFrame:
    """Its failed cases fail the run, and are listed there."""
    by_record = {row["record"]: row for row in reversed(read_table(table)) if row["status"] == "ok"}
    runs = as_runs([_run(row) for row in by_record.values()])
    return runs.assign(source="tables/generate.csv")


def _run(row: dict[str, str]) -> dict[str, Any]:
    bits = parse_recipe(row["recipe"]).bits
    return {name: row.get(name) or None for name in (*TEXT, *NUMBERS)} | {
        "experiment": f"{row['name']}-{row['recipe']}-{row['attention']}",
        "backend": "pytorch",
        "precision": row["dtype"],
        "quantization": f"torchao.{bits}bit" if bits else labels.UNQUANTIZED,
        "quantization_settings": row["recipe"] if bits else "",
        "kernel": f"torchao.{row['kernel']}" if bits else labels.NO_KERNEL,
        "attention": labels.attention(row["attention"]),
        "device": row["device"].partition(":")[0],
        "workload": labels.workload(row["batch_size"], row["prompt_tokens"], row["new_tokens"]),
        "memory_mb": row["peak_memory_mb"],
        "params_b": float(row["params"]) / 1e9,
        "kl_basis": f"{row['reference_dtype']}, {row['quality_tokens']} tokens of {row['text'] or 'the built-in text'}",
        "tool": "infersweep",
    }
