"""tables/leaderboard.csv, with its failures and its speed-ups."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from infersweep.outputs.tables import plain, write_columns
from infersweep.records.record import Result, Results
from infersweep.studies.leaderboard import board, causes, frame, speedups
from infersweep.studies.leaderboard.frame import GROUP, HEADINGS
from infersweep.studies.leaderboard.own_runs import read_own_runs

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


def write(results: Results, output_dir: Path) -> None:
    found = frame.load(_stored(results, "runs"))
    if "generate" in results.tables:
        found = pd.concat([found, read_own_runs(results.tables["generate"])], ignore_index=True)
    found, scores = board.identified(found), _stored(results, "scores")
    ranked = board.ranked(found[found["cause"] == ""], frame.load(scores) if scores else None)
    failed = board.without_repeats(found[found["cause"] != ""])
    failed = failed.assign(runs_with_cause=failed.groupby("cause")["cause"].transform("size"))
    failed = failed.sort_values(["runs_with_cause", "cause", "machine", "model"], ascending=[False, True, True, True])
    for name, table in {
        "leaderboard": ranked[list(COLUMNS)].rename(columns=HEADINGS),
        "leaderboard_failures": failed[list(FAILURE_COLUMNS)],
        "leaderboard_speedups": speedups.speedups(ranked),
    }.items():
        write_columns(output_dir / "tables" / f"{name}.csv", table)


def read(results: Results, columns: Sequence[str], suffix: str = "") -> pd.DataFrame:
    """From one of the three tables, under the names that the code uses."""
    headings = {name if suffix else HEADINGS.get(name, name): name for name in columns}
    is_number = {heading: name in (*frame.NUMBERS, *speedups.RATIOS) for heading, name in headings.items()}
    table = pd.read_csv(
        results.tables["leaderboard"].with_stem(f"leaderboard{suffix}"),
        usecols=list(headings),
        dtype={heading: float if is_number[heading] else str for heading in headings},
        keep_default_na=False,
        na_values={heading: [""] for heading in headings if is_number[heading]},
    ).rename(columns=headings)
    return table.assign(**{name: table[name].map(plain) for name in ("model", "machine") if name in table})


def findings(results: Results) -> list[str]:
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
    if skipped := [result.case.label for result in results if result.record.status == "skipped"]:
        more = f" and {len(skipped) - _SHOWN:,} more" * (len(skipped) > _SHOWN)
        lines.append(f"Warning: the board has nothing from {', '.join(skipped[:_SHOWN])}{more}.")
    lines += [f"{result.case.label}: {note}" for result in results for note in result.record.notes][:_SHOWN]
    if commits := sorted({commit for each in results if (commit := each.record.details.get("commit"))}):
        lines.append(f"Hub files are from commit {', '.join(each[:8] for each in commits)}.")
    return lines


def problems(results: Results) -> list[str]:
    sources = [result for result in results if result.case.name == "runs"]
    if sources and all(result.record.status == "skipped" for result in sources):
        return ["leaderboard: none of the sources gave a run. Check sources, or hardware and dataset."]
    return [
        f"leaderboard: scores: {result.record.reason}"
        for result in results
        if result.case.label.startswith("hf:") and result.case.name == "scores" and result.record.status == "skipped"
    ]


def _stored(results: Sequence[Result], holds: str) -> dict[str, Path]:
    good = (result for result in results if result.case.name == holds and result.record.status == "ok")
    return {result.case.label: result.attachments / frame.FILE for result in good}


def _leader(group: pd.DataFrame) -> str:
    first = group.iloc[0]
    score = "" if pd.isna(first["score"]) else f", with a score of {first['score']:.1f}"
    speed = "" if pd.isna(first["decode_tokens_per_s"]) else f", at {first['decode_tokens_per_s']:,.1f} tokens/s"
    front = f" The Pareto front has {(group['pareto'] == 'True').sum():,} of {len(group):,} runs." * (len(group) > 1)
    return (
        f"{first['machine']}, {first['workload']}: {first['model']} ({first['experiment']}) leads{speed}{score}.{front}"
    )
