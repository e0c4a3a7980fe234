"""Matches two runs' results.csv case by case, and judges each figure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.compare.changes import Pair, judge
from infersweep.compare.comparison import VERDICTS, Comparison, Difference
from infersweep.compare.config import Compare
from infersweep.compare.figures import Figure, are_comparable, read_cases, with_lone_entries_matched
from infersweep.errors import InputError
from infersweep.outputs.files import slug
from infersweep.outputs.wording import counted
from infersweep.studies.registry import STUDIES
from infersweep.studies.study import ChangedPart

if TYPE_CHECKING:
    from infersweep.compare.drift import Drift

_NEW_STATUS = {"ok": "newly working", "failed": "newly failing", "skipped": "newly skipped"}


def compare(settings: Compare, new_results: Path, new_folder: Path) -> Comparison:
    """The new run's results.csv may be a draft that is not yet in its folder."""
    old, new = with_lone_entries_matched([read_cases(settings.baseline / "results.csv"), read_cases(new_results)])
    rows: list[Difference] = []
    pairs: list[Pair] = []
    has_overlap = False
    for key in {**new, **old}:
        before, after = (next(iter(cases[key].values())) if key in cases else None for cases in (old, new))
        if not any(map(_tells_something, [*old.get(key, {}).values(), *new.get(key, {}).values()])):
            continue
        has_overlap |= bool(before and after)
        own_pairs = list(_pairs(old.get(key, {}), new.get(key, {})))
        if (verdict := _by_status(before, after, bool(own_pairs))) and (own := after or before):
            rows.append(Difference(verdict=verdict, study=own.study, name=own.name, case=own.case, reason=own.reason))
        else:
            pairs += own_pairs
    learnt, warnings = _learnt_drift(settings, new_folder, pairs)
    for pair, change in zip(pairs, judge(pairs, settings.threshold, settings.drift, learnt), strict=True):
        rows.append(
            Difference(
                **asdict(change),
                **pair.new.model_dump(include={"study", "name", "case", "metric", "unit"}),
                better=pair.judged.better,
                old=pair.old.value,
                old_low=pair.old.low,
                old_high=pair.old.high,
                new=pair.new.value,
                new_low=pair.new.low,
                new_high=pair.new.high,
            )
        )
    entries = {(pair.new.study, pair.old.name, pair.new.name) for pair in pairs}
    for study, old_name, new_name in sorted(each for each in entries if STUDIES[each[0]].has_one_case_per_entry):
        folders = settings.baseline / study / slug(old_name), new_folder / study / slug(new_name)
        try:
            parts = STUDIES[study].changed_parts(*folders)
        except InputError as error:
            warnings.append(f"{new_name} cannot be compared op by op. {error}")
            # Totals that fell may only show that a part is missing.
            rows = [
                replace(row, verdict="not comparable", reason=str(error))
                if (row.study, row.name, row.verdict) == (study, new_name, "improvement")
                else row
                for row in rows
            ]
            continue
        rows += (row for part in parts if (row := _of_part(study, new_name, part, settings.threshold)))
    rows.sort(key=lambda row: VERDICTS.index(row.verdict))
    return Comparison(settings, rows, [*warnings, *_warnings(pairs, rows)], has_overlap, len(learnt))


def _learnt_drift(
    settings: Compare, new_folder: Path, pairs: Sequence[Pair]
) -> tuple[dict[object, "Drift"], list[str]]:
    """And a warning if the history is too short. A `drift` that the user gave holds for the timings."""
    if not settings.history:
        return {}, []
    from infersweep.compare.drift import FEWEST_RUNS, learn_drift  # It needs SciPy, which is slow to import.

    found = learn_drift(settings.history_without(new_folder))
    wanted = {
        pair.new.identity for pair in pairs if pair.new.is_noisy and not (pair.is_timing and settings.drift is not None)
    }
    warnings = []
    if lacking := len(wanted - found.keys()):
        warnings.append(
            f"the history has fewer than {FEWEST_RUNS} measurements of {counted(lacking, 'figure')}, so the usual "
            "allowance for drift holds there."
        )
    return {identity: drift for identity, drift in found.items() if identity in wanted}, warnings


def _of_part(study: str, name: str, part: ChangedPart, threshold: float) -> Difference | None:
    change = part.new / part.old - 1 if part.old else math.inf
    if abs(change) <= threshold:
        return None
    return Difference(
        verdict="improvement" if change < 0 else "made up for" if part.is_made_up_for else "regression",
        study=study,
        name=name,
        case=part.title,
        metric=part.metric,
        old=part.old,
        new=part.new,
        unit=part.unit,
        change=change if part.old else math.nan,
        better="lower",
        reason=part.words.removeprefix(f"{part.title}: "),
    )


def _tells_something(figure: Figure) -> bool:
    """A case whose figures only describe, such as a search's point or a file's counts, is left out."""
    return figure.status != "ok" or bool(figure.judged)


def _by_status(old: Figure | None, new: Figure | None, has_pairs: bool) -> str | None:
    if not new:
        return "removed"
    if not old:
        return "newly failing" if new.status == "failed" else "added"
    if (old.status, new.status) == ("ok", "skipped") and new.study in STUDIES:
        return _NEW_STATUS["failed" if STUDIES[new.study].skips_what_failed_elsewhere else "skipped"]
    if old.status != new.status:
        return _NEW_STATUS[new.status]
    return "not comparable" if old.kind != new.kind or (new.status == "ok" and not has_pairs) else None


def _pairs(old: dict[str, Figure], new: dict[str, Figure]) -> Iterator[Pair]:
    for metric, figure in new.items():
        if metric in old and (judged := figure.judged) and are_comparable(judged, old, new):
            yield Pair(old[metric], figure, judged)


def _warnings(pairs: Sequence[Pair], rows: Sequence[Difference]) -> Iterator[str]:
    for old_name, new_name in dict.fromkeys((pair.old.name, pair.new.name) for pair in pairs):
        if old_name != new_name:
            yield f"{new_name} is compared with {old_name}, since each is its run's only one."
    added, removed = ({row.name for row in rows if row.verdict == verdict} for verdict in ("added", "removed"))
    for name in sorted(added & removed):
        yield f"{name} has other cases than before, and those are not compared."
    timed = [pair for pair in pairs if pair.is_timing]
    for column, verb in (("hardware", "differs"), ("machine", "label differs"), ("versions", "differ")):
        found = dict.fromkeys((getattr(pair.old, column), getattr(pair.new, column)) for pair in timed)
        yield from (f"the {column} {verb}: {old} before, and {new} now." for old, new in found if old != new)
    if reused := sum(pair.old == pair.new and pair.new.kind != "imported" for pair in timed):
        yield f"both runs show the same measurement for {counted(reused, 'timing')}. Use --again, or a new output_dir."
    if blind := sum(math.isinf(pair.own_deviation()) for pair in timed):
        yield f"no change can be called in {counted(blind, 'timing')} without an interval. Take more samples."
