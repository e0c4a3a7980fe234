"""Two runs' results.csv, case by case: tables/compare.csv and compare.md."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.compare.changes import Pair, judge
from infersweep.compare.config import COMPARISON_FILES, COMPARISON_PLOT, Compare
from infersweep.compare.figures import Cases, Figure, read_cases
from infersweep.errors import InputError
from infersweep.outputs.files import slug, write_atomically
from infersweep.outputs.printable import printable
from infersweep.outputs.tables import write_table
from infersweep.outputs.wording import counted, figure_in_words
from infersweep.studies.decisions import SLOWER, Decision
from infersweep.studies.registry import STUDIES
from infersweep.studies.study import ChangedPart

if TYPE_CHECKING:
    from infersweep.compare.drift import Drift

# fmt: off
VERDICTS = (
    "regression", "newly failing", "improvement", "newly working", "unclear", "made up for", "newly skipped",
    "not comparable", "added", "removed", "unchanged",
)
# fmt: on
_NEW_STATUS = {"ok": "newly working", "failed": "newly failing", "skipped": "newly skipped"}
_FAILING = VERDICTS[:2]
_NOUNS = ("regression", "improvement")
_SHOWN_IN_MARKDOWN = 100
_SHOWN_PROBLEMS = 10


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A row of tables/compare.csv: one figure of a case, or the whole case where its status changed."""

    verdict: str
    study: str
    name: str
    case: str
    metric: str = ""
    old: float = math.nan
    new: float = math.nan
    unit: str = ""
    change: float = math.nan
    noise: float = math.nan
    better: str = ""
    old_low: float | None = None
    old_high: float | None = None
    new_low: float | None = None
    new_high: float | None = None
    reason: str = ""

    @property
    def worsening(self) -> float:
        """The change, with a positive sign where it is for the worse."""
        return self.change if self.better == "lower" else -self.change

    def in_words(self) -> str:
        if not self.metric or self.reason:
            return self.reason
        figures = f"{self.metric} {figure_in_words(self.old)} to {figure_in_words(self.new)} {self.unit}"
        return f"{figures} ({self.change:+.1%}, where noise could explain {self.noise:.1%})"


