"""The lasting steps in one figure's history. Values are logarithms, so that a difference is a ratio."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import ruptures
from numpy.typing import NDArray
from scipy import ndimage, stats

Values = NDArray[np.float64]

_SHORTEST_LEVEL, _SHORTEST_LATEST_LEVEL = 3, 2
"""In runs. Anything shorter is a spike."""
_SHORTEST_LEVEL_WITH_A_MEDIAN = 6
_LEAST_DEVIATION = 1e-4
_MEDIAN_INEFFICIENCY = math.sqrt(math.pi / 2)
_FARTHEST_DEVIATIONS = 4
_MOST_BORROWED_FREEDOM = 10


@dataclass(frozen=True)
class Scatter:
    """A standard deviation between runs, and the degrees of freedom behind it."""

    deviation: float = 0.0
    freedom: int = 0

    @classmethod
    def pooled(cls, parts: Sequence["Scatter"]) -> "Scatter":
        freedom = sum(part.freedom for part in parts)
        return cls(math.sqrt(sum(part.freedom * part.deviation**2 for part in parts) / max(1, freedom)), freedom)

    def helped_by(self, family: "Scatter") -> "Scatter":
        """Ten runs tell little about one figure's scatter, and figures of one kind scatter alike.

        Calmer relatives do not lower it, since one kernel may be more sensitive to the host than the others.
        """
        borrowed = min(_MOST_BORROWED_FREEDOM, max(0, family.freedom - self.freedom))
        pooled = Scatter.pooled([self, Scatter(family.deviation, borrowed)])
        return Scatter(max(self.deviation, pooled.deviation), pooled.freedom)

    def reach(self, chance: float) -> float:
        """How far a value lies from its mean with that chance, to either side."""
        return self.deviation * float(stats.t.isf(chance / 2, max(1, self.freedom)))

    def of_a_step(self, runs_before: int, runs_after: int) -> "Scatter":
        """Of the difference between two medians."""
        scale = _MEDIAN_INEFFICIENCY * math.sqrt(1 / runs_before + 1 / runs_after)
        return Scatter(self.deviation * scale, self.freedom)


def levels_of(values: Values, starts: Sequence[int]) -> list[Values]:
    return np.split(values, list(starts))


def scatter_of(values: Values, starts: Sequence[int]) -> Scatter:
    """Around the levels that begin at `starts`. A spike counts, but only as far as a large ordinary deviation."""
    farthest = _FARTHEST_DEVIATIONS * _rough_deviation(values)
    clipped = [np.clip(level - np.median(level), -farthest, farthest) for level in levels_of(values, starts)]
    freedom = len(values) - len(clipped)
    squares = sum(float(np.sum((level - level.mean()) ** 2)) for level in clipped)
    return Scatter(math.sqrt(squares / max(1, freedom)), freedom)


def likely_starts(values: Values) -> list[int]:
    """Where a level may begin, by ruptures' penalised search. It errs on the side of too many."""
    if len(values) < 2 * _SHORTEST_LATEST_LEVEL or values.min() == values.max():
        return []
    without_spikes = ndimage.median_filter(values, size=3, mode="nearest")
    signal = (without_spikes - np.median(values)) / _rough_deviation(values)
    search = ruptures.KernelCPD(kernel="linear", min_size=_SHORTEST_LATEST_LEVEL).fit(signal)
    return [int(start) for start in search.predict(pen=3 * math.log(len(values)))[:-1]]


def sure_starts(values: Values, starts: Sequence[int], family: Scatter, least: float, chance: float) -> list[int]:
    """Drops the weakest of `starts` until noise explains none of the rest with more than that chance.

    `least` is a deviation that the scatter cannot be under.
    """
    starts = _placed_exactly(values, starts)
    while starts:
        found = scatter_of(values, starts).helped_by(family)
        scatter = Scatter(max(found.deviation, least, _LEAST_DEVIATION), found.freedom)
        levels = levels_of(values, starts)
        strengths = [
            _gap(before, after) / scatter.of_a_step(len(before), len(after)).reach(chance / len(values))
            for before, after in itertools.pairwise(levels)
        ]
        doubtful = [place for place, strength in enumerate(strengths) if strength <= 1]
        for place, level in enumerate(levels[1:-1]):
            doubtful += [place, place + 1] if len(level) < _SHORTEST_LEVEL else []
        if not doubtful:
            break
        del starts[min(doubtful, key=strengths.__getitem__)]
        starts = _placed_exactly(values, starts)
    return starts


def _rough_deviation(values: Values) -> float:
    """From the changes between neighbouring runs, of which a step or a spike spoils only one or two."""
    if len(values) < 2:
        return _LEAST_DEVIATION
    return max(_LEAST_DEVIATION, float(np.median(np.abs(np.diff(values))) / stats.norm.ppf(0.75)) / math.sqrt(2))


def _gap(before: Values, after: Values) -> float:
    """Between their medians. A few spikes can be most of a short level, so there the nearest run counts."""
    ours, theirs = (
        each if len(each) < _SHORTEST_LEVEL_WITH_A_MEDIAN else [np.median(each)] for each in (before, after)
    )
    gaps = np.subtract.outer(ours, theirs)
    return 0.0 if gaps.min() < 0 < gaps.max() else float(np.abs(gaps).min())


def _placed_exactly(values: Values, starts: Sequence[int]) -> list[int]:
    """The search saw smoothed values, and perhaps neighbours that have been dropped since."""
    ends = [0, *starts, len(values)]
    for place in range(1, len(ends) - 1):
        first, start, end = ends[place - 1 : place + 2]
        before, after = np.median(values[first:start]), np.median(values[start:end])
        # A spike is far from both levels, and so speaks for neither.
        to_before, to_after = (
            np.minimum(abs(values[first:end] - each), abs(after - before)) for each in (before, after)
        )
        costs = np.cumsum(to_before - to_after)[_SHORTEST_LATEST_LEVEL - 1 : -_SHORTEST_LATEST_LEVEL]
        ends[place] = first + _SHORTEST_LATEST_LEVEL + int(np.flatnonzero(costs == costs.min())[-1])
    return ends[1:-1]
