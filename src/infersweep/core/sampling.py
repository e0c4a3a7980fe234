"""Paired sampling of a candidate against a baseline."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from infersweep.core.stats import MIN_SAMPLES, Estimate, median_of

# An interval can be tight by luck, so a verdict of "tight" needs this many pairs and this much time.
_MIN_TIGHT_PAIRS = 20
_MIN_TIGHT_S = 0.2
_MAX_PAIRS = 5000


@dataclass(frozen=True)
class Budget:
    precision: float
    max_time_s: float


@dataclass(frozen=True)
class Pairs:
    candidate_s: list[float]
    baseline_s: list[float]
    stopped_by: Literal["precision", "budget"]

    @property
    def speedup(self) -> Estimate:
        return _speedup(self.candidate_s, self.baseline_s)


def sample_pairs(
    candidate: Callable[[], float],
    baseline: Callable[[], float],
    budget: Budget,
    clock: Callable[[], float] = time.monotonic,
) -> Pairs:
    """Each function takes one sample, in seconds. A disturbance hits both halves of a pair, or either by chance."""
    candidate_s: list[float] = []
    baseline_s: list[float] = []
    arms = [(candidate, candidate_s), (baseline, baseline_s)]
    start = clock()
    next_look = _MIN_TIGHT_PAIRS
    while True:
        # Two pairs in opposite orders, so that each arm goes first equally often.
        random.shuffle(arms)
        for take, samples in (*arms, *reversed(arms)):
            samples.append(take())
        count, elapsed_s = len(candidate_s), clock() - start
        is_spent = count >= _MAX_PAIRS or (count >= MIN_SAMPLES and elapsed_s >= budget.max_time_s)
        if is_spent or (count >= next_look and elapsed_s >= _MIN_TIGHT_S):
            if count >= _MIN_TIGHT_PAIRS and _speedup(candidate_s, baseline_s).relative_error <= budget.precision:
                return Pairs(candidate_s, baseline_s, "precision")
            if is_spent:
                return Pairs(candidate_s, baseline_s, "budget")
            next_look = count * 3 // 2  # Few looks, because each is a chance to stop on a fluke.


def _speedup(candidate_s: list[float], baseline_s: list[float]) -> Estimate:
    return median_of([base / new for new, base in zip(candidate_s, baseline_s, strict=True)])
