"""The board's runs as rows of results.csv, under names that another night's board gives them too."""

from collections import Counter

import numpy as np
import pandas as pd

from infersweep.records.results import RESULTS_COLUMNS
from infersweep.studies.leaderboard import own_runs
from infersweep.studies.leaderboard.study import STUDY

# For each metric: its unit, and the columns of its interval.
_METRICS = {
    "prefill_s": ("s", "prefill_low_s", "prefill_high_s"),
    "decode_tokens_per_s": ("tokens/s", "decode_low_tokens_per_s", "decode_high_tokens_per_s"),
    "total_output_tokens_per_s": ("tokens/s", None, None),
    "ttft_s": ("s", None, None),
    "memory_mb": ("MB", None, None),
}
_SETUP = ["device", "backend", "precision", "quantization", "attention", "kernel", "quantization_settings", "settings"]


def result_rows(board: pd.DataFrame) -> pd.DataFrame:
    """A run's entry is its machine and workload."""
    name = board["machine"] + ", " + board["workload"]
    shared = {"study": "leaderboard", "name": name, "case": _cases(board, name), "status": "ok", "reason": ""}
    copied = board[["kind", "machine", "hardware", "measured_at", "versions"]].assign(note=board["flag"], **shared)
    copied = copied.astype("category")  # Each cell is about to stand in several rows.
    parts = []
    for metric, (unit, low, high) in _METRICS.items():
        rows = copied.assign(
            metric=metric,
            value=board[metric],
            unit=unit,
            low=board[low] if low else np.nan,
            high=board[high] if high else np.nan,
            noise_kind=_noise_kinds(board, metric),
        )
        parts.append(rows[rows["value"].notna()])
    return pd.concat(parts).sort_index(kind="stable")[list(RESULTS_COLUMNS)]


def _noise_kinds(board: pd.DataFrame, metric: str) -> pd.Series:
    """This run's own measurements are judged under their own studies."""
    noise = STUDY.metrics[metric].noise
    kinds = pd.Series(noise, board.index).mask((board["device"] == "cpu") & (noise == "timing"), "cpu_timing")
    return kinds.mask(board["source"].isin(own_runs.SOURCES), "")


def _cases(board: pd.DataFrame, name: pd.Series) -> pd.Series:
    """The model and experiment, then as much of the setup, the file's name and the path as tells runs apart."""
    case = board["model"] + " (" + board["experiment"] + ")"
    file_name = board["source"].map({source: source.rpartition("/")[2] for source in board["source"].unique()})
    for detail in (*(board[column] for column in _SETUP), file_name, board["source"]):
        twins = pd.DataFrame({"name": name, "case": case})
        if not (is_twin := twins.duplicated(keep=False)).any():
            return case
        differs = detail[is_twin].groupby([name[is_twin], case[is_twin]]).transform("nunique") > 1
        chosen = differs.index[differs & (detail[is_twin] != "")]
        case[chosen] += ", " + (_own_settings(detail[chosen], twins) if detail.name == "settings" else detail[chosen])
    repeat = case.groupby([name, case]).cumcount()
    return case.where(repeat == 0, case + ", repeat " + (repeat + 1).astype(str))


def _own_settings(settings: pd.Series, twins: pd.DataFrame) -> pd.Series:
    """Of each run's many, those that not all its twins have."""
    keys = list(twins.loc[settings.index].itertuples(index=False, name=None))
    runs = Counter(keys)
    counts = Counter((key, each) for key, own in zip(keys, settings, strict=True) for each in own.split(", "))
    kept = [
        " ".join(each for each in own.split(", ") if counts[key, each] < runs[key]) or own
        for key, own in zip(keys, settings, strict=True)
    ]
    return pd.Series(kept, settings.index, dtype=settings.dtype)
