"""Medians and means with 95% intervals."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.records.record import Metric

# With five samples even the smallest and the largest enclose the median only 93.75% of the time.
MIN_SAMPLES = 6
_BLOCKS = 9


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def relative_error(self) -> float:
        return max(self.high - self.value, self.value - self.low) / self.value

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def into(self, amount: float) -> "Estimate":
        """The amount divided by this estimate: a rate from a time."""
        return Estimate(amount / self.value, amount / self.high, amount / self.low)

    def metric(self, unit: str) -> Metric:
        return Metric(value=self.value, unit=unit, low=self.low, high=self.high)


def median_of(samples: Sequence[float]) -> Estimate:
    """The sign test's interval, for independent samples."""
    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"a 95% interval needs {MIN_SAMPLES} samples, got {len(samples)}")
    ordered = sorted(samples)
    outside = _samples_outside(len(ordered))
    return Estimate(statistics.median(ordered), ordered[outside], ordered[-1 - outside])


def median_metric(samples: Sequence[float], unit: str) -> Metric:
    """For positive samples, however few. Below six the interval assumes that they are log-normal; one has none."""
    if len(samples) >= MIN_SAMPLES:
        return median_of_series(samples).metric(unit)
    if len(samples) == 1:
        return Metric(value=samples[0], unit=unit)
    logs = [math.log(sample) for sample in samples]
    centre, reach = statistics.fmean(logs), student_t(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    low, high = min(*samples, math.exp(centre - reach)), max(*samples, math.exp(centre + reach))
    return Estimate(statistics.median(samples), low, high).metric(unit)


def median_of_groups(groups: Sequence[Sequence[float]]) -> Estimate:
    """For samples that share a bias within each group. The interval also spans that of the groups' medians."""
    plain = median_of([sample for group in groups for sample in group])
    if len(groups) < MIN_SAMPLES:
        return plain
    between = median_of([statistics.median(group) for group in groups])
    return Estimate(plain.value, min(plain.low, between.low), max(plain.high, between.high))


def median_of_series(samples: Sequence[float]) -> Estimate:
    """For samples in time order, where neighbours share the host's state."""
    return median_of_groups(_blocks(samples))


def mean_of_series(samples: Sequence[float]) -> Estimate:
    """For samples whose neighbours are alike. The interval comes from the means of consecutive blocks."""
    means, mean = [statistics.fmean(block) for block in _blocks(samples)], statistics.fmean(samples)
    reach = student_t(len(means) - 1) * statistics.stdev(means) / math.sqrt(len(means))
    return Estimate(mean, mean - reach, mean + reach)


def student_t(degrees_of_freedom: Any) -> Any:
    """The two-sided 95% point, of a number or of an array."""
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 0.975)


def _blocks(samples: Sequence[float]) -> list[Sequence[float]]:
    count, blocks = len(samples), min(_BLOCKS, len(samples))
    return [samples[count * block // blocks : count * (block + 1) // blocks] for block in range(blocks)]


@functools.cache
def _samples_outside(count: int) -> int:
    """The largest k with P(Binomial(count, 1/2) <= k) <= 2.5%."""
    from scipy.special import bdtrik

    return int(bdtrik(0.025, count, 0.5))
