"""Many runs' results.csv as one trend for each figure, cut into levels at its steps."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from infersweep.compare import steps
from infersweep.compare.figures import FALSE_ALARMS, Cases, Figure, are_comparable, with_lone_entries_matched
from infersweep.compare.steps import Scatter, Values


@dataclass
class Trend:
    runs: list[int] = field(default_factory=list)
    """The places, among the folders, of those that have the figure."""
    figures: list[Figure] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    """Where each level but the first begins, among `figures`."""
    scatter: Scatter = field(default_factory=Scatter)

    @property
    def latest(self) -> Figure:
        return self.figures[-1]

    @cached_property
    def values(self) -> Values:
        return np.array([figure.log_value for figure in self.figures])

    @property
    def levels(self) -> list[list[Figure]]:
        return [self.figures[start:end] for start, end in itertools.pairwise([0, *self.starts, len(self.figures)])]

    @property
    def repeats(self) -> int:
        """The runs that show an earlier run's stored measurement."""
        dated = [(figure.measured_at, figure.value) for figure in self.figures if figure.measured_at]
        return len(dated) - len(set(dated)) if self.latest.is_noisy else 0

    def setup_changes(self) -> dict[int, str]:
        """For each of `figures` whose hardware, machine label or versions are not those of the one before it."""
        pairs = enumerate(itertools.pairwise(self.figures), 1)
        return {place: "; ".join(words) for place, pair in pairs if (words := list(_differences(*pair)))}


def trends_of(runs: Sequence[Cases]) -> list[Trend]:
    """A figure starts another trend where it is no longer comparable, as when it was emulated and is now measured."""
    trends: list[Trend] = []
    # Each trend so far, with its case as it first was.
    candidates: defaultdict[object, list[tuple[Trend, dict[str, Figure]]]] = defaultdict(list)
    for run, cases in enumerate(with_lone_entries_matched(runs)):
        for key, figures in cases.items():
            for figure in figures.values():
                if figure.status == "ok" and (judged := figure.judged):
                    own = candidates[key, figure.metric, figure.kind]
                    trend = next((trend for trend, first in own if are_comparable(judged, first, figures)), None)
                    if not trend:
                        trends.append(trend := Trend())
                        own.append((trend, figures))
                    trend.runs.append(run)
                    trend.figures.append(figure)
    _find_levels(trends)
    return trends


def _find_levels(trends: Sequence[Trend]) -> None:
    families: defaultdict[object, list[Trend]] = defaultdict(list)
    for trend in trends:
        if trend.latest.is_noisy:
            families[trend.latest.family].append(trend)
        else:
            trend.starts = _exact_starts(trend.values)
    chance = FALSE_ALARMS / max(1, sum(map(len, families.values())))
    for family in families.values():
        likely = [steps.likely_starts(trend.values) for trend in family]
        shared = Scatter.pooled(
            [steps.scatter_of(trend.values, own) for trend, own in zip(family, likely, strict=True)]
        )
        for trend, own in zip(family, likely, strict=True):
            trend.starts = steps.sure_starts(trend.values, own, shared, _least_deviation(trend), chance)
        scatters = [steps.scatter_of(trend.values, trend.starts) for trend in family]
        for trend, scatter in zip(family, scatters, strict=True):
            trend.scatter = scatter.helped_by(Scatter.pooled(scatters))


def _exact_starts(values: Values) -> list[int]:
    """A computed figure has no noise, so even its latest run shows a step. A value that one run had is a spike."""
    is_spike = np.r_[False, (values[:-2] == values[2:]) & (values[1:-1] != values[2:]), False][: len(values)]
    kept = np.flatnonzero(~is_spike)
    return [int(now) for before, now in itertools.pairwise(kept) if values[before] != values[now]]


def _least_deviation(trend: Trend) -> float:
    """What the runs' own intervals show. It stands in where the runs repeat one value."""
    is_repeating = np.median(np.abs(np.diff(trend.values))) == 0 if len(trend.values) > 1 else False
    return statistics.median(figure.interval_deviation for figure in trend.figures) if is_repeating else 0.0


def _differences(old: Figure, new: Figure) -> Iterator[str]:
    if old.hardware != new.hardware:
        yield f"hardware {old.hardware} to {new.hardware}"
    if old.machine != new.machine:
        yield f"machine {old.machine} to {new.machine}"
    if old.versions != new.versions:
        before, after = (
            dict(each.rpartition(" ")[::2] for each in figure.versions.split(", ")) for figure in (old, new)
        )
        changed = (name for name in before | after if before.get(name) != after.get(name))
        yield from (f"{name} {before.get(name) or 'none'} to {after.get(name) or 'none'}".strip() for name in changed)
