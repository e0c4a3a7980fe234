"""The leaderboard's sentences for the report."""

from collections.abc import Iterator

import pandas as pd

from infersweep.outputs.wording import counted
from infersweep.records.results import Results
from infersweep.studies.leaderboard import board, causes, table
from infersweep.studies.leaderboard.frame import GROUP, group_name
from infersweep.studies.leaderboard.spec import SourceRow

_SHOWN = 4
_COLUMNS = [*GROUP, "rank", "model", "experiment", "decode_tokens_per_s", "score", "pareto", "note", "flag", "source"]


def findings(results: Results[SourceRow]) -> list[str]:
    ranked = table.read(results, _COLUMNS)
    groups = sorted(ranked.groupby(GROUP), key=lambda item: -len(item[1]))
    lines = [_leader(own) for _, own in groups[:_SHOWN]]
    if len(groups) > _SHOWN:
        lines.append(f"In all, {len(ranked):,} runs in {len(groups):,} groups of machine and workload.")
    return [*lines, *_scores(ranked), *_failures(results), *_sources(results)]


def largest_group(results: Results[SourceRow]) -> str | None:
    """The one that the first finding is about."""
    sizes = table.read(results, GROUP).groupby(GROUP).size()
    return group_name(*sizes.idxmax()) if len(sizes) else None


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
    first, rivals = group.iloc[0], group[group["rank"].notna()]
    setting = f"{first['machine']}, {first['workload']}"
    if rivals.empty:
        return f"{setting}: every timing is emulated, so none is ranked."
    namesakes = rivals[(rivals["model"] == first["model"]) & (rivals["experiment"] == first["experiment"])]
    run = f"{first['model']} ({first['source'] if namesakes['source'].nunique() > 1 else first['experiment']})"
    score = "" if pd.isna(first["score"]) else f", with a score of {first['score']:.1f}"
    speed = "" if pd.isna(first["decode_tokens_per_s"]) else f", at {first['decode_tokens_per_s']:,.1f} tokens/s"
    if len(rivals) == 1:
        return f"{setting}: {run} is the only run that can be ranked{speed}{score}. {first['flag']}".strip()
    front = f"The Pareto front has {group['pareto'].eq(True).sum():,} of {len(group):,} runs."
    return f"{setting}: {run} leads{speed}{score}. {front} {first['flag']}".strip()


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
