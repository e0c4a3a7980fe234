"""Reads a finished board: one of LLM-Perf's, or a tables/leaderboard.csv."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from infersweep.inputs.tables import read_csv
from infersweep.outputs.tables import plain
from infersweep.studies.leaderboard import causes, labels
from infersweep.studies.leaderboard.frame import HEADINGS, NUMBERS, TEXT, as_runs

SIGNS = [HEADINGS["model"], HEADINGS["decode_tokens_per_s"]]
TOOL = "LLM-Perf table"
_DECODED_TOKENS = 63


def read_processed(path: Path, machine: str) -> tuple[pd.DataFrame, list[str]]:
    """The runs, and notes on the file."""
    text, numbers = ({name: HEADINGS.get(name, name) for name in names} for names in (TEXT, NUMBERS))
    sheet = read_csv(
        path,
        "a leaderboard",
        text=text.values(),
        numbers=numbers.values(),
        required=SIGNS,
        clean={HEADINGS["score"]: lambda cell: cell.strip("*% ")},  # Later tables put a star after a quantized run's.
    )
    runs = as_runs(
        {name: sheet.text[heading].map(plain) for name, heading in text.items()}
        | {name: sheet.numbers[heading] for name, heading in numbers.items()}
    )
    # Rounding to three decimals leaves zeros, and an unknown size is 0 too.
    figures = [name for name in NUMBERS if name in HEADINGS and name != "score"]
    runs[figures] = runs[figures].where((runs[figures] > 0) & np.isfinite(runs[figures]))
    lacking = runs["decode_tokens_per_s"].isna() | (runs["model"] == "")
    runs.loc[lacking, ["cause", "reason"]] = causes.NO_RESULT, f"The row lacks {' or '.join(SIGNS)}."
    for heading, rows in sheet.unreadable.items():
        if heading in SIGNS:
            runs.loc[rows, ["cause", "reason"]] = causes.UNREADABLE, f"{heading} is not a number."
        else:
            runs.loc[rows, "note"] = f"{heading} is not a number in the source."
    runs = runs[(runs["model"] != "") | runs["decode_tokens_per_s"].notna()]
    runs["kind"] = runs["kind"].where(runs["kind"] == "emulated", "imported")
    if "workload" not in sheet.present:
        runs = _completed(runs, machine or path.name.partition(".csv")[0])
    return runs, sheet.warnings()


def _completed(runs: pd.DataFrame, machine: str) -> pd.DataFrame:
    """LLM-Perf's tables state neither machine nor workload, and leave some quantized runs unlabelled."""
    device, memory_kind = "", ""
    if known := re.match(r"\d+(vCPU|x)", machine):
        device, memory_kind = ("cpu", labels.RSS) if known[1] == "vCPU" else ("cuda", labels.ALLOCATOR)
    decoded = ((runs["end_to_end_s"] - runs["prefill_s"]) * runs["decode_tokens_per_s"]).median()
    named = {experiment: labels.from_experiment(experiment) for experiment in runs["experiment"].unique()}
    for place, (column, default) in enumerate((("quantization", labels.UNQUANTIZED), ("kernel", labels.NO_KERNEL))):
        by_name = runs["experiment"].map({experiment: pair[place] for experiment, pair in named.items()})
        runs[column] = runs[column].where(~runs[column].isin(["", default]), by_name)
    return runs.assign(
        machine=runs["machine"].where(runs["machine"] != "", machine),
        device=device,
        memory_kind=np.where(runs["memory_mb"].notna(), memory_kind, ""),
        workload=labels.workload("1", "256", "64") if abs(decoded - _DECODED_TOKENS) < 2 else "not stated",
        tool=TOOL,
    )
