"""tables/leaderboard.csv, with its failures and its speed-ups."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from infersweep.outputs.tables import write_columns
from infersweep.records.results import Results
from infersweep.studies.handover import GenerateRow
from infersweep.studies.leaderboard import board, causes, frame, speedups
from infersweep.studies.leaderboard.frame import GROUP, HEADINGS
from infersweep.studies.leaderboard.own_runs import own_runs
from infersweep.studies.leaderboard.spec import Holds, SourceRow

# fmt: off
COLUMNS = (
    *HEADINGS, "machine", "workload", "device", "rank", "pareto", "kind", "kl", "top1_agreement", "kl_basis",
    "score_inherited",
    "prefill_low_s", "prefill_high_s", "decode_low_tokens_per_s", "decode_high_tokens_per_s", "ttft_s",
    "total_output_tokens_per_s", "weight_bytes", "memory_kind", "note", "tool", "settings", "quantization_settings",
    "hardware", "versions", "measured_at", "source",
)
FAILURE_COLUMNS = (
    "cause", "runs_with_cause", "model", "experiment", "machine", "workload", "backend", "precision", "quantization",
    "attention", "kernel", "reason", "versions", "source",
)
# fmt: on
_SHOWN = 4


def write(results: Results[SourceRow], folder: Path) -> None:
    found = frame.load(_stored(results, "runs"))
    if own := results.handed.read("generate", GenerateRow):
        found = pd.concat([found, own_runs(own)], ignore_index=True)
    found, scores = board.identified(found), _stored(results, "scores")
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


def read(results: Results[SourceRow], columns: Sequence[str], suffix: str = "") -> pd.DataFrame:
    """From the typed copy of one of the three tables, so that plots and findings need not rank the runs again."""
    return pd.read_parquet(results.output_dir / f"jobs/leaderboard/leaderboard{suffix}.parquet", columns=list(columns))


def findings(results: Results[SourceRow]) -> list[str]:
    ranked = read(results, [*GROUP, "model", "experiment", "decode_tokens_per_s", "score", "pareto", "note"])
    groups = sorted(ranked.groupby(GROUP), key=lambda item: -len(item[1]))
    lines = [_leader(own) for _, own in groups[:_SHOWN]]
    if len(groups) > _SHOWN:
        lines.append(f"In all, {len(ranked):,} runs in {len(groups):,} groups of machine and workload.")
    models, scored = ranked["model"].nunique(), ranked.loc[ranked["score"].notna(), "model"].nunique()
    if 0 < scored < models:
        lines.append(f"{models - scored:,} of {models:,} models have no score, and come last.")
    elif models and not scored and _stored(results, "scores"):
        lines.append(f"Warning: the score file names none of the models, such as {ranked['model'].iloc[0]}.")
    lines += [f"Warning: {each}" for each in board.SCALE_NOTES if ranked["note"].str.contains(each, regex=False).any()]
    if len(counts := read(results, ["cause"], "_failures")["cause"].value_counts()):
        tally = ", ".join(f"{cause} ({count:,})" for cause, count in counts.head(_SHOWN).items())
        lines.append(
            f"Published runs that failed: {counts.sum():,}, all in tables/leaderboard_failures.csv. Most: {tally}."
        )
        if unreadable := counts.get(causes.UNREADABLE):
            lines.append(f"Warning: {unreadable:,} of those have a figure that cannot be read. Check their files.")
    if skipped := [row.case for row in results.rows if row.status == "skipped"]:
        more = f" and {len(skipped) - _SHOWN:,} more" if len(skipped) > _SHOWN else ""
        lines.append(f"Warning: the board has nothing from {', '.join(skipped[:_SHOWN])}{more}.")
    lines += [f"{row.case}: {row.note}" for row in results.rows if row.note][:_SHOWN]
    if commits := sorted({row.commit for row in results.rows if row.commit}):
        lines.append(f"Hub files are from commit {', '.join(each[:8] for each in commits)}.")
    return lines


def _stored(results: Results[SourceRow], holds: Holds) -> dict[str, Path]:
    good = ((row, result) for result, row, _ in results if row.holds == holds and row.status == "ok")
    return {row.case: result.attachments / frame.FILE for row, result in good}


def _leader(group: pd.DataFrame) -> str:
    first = group.iloc[0]
    score = "" if pd.isna(first["score"]) else f", with a score of {first['score']:.1f}"
    speed = "" if pd.isna(first["decode_tokens_per_s"]) else f", at {first['decode_tokens_per_s']:,.1f} tokens/s"
    front = (
        f" The Pareto front has {group['pareto'].eq(True).sum():,} of {len(group):,} runs." if len(group) > 1 else ""
    )
    return (
        f"{first['machine']}, {first['workload']}: {first['model']} ({first['experiment']}) leads{speed}{score}.{front}"
    )
