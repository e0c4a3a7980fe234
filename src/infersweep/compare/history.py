"""`infersweep history`: the lasting steps in many runs, as tables/history.csv and as sentences."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from infersweep.compare.config import HISTORY_TABLE, History
from infersweep.compare.figures import FALSE_ALARMS, Cases, Figure, read_cases, read_runs
from infersweep.compare.folders import earlier_folders, results_folder
from infersweep.compare.trends import Trend, trends_of
from infersweep.errors import InputError
from infersweep.outputs.tables import write_table
from infersweep.outputs.wording import counted, figure_in_words

_SHOWN = 8
_RUNS_FOR_A_STEP = 4


@dataclass(frozen=True, kw_only=True)
class Step:
    """A row of tables/history.csv."""

    study: str
    name: str
    case: str
    metric: str
    first_run: str
    before: float
    after: float
    change: float
    verdict: str
    unit: str
    change_low: float
    change_high: float
    runs_before: int
    runs_after: int
    is_new: bool
    """Whether it began lately, and has not been made up for since."""
    setup_change: str

    def in_words(self) -> str:
        before, after = figure_in_words(self.before), figure_in_words(self.after)
        spread = f", {self.change_low:+.1%} to {self.change_high:+.1%}" if self.change_low < self.change_high else ""
        change = f" ({self.change:+.1%}{spread})" if self.before else ""
        setup = f" That run also changed {self.setup_change}." if self.setup_change else ""
        return (
            f"{self.name}: {self.case}: {self.metric} went from {before} to {after} {self.unit}{change} "
            f"in {self.first_run}.{setup}"
        )


@dataclass(frozen=True)
class Timeline:
    settings: History
    runs: list[str]
    """The folders, as they were given."""
    trends: list[tuple[Trend, list[Step]]]
    warnings: list[str]

    @property
    def steps(self) -> list[Step]:
        """New regressions first, then the latest."""
        found = [step for _, own in self.trends for step in own]
        order = {run: place for place, run in enumerate(self.runs)}
        return sorted(found, key=lambda step: (step not in self.new_regressions, -order[step.first_run]))

    @property
    def new_regressions(self) -> set[Step]:
        return {step for _, own in self.trends for step in own if step.is_new and step.verdict == "regression"}

    def write_table(self, folder: Path) -> None:
        write_table(folder / HISTORY_TABLE, [each.name for each in fields(Step)], map(vars, self.steps))

    def in_words(self) -> Iterator[str]:
        steps, new = self.steps, self.new_regressions
        gist = counted(len(new), "new regression") if new else "No new regression"
        yield f"{gist}. {counted(len(self.runs), 'run')} of {counted(len(self.trends), 'figure')} show " + (
            f"{counted(len(steps), 'lasting step')} of more than {self.settings.threshold:.1%}."
        )
        for step in steps[:_SHOWN]:
            yield f"  {'new ' if step in new else ''}{step.verdict}: {step.in_words()}"
        if len(steps) > _SHOWN:
            yield f"  ... and {len(steps) - _SHOWN:,} more"
        if odd := [trend.latest for trend, _ in self.trends if self._ends_badly(trend)]:
            yield (
                f"The latest run alone is worse in {counted(len(odd), 'figure')}, such as {odd[0].name}: "
                f"{odd[0].case}: {odd[0].metric}. The next run will tell a step from a spike."
            )
        changes = {
            (trend.runs[place], words) for trend, _ in self.trends for place, words in trend.setup_changes().items()
        }
        yield from (f"{self.runs[run]} changed {words}." for run, words in sorted(changes)[-_SHOWN:])
        yield from (f"Warning: {each}" for each in self.warnings)

    def _ends_badly(self, trend: Trend) -> bool:
        if trend.runs[-1] != len(self.runs) - 1 or len(level := trend.levels[-1]) < _RUNS_FOR_A_STEP:
            return False
        change = trend.latest.log_value - _median_log(level[:-1])
        noise = trend.scatter.reach(FALSE_ALARMS / len(self.trends))
        return _is_worse(trend.latest, change) and abs(change) > max(noise, math.log1p(self.settings.threshold))


def follow(settings: History, given: Sequence[str]) -> Timeline:
    try:
        folders, warnings = earlier_folders(given)
        # An earlier night may have crashed, but a verdict without the latest would be stale.
        read_cases(results_folder(Path(next(name for name in reversed(given) if not _is_stray(name)))) / "results.csv")
    except ValueError as error:
        raise InputError(f"{error}.") from None
    except StopIteration:
        raise InputError(f"{given[-1]!r} is not a run's folder.") from None
    runs, damaged = read_runs(folders)
    names, trends = list(runs), trends_of(list(runs.values()))
    if len(runs) > 1 and not any(len(trend.runs) > 1 and trend.runs[-1] == len(runs) - 1 for trend in trends):
        raise InputError(
            f"The latest run, {names[-1]}, has no figure that an earlier one has. Its cases may have failed. They "
            "match by study, entry name, case and kind."
        )
    warnings += [*damaged, *_doubts(runs, trends)]
    return Timeline(settings, names, [(trend, list(_steps(trend, names, settings))) for trend in trends], warnings)


def _is_stray(name: str) -> bool:
    return Path(name).is_file() and Path(name).name != "results.csv"


def _doubts(runs: Mapping[str, Cases], trends: Sequence[Trend]) -> Iterator[str]:
    names = list(runs)
    if len(runs) < _RUNS_FOR_A_STEP:
        yield f"a step in a timing takes {_RUNS_FOR_A_STEP} runs to show. For two, use infersweep compare."
    if ended := [trend for trend in trends if trend.runs[-1] < len(runs) - 1]:
        last = max(ended, key=lambda trend: trend.runs[-1])
        yield (
            f"the latest run lacks {counted(len(ended), 'earlier figure')}, such as {last.latest.name}: "
            f"{last.latest.case}: {last.latest.metric}, last seen in {names[last.runs[-1]]}."
        )
    if repeating := sum(trend.repeats > 0 and trend.latest.kind != "imported" for trend in trends):
        yield (
            f"for {counted(repeating, 'timing')}, several runs show one stored measurement. A folder measures a case "
            "only once, so give each run a new one."
        )
    dates = [(name, date) for name, cases in runs.items() if (date := _date_of(cases))]
    backwards = ((before, after) for before, after in itertools.pairwise(dates) if after[1] < before[1])
    for (before, _), (after, _) in itertools.islice(backwards, 1):
        yield f"{after} was measured before {before}, but is given after it. The order given is the one that counts."


def _date_of(cases: Cases) -> str:
    """Our own dates sort as text. An imported run's may be in any form."""
    figures = (figure for own in cases.values() for figure in own.values() if figure.kind != "imported")
    return max((figure.measured_at for figure in figures), default="")


