"""Reads an Open LLM Leaderboard export, and gives each model one score."""

from pathlib import Path

import numpy as np
import pandas as pd

from infersweep.errors import InputError
from infersweep.inputs.tables import read_csv
from infersweep.studies.leaderboard.frame import as_runs

_SCORE, _PARAMS = "Average", "#Params (B)"
_UNQUANTIZED = ("", "float16", "bfloat16", "float32")


def read_scores(path: Path) -> tuple[pd.DataFrame, int, list[str]]:
    """A model's highest score among its unquantized rows, or among all if it has none.

    Also how many rows gave way, and notes on the file.
    """
    sheet = read_csv(
        path,
        "a score file",
        text=("Model", "Architecture", "Precision"),
        numbers=(_SCORE, _PARAMS),
        required=("Model", _SCORE),
    )
    if (bad := np.flatnonzero(sheet.unreadable[_SCORE] | np.isinf(sheet.numbers[_SCORE]))).size:
        raise InputError(f"{path}: {_SCORE} is not a number in data row {bad[0] + 1}. Correct it, or leave it blank.")
    rows = pd.DataFrame(
        {
            "model": sheet.text["Model"].map(str.casefold),
            "is_unquantized": sheet.text["Precision"].map(lambda name: name.removeprefix("torch.") in _UNQUANTIZED),
            "score": sheet.numbers[_SCORE],
            "architecture": sheet.text["Architecture"].tolist(),
            "params_b": np.where(sheet.numbers[_PARAMS] > 0, sheet.numbers[_PARAMS], np.nan),
        }
    ).dropna(subset="score")
    if rows.empty:
        raise InputError(f"{path} has no score in it.")
    best = rows.sort_values(["is_unquantized", "score"], ascending=False, kind="stable").drop_duplicates("model")
    return as_runs(best.drop(columns="is_unquantized")), len(rows) - len(best), sheet.warnings()
