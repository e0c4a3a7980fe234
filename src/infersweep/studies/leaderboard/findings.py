"""The leaderboard's sentences for the report."""

from collections.abc import Iterator

import pandas as pd

from infersweep.outputs.wording import counted, rounded
from infersweep.records.results import Results
from infersweep.studies.leaderboard import board, causes, table
from infersweep.studies.leaderboard.frame import GROUP, UNNAMED_MODEL, group_name
from infersweep.studies.leaderboard.spec import SourceRow

_SHOWN = 4
_COLUMNS = [*GROUP, "rank", "model", "experiment", "decode_tokens_per_s", "score", "pareto", "note", "flag", "source"]
_COLUMNS += ["backend", "total_output_tokens_per_s"]
_CLEARLY_MORE = 1.05


def findings(results: Results[SourceRow]) -> list[str]:
    ranked = table.read(results, _COLUMNS)
    groups = sorted(ranked.groupby(GROUP), key=lambda item: -len(item[1]))
    lines = [_leader(own) for _, own in groups[:_SHOWN]]
    if len(groups) > _SHOWN:
        lines.append(f"In all, {len(ranked):,} runs in {len(groups):,} groups of machine and workload.")
    return [*lines, *_scores(ranked), *_failures(results), *_sources(results)]


def largest_group(results: Results[SourceRow]) -> tuple[str, list[str]] | None:
    """The one that the first finding is about, and the user's text in that finding."""
    groups = table.read(results, _COLUMNS).groupby(GROUP)
    if not groups.ngroups:
        return None
    runs = groups.get_group(key := groups.size().idxmax())
    return group_name(*key), [*key, *names_of(runs).head(1)]


def names_of(runs: pd.DataFrame) -> pd.Series:
    """Each by its model, and by the first thing that tells the group's runs of that model apart."""
    files = runs["source"].map({source: source.rpartition("/")[2] for source in runs["source"].unique()})
    details = (runs["experiment"], runs["backend"], files, runs["source"])
    telling = next((each for each in details if each.groupby(runs["model"]).nunique().max() > 1), runs["experiment"])
    return (runs["model"] + " (" + telling + ")").mask(runs["model"] == UNNAMED_MODEL, files)


def warnings(results: Results[SourceRow]) -> Iterator[str]:
    """What may make the board mislead."""
    ranked = table.read(results, ["model", "score", "note", "flag", "source"])
    flagged = ranked[ranked["flag"] != ""].drop_duplicates("source")
    yield from (f"{run.source}: {run.flag}" for run in flagged.head(_SHOWN).itertuples())
    if len(flagged) > _SHOWN:
        yield f"tables/leaderboard.csv has a flag for {counted(len(flagged) - _SHOWN, 'more file')}."
    if len(ranked) and ranked["score"].isna().all() and table.stored(results, "scores"):
        yield f"the score file names none of the models, such as {ranked['model'].iloc[0]}."
    yield from (each for each in board.SCALE_NOTES if ranked["note"].str.contains(each, regex=False).any())
    if unreadable := (table.read(results, ["cause"], "_failures")["cause"] == causes.UNREADABLE).sum():
        yield f"a figure cannot be read in {counted(unreadable, 'run')}, listed in tables/leaderboard_failures.csv."
    if skipped := [row.case for row in results.rows if row.status == "skipped"]:
        more = f" and {len(skipped) - _SHOWN:,} more" if len(skipped) > _SHOWN else ""
        yield f"the board has nothing from {', '.join(skipped[:_SHOWN])}{more}."
    yield from [f"{row.case}: {row.note}" for row in results.rows if row.note][:_SHOWN]


def _leader(group: pd.DataFrame) -> str:
    first, rivals, names = group.iloc[0], group[group["rank"].notna()], names_of(group)
    setting = first["workload"] if first["machine"] == "unknown" else f"{first['machine']}, {first['workload']}"
    if rivals.empty:
        return f"{setting}: no run is ranked. {first['flag'] or 'Every timing is emulated.'}"
    speed = "" if pd.isna(first["decode_tokens_per_s"]) else f", at {first['decode_tokens_per_s']:,.1f} tokens/s"
    if pd.notna(total := first["total_output_tokens_per_s"]):
        speed += f" for each user and {rounded(total)} in all"
    score = "" if pd.isna(first["score"]) else f", with a score of {first['score']:.1f}"
    standing = "leads" if len(rivals) > 1 else "has no rival"
    sentences = [f"{setting}: {names.iloc[0]} {standing}{speed}{score}."]
    if (most := rivals["total_output_tokens_per_s"].max()) > _CLEARLY_MORE * total:
        busiest = names[rivals["total_output_tokens_per_s"].idxmax()]
        sentences.append(f"But {busiest} serves the most, with {rounded(most)} tokens/s in all.")
    if len(rivals) > 1:
        sentences.append(f"The Pareto front has {group['pareto'].eq(True).sum():,} of {len(group):,} runs.")
    return " ".join([*sentences, first["flag"]]).strip()


def _scores(ranked: pd.DataFrame) -> Iterator[str]:
    models, scored = ranked["model"].nunique(), ranked.loc[ranked["score"].notna(), "model"].nunique()
    if 0 < scored < models:
        yield f"There is no score for {models - scored:,} of {models:,} models, so those come last."


def _failures(results: Results[SourceRow]) -> Iterator[str]:
    if len(counts := table.read(results, ["cause"], "_failures")["cause"].value_counts()):
        tally = ", ".join(f"{cause} ({count:,})" for cause, count in counts.head(_SHOWN).items())
        yield f"Runs that failed: {counts.sum():,}, all in tables/leaderboard_failures.csv. Most: {tally}."


def _sources(results: Results[SourceRow]) -> Iterator[str]:
    if commits := sorted({row.commit for row in results.rows if row.commit}):
        yield f"Hub files are from commit {', '.join(each[:8] for each in commits)}."