def _steps(trend: Trend, runs: Sequence[str], settings: History) -> Iterator[Step]:
    latest, setup_changes, now = trend.latest, trend.setup_changes(), _median_log(trend.levels[-1])
    for start, (before, after) in zip(trend.starts, itertools.pairwise(trend.levels), strict=True):
        change = _median_log(after) - _median_log(before)
        if abs(math.expm1(change)) <= settings.threshold:
            continue
        reach = trend.scatter.of_a_step(len(before), len(after)).reach(0.05)
        remaining = math.expm1(now - _median_log(before))
        yield Step(
            **latest.model_dump(include={"study", "name", "case", "metric", "unit"}),
            first_run=runs[trend.runs[start]],
            before=_middle(before).value,
            after=_middle(after).value,
            change=math.expm1(change),
            change_low=math.expm1(change - reach),
            change_high=math.expm1(change + reach),
            verdict="regression" if _is_worse(latest, change) else "improvement",
            runs_before=len(before),
            runs_after=len(after),
            is_new=trend.runs[start] >= len(runs) - settings.recent
            and remaining * change > 0
            and abs(remaining) > settings.threshold,
            setup_change=setup_changes.get(start, ""),
        )


def _middle(figures: Sequence[Figure]) -> Figure:
    return figures[0].model_copy(update={"value": statistics.median(figure.value for figure in figures)})


def _median_log(figures: Sequence[Figure]) -> float:
    return _middle(figures).log_value


def _is_worse(figure: Figure, change: float) -> bool:
    assert figure.judged
    return (change > 0) == (figure.judged.better == "lower")
