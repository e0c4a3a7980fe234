import itertools
import random

import pytest

from infersweep.measuring.sampling import Budget, sample_pairs
from infersweep.measuring.stats import median_of, median_of_series


@pytest.mark.parametrize(("count", "ranks"), [(6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_has_the_ranks_of_the_published_sign_test_tables(count, ranks):
    estimate = median_of(random.Random(0).sample(range(1, count + 1), count))
    assert (estimate.low, estimate.high) == ranks


def test_five_samples_have_no_95_percent_interval():
    with pytest.raises(ValueError, match="needs 6 samples"):
        median_of([1, 2, 3, 4, 5])


def test_the_interval_of_a_drifting_series_still_holds_the_median():
    rng = random.Random(1)

    def series():
        return list(itertools.accumulate((rng.gauss(0, 1) for _ in range(400)), lambda last, new: 0.9 * last + new))

    runs = [series() for _ in range(300)]
    plain, blocked = (
        sum(each.low <= 0 <= each.high for each in map(method, runs)) for method in (median_of, median_of_series)
    )
    assert plain < 0.7 * 300
    assert blocked > 0.9 * 300


class SimulatedHost:
    """A host whose speed changes by up to five times from one moment to the next."""

    def __init__(self, noise):
        self.now, self.order, self._noise, self._rng, self._slowdown = 0.0, [], noise, random.Random(2), 1

    def arm(self, name, seconds):
        def take():
            if self._rng.random() < 0.05:
                self._slowdown = self._rng.uniform(1, 5)
            took = seconds * self._slowdown * self._rng.lognormvariate(0, self._noise)
            self.now += took
            self.order.append(name)
            return took

        return take


def test_pairing_recovers_a_planted_speedup_on_a_drifting_host():
    host = SimulatedHost(noise=0.02)
    pairs = sample_pairs(host.arm("c", 0.001), host.arm("b", 0.002), Budget(0.01, 60), clock=lambda: host.now)
    assert pairs.stopped_by == "precision"
    assert pairs.speedup.value == pytest.approx(2, rel=0.025)
    assert pairs.speedup.high / pairs.speedup.low < 1.021


def test_the_budget_ends_noisy_sampling_whose_order_is_random_and_balanced():
    host = SimulatedHost(noise=0.5)
    pairs = sample_pairs(host.arm("c", 0.001), host.arm("b", 0.001), Budget(0.001, 1), clock=lambda: host.now)
    assert pairs.stopped_by == "budget"
    assert 1 <= host.now < 1.1
    assert {"".join(host.order[start : start + 4]) for start in range(0, len(host.order), 4)} == {"cbbc", "bccb"}


def test_a_slow_case_still_gets_enough_pairs_for_an_interval():
    host = SimulatedHost(noise=0)
    pairs = sample_pairs(host.arm("c", 100), host.arm("b", 100), Budget(0.01, 1), clock=lambda: host.now)
    assert (len(pairs.candidate_s), pairs.stopped_by) == (6, "budget")


def test_the_interval_allows_for_copies_that_differ_in_speed():
    rng, covered = random.Random(3), 0

    def arm():
        copies = itertools.cycle([rng.gauss(1, 0.02) for _ in range(12)])
        return lambda: next(copies) * rng.gauss(1, 0.005)

    for _ in range(100):
        ticks = itertools.count()
        speedup = sample_pairs(arm(), arm(), Budget(1e-6, 200), rotation=12, clock=ticks.__next__).speedup
        covered += speedup.low <= 1 <= speedup.high
    assert covered >= 90
