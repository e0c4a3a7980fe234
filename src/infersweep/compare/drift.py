"""What earlier runs show of each figure's drift, for `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from infersweep.compare.figures import Figure, read_runs
from infersweep.compare.steps import Scatter
from infersweep.compare.trends import Trend, trends_of

FEWEST_RUNS = 5
_USUAL_BASELINE_CHANCE = 0.01
_LEAST_CPU_DEVIATION = 0.04
"""Ten quiet nights say little about a shared host's next neighbour. A paired speed-up does not feel it."""


@dataclass(frozen=True)
class Drift:
    scatter: Scatter
    level: float
    """The median logarithm of the figure, since its last step."""
    runs_at_level: int

    def noise(self, baseline: Figure, direction: float, chance: float) -> float:
        """How far from the baseline, as a logarithm, an unchanged run may land in that direction.

        The baseline is one noisy run. Where it is of the latest level, that level is the better starting point.
        """
        offset = self.level - baseline.log_value
        if self.runs_at_level < FEWEST_RUNS or abs(offset) > self.scatter.reach(_USUAL_BASELINE_CHANCE):
            return self.scatter.reach(chance) * float(np.sqrt(2))
        reach = self.scatter.reach(chance) * float(np.sqrt(1 + np.pi / 2 / self.runs_at_level))
        return max(0.0, reach + (offset if direction > 0 else -offset))


def learn_drift(folders: Sequence[Path]) -> dict[object, Drift]:
    """By each figure's `identity`, where enough runs measured it."""
    runs, _ = read_runs({str(folder): folder for folder in folders})
    trends = (trend for trend in trends_of([*runs.values()]) if trend.latest.is_noisy and _has_enough_runs(trend))
    return {trend.latest.identity: _drift_of(trend) for trend in trends}


def _has_enough_runs(trend: Trend) -> bool:
    """Repeats of one stored measurement would make the figure look steadier than it is."""
    measured = len(trend.figures) - trend.repeats
    return measured >= FEWEST_RUNS and trend.repeats <= len(trend.figures) / 4


def _drift_of(trend: Trend) -> Drift:
    latest = trend.values[trend.starts[-1] if trend.starts else 0 :]
    least = _LEAST_CPU_DEVIATION if trend.latest.noise_kind == "cpu_timing" else 0
    scatter = Scatter(max(least, trend.scatter.deviation), trend.scatter.freedom)
    return Drift(scatter, float(np.median(latest)), len(latest))