@dataclass(frozen=True)
class Comparison:
    settings: Compare
    rows: list[Difference]
    warnings: list[str]
    has_overlap: bool
    learnt: int
    """How many of the figures were judged by their own drift."""

    @property
    def got_worse(self) -> bool:
        return any(row.verdict in _FAILING for row in self.rows)

    def findings(self) -> list[str]:
        lines = [self._gist()]
        if worse := [row for row in self.rows if row.verdict == "unclear" and row.worsening > 0]:
            most = max(worse, key=lambda row: row.worsening)
            lines.append(
                f"Worse, but within the noise: {len(worse):,}. Most: {most.name}: {most.case}: {most.in_words()}."
            )
        if self.learnt:
            lines.append(f"The drift of {counted(self.learnt, 'figure')} was learnt from earlier runs.")
        return lines

    def decision(self) -> Decision:
        picture = COMPARISON_PLOT.removeprefix("plots/").removesuffix(".png")
        return Decision(question=SLOWER, finding=self._gist(), pictures=[picture], is_alarm=self.got_worse)

    def _gist(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(
            counted(counts[verdict], verdict) if verdict in _NOUNS else f"{counts[verdict]:,} {verdict}"
            for verdict in VERDICTS
            if counts[verdict]
        )
        opening = f"Against {self.settings.baseline}"
        if not self.got_worse:
            return f"{opening}, nothing {'clearly got worse' if self.has_overlap else 'could be compared'}: {tally}."
        failing = (row for row in self.rows if row.verdict in _FAILING)
        worst = max(failing, key=lambda row: math.inf if math.isnan(row.change) else row.worsening)
        what = worst.in_words().rstrip(".") if worst.verdict == "regression" else "it now fails"
        return f"{opening}, it got worse, most in {worst.name}: {worst.case}: {what}. In all: {tally}."

    def lines(self) -> list[str]:
        return [*self.findings(), *(f"Warning: {each}" for each in self.warnings)]

    def problems(self) -> list[str]:
        failing = [row for row in self.rows if row.verdict in _FAILING]
        lines = [f"{row.verdict}: {row.name}: {row.case}: {row.in_words()}" for row in failing[:_SHOWN_PROBLEMS]]
        more = len(failing) - len(lines)
        if not self.has_overlap:
            lines.append("The two runs have no case in common. Cases match by study, entry name and case.")
        return [*lines, f"... and {more:,} more, in tables/compare.csv"] if more else lines

    def write(self, folder: Path) -> None:
        table, page = (folder / name for name in COMPARISON_FILES)
        write_table(table, [each.name for each in fields(Difference)], map(vars, self.rows))
        write_atomically(page, printable("\n".join(self._markdown())))

    def _markdown(self) -> Iterator[str]:
        yield from ("# Comparison", "", *(f"{_escaped(line)}\n" for line in self.lines()))
        yield f"A change is called if it passes both {self.settings.threshold:.1%} and its own noise.\n"
        for verdict in VERDICTS[:-1]:
            if own := [row for row in self.rows if row.verdict == verdict]:
                yield from (
                    f"## {verdict.capitalize()}: {len(own):,}",
                    "",
                    "| Study | Entry | Case | What |",
                    "|---|---|---|---|",
                )
                for row in own[:_SHOWN_IN_MARKDOWN]:
                    yield f"| {' | '.join(map(_escaped, (row.study, row.name, row.case, row.in_words())))} |"
                yield "\nThe rest are in tables/compare.csv.\n" if len(own) > _SHOWN_IN_MARKDOWN else ""


def compare(settings: Compare, new_results: Path, new_folder: Path) -> Comparison:
    """The new run's results.csv may be a draft that is not yet in its folder."""
    old, new = read_cases(settings.baseline / "results.csv"), read_cases(new_results)
    old, warnings = _with_lone_entries_paired(old, new)
    rows: list[Difference] = []
    pairs: list[Pair] = []
    for key in {**new, **old}:
        before, after = (next(iter(cases[key].values())) if key in cases else None for cases in (old, new))
        if (verdict := _by_status(before, after)) and (own := after or before):
            rows.append(Difference(verdict=verdict, study=own.study, name=own.name, case=own.case, reason=own.reason))
        else:
            pairs += _pairs(old[key], new[key])
    learnt = _learnt_drift(settings, new_folder, pairs, warnings)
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
    return Comparison(settings, rows, [*warnings, *_warnings(pairs, rows)], bool(old.keys() & new.keys()), len(learnt))


def _learnt_drift(
    settings: Compare, new_folder: Path, pairs: Sequence[Pair], warnings: list[str]
) -> dict[object, "Drift"]:
    """Adds a warning where the history is too short. A `drift` that the user gave holds for the timings."""
    if not settings.history:
        return {}
    from infersweep.compare.drift import FEWEST_RUNS, learn_drift  # It needs SciPy, which is slow to import.

    found = learn_drift(settings.history_without(new_folder))
    wanted = {
        pair.new.identity for pair in pairs if pair.new.is_noisy and not (pair.is_timing and settings.drift is not None)
    }
    if lacking := len(wanted - found.keys()):
        warnings.append(
            f"the history has fewer than {FEWEST_RUNS} measurements of {counted(lacking, 'figure')}, so the usual "
            "allowance for drift holds there."
        )
    return {identity: drift for identity, drift in found.items() if identity in wanted}


def _with_lone_entries_paired(old: Cases, new: Cases) -> tuple[Cases, list[str]]:
    """A dump is named after its file, which is often named after its date."""
    warnings = []
    for study in (name for name, each in STUDIES.items() if each.has_one_case_per_entry):
        before, after = ([key for key in cases if key[0] == study] for cases in (old, new))
        if len(before) == len(after) == 1 and before != after:
            old = {after[0] if key == before[0] else key: figures for key, figures in old.items()}
            warnings.append(f"{after[0][1]} is compared with {before[0][1]}, since each is its run's only one.")
    return old, warnings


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


def _by_status(old: Figure | None, new: Figure | None) -> str | None:
    if not new:
        return "removed"
    if not old:
        return "newly failing" if new.status == "failed" else "added"
    if old.status != new.status:
        return _NEW_STATUS[new.status]
    return "not comparable" if old.kind != new.kind else None


def _pairs(old: dict[str, Figure], new: dict[str, Figure]) -> Iterator[Pair]:
    for metric, figure in new.items():
        if metric in old and (judged := figure.judged):
            basis = {side[judged.needs_same].value for side in (old, new) if judged.needs_same in side}
            if len(basis) < 2:
                yield Pair(old[metric], figure, judged)


def _warnings(pairs: Sequence[Pair], rows: Sequence[Difference]) -> Iterator[str]:
    added, removed = ({row.name for row in rows if row.verdict == verdict} for verdict in ("added", "removed"))
    for name in sorted(added & removed):
        yield f"{name} has other cases than before, and those are not compared. A grid that you list stays the same."
    timed = [pair for pair in pairs if pair.is_timing]
    for column, verb in (("hardware", "differs"), ("machine", "label differs"), ("versions", "differ")):
        found = dict.fromkeys((getattr(pair.old, column), getattr(pair.new, column)) for pair in timed)
        yield from (f"the {column} {verb}: {old} before, and {new} now." for old, new in found if old != new)
    if reused := sum(pair.old == pair.new and pair.new.kind != "imported" for pair in timed):
        yield f"both runs show the same measurement for {counted(reused, 'timing')}. Use --again, or a new output_dir."
    if blind := sum(math.isinf(pair.own_deviation()) for pair in timed):
        yield f"no change can be called in {counted(blind, 'timing')} without an interval. Take more samples."


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|\b_|_\b)", r"\\\1", " ".join(text.split()))
