"""The board's runs as rows of results.csv, under names that another night's board gives them too."""

import re
from collections import Counter
from pathlib import PurePosixPath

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
    "mean_input_tokens": ("tokens", None, None),
    "mean_output_tokens": ("tokens", None, None),
}
# What may tell two runs of one model and experiment apart.
# fmt: off
_DETAILS = [
    "device", "backend", "precision", "quantization", "attention", "kernel", "quantization_settings", "settings",
]
# fmt: on
_DATE = re.compile(r"[-_]?20\d\d-?\d\d-?\d\d([-_T]\d{4,6})?")


def result_rows(runs: pd.DataFrame) -> pd.DataFrame:
    """A run's entry is its machine and workload, less the lengths that happened to come out.

    A run that failed where it was measured is `skipped`, since it does not fail this one.
    """
    name = runs["machine"] + ", " + runs["test"].where(runs["test"] != "", runs["workload"])
    has_failed = runs["cause"] != ""
    copied = runs[["machine", "hardware", "measured_at", "versions"]].assign(
        study="leaderboard",
        name=name,
        case=_cases(runs, name),
        kind=runs["kind"].mask(has_failed, ""),
        status=np.where(has_failed, "skipped", "ok"),
        reason=("The run failed. " + runs["cause"] + ": " + runs["reason"]).where(has_failed, ""),
        note=runs["flag"],
    )
    copied = copied.astype("category")  # Each cell is about to stand in several rows.
    parts = [copied[has_failed]]
    for metric, (unit, low, high) in _METRICS.items():
        own = runs[runs[metric].notna() & ~has_failed]
        figures = {"value": own[metric], "low": own[low] if low else np.nan, "high": own[high] if high else np.nan}
        parts.append(copied.loc[own.index].assign(metric=metric, unit=unit, noise_kind=_noise(own, metric), **figures))
    return pd.concat(parts).sort_index(kind="stable")[list(RESULTS_COLUMNS)]


def _noise(runs: pd.DataFrame, metric: str) -> pd.Series:
    """This run's own measurements are judged under their own studies."""
    noise = STUDY.metrics[metric].noise if metric in STUDY.metrics else ""
    kinds = pd.Series(noise, runs.index).mask((runs["device"] == "cpu") & (noise == "timing"), "cpu_timing")
    return kinds.mask(runs["source"].isin(own_runs.SOURCES), "")


def _cases(runs: pd.DataFrame, name: pd.Series) -> pd.Series:
    """The model and experiment, then as much else as tells runs apart. Tools put the date in a file's name."""
    case = runs["model"] + " (" + runs["experiment"] + ")"
    paths = {source: PurePosixPath(_DATE.sub("", source)) for source in runs["source"].unique()}
    files = runs["source"].map({source: path.name for source, path in paths.items()})
    folders = runs["source"].map({source: path.parent.name for source, path in paths.items()})
    lengths = runs["workload"].str.extract(r", (about \d+ in.*)", expand=False).fillna("")
    details = [*(runs[column] for column in _DETAILS), files, folders, lengths]
    twins = runs.index
    for detail in details:
        keys = pd.DataFrame({"name": name[twins], "case": case[twins]})
        if (twins := twins[keys.duplicated(keep=False)]).empty:
            return case
        differs = detail[twins].groupby([name[twins], case[twins]]).transform("nunique") > 1
        chosen = twins[differs & (detail[twins] != "")]
        case[chosen] += ", " + (_own_settings(detail[chosen], keys) if detail.name == "settings" else detail[chosen])
    in_order = runs["source"].sort_values(kind="stable").index
    repeat = case[in_order].groupby([name, case]).cumcount().sort_index()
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
