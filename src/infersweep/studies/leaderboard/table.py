"""tables/leaderboard.csv, with its failures and its speed-ups."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from infersweep.outputs.tables import write_columns
from infersweep.records.results import Results
from infersweep.studies.leaderboard import board, frame, speedups
from infersweep.studies.leaderboard.frame import HEADINGS
from infersweep.studies.leaderboard.own_runs import own_runs
from infersweep.studies.leaderboard.result_rows import result_rows
from infersweep.studies.leaderboard.spec import RESULTS_FILE, Holds, SourceRow

# fmt: off
COLUMNS = (
    *HEADINGS, "machine", "workload", "device", "rank", "pareto", "kind", "kl", "top1_agreement", "kl_basis",
    "score_inherited",
    "prefill_low_s", "prefill_high_s", "decode_low_tokens_per_s", "decode_high_tokens_per_s", "ttft_s",
    "total_output_tokens_per_s", "weight_bytes", "memory_kind", "note", "tool", "settings", "quantization_settings",
    "hardware", "versions", "measured_at", "source", "flag", "itl_s", "mean_input_tokens", "mean_output_tokens", "test",
)
FAILURE_COLUMNS = (
    "cause", "runs_with_cause", "model", "experiment", "machine", "workload", "backend", "precision", "quantization",
    "attention", "kernel", "reason", "versions", "source",
)
# fmt: on


def write(results: Results[SourceRow], folder: Path) -> None:
    found = frame.load(stored(results, "runs"))
    if own := list(own_runs(results.handed)):
        found = pd.concat([found, *own], ignore_index=True)
    found, scores = board.identified(found), stored(results, "scores")
    ranked = board.ranked(found[found["cause"] == ""], frame.load(scores) if scores else None)
    failed = board.without_repeats(found[found["cause"] != ""])
    failed = failed.assign(runs_with_cause=failed.groupby("cause")["cause"].transform("size"))
    failed = failed.sort_values(["runs_with_cause", "cause", "machine", "model"], ascending=[False, True, True, True])
    tables = {
        "leaderboard": ranked[list(COLUMNS)],
        "leaderboard_failures": failed[list(FAILURE_COLUMNS)],
        "leaderboard_speedups": speedups.speedups(ranked),
    }
    (folder / "jobs/leaderboard").mkdir(parents=True)
    for name, table in tables.items():
        write_columns(folder / f"tables/{name}.csv", table.rename(columns=HEADINGS) if name == "leaderboard" else table)
        table.to_parquet(folder / f"jobs/leaderboard/{name}.parquet", index=False)
    write_columns(folder / RESULTS_FILE, result_rows(pd.concat([ranked, failed], ignore_index=True)))


def read(results: Results[SourceRow], columns: Sequence[str], suffix: str = "") -> pd.DataFrame:
    """From the typed copy of one of the three tables, so that plots and findings need not rank the runs again."""
    return pd.read_parquet(results.output_dir / f"jobs/leaderboard/leaderboard{suffix}.parquet", columns=list(columns))


def stored(results: Results[SourceRow], holds: Holds) -> dict[str, Path]:
    good = ((row, result) for result, row, _ in results if row.holds == holds and row.status == "ok")
    return {row.case: result.attachments / frame.FILE for row, result in good}
