"""Sampling until an interval is tight or the time is spent: of a pair, or of one thing alone."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from infersweep.measuring.stats import MIN_SAMPLES, Estimate, median_of_groups, median_of_series

Round = TypeVar("Round", bound=Sequence[float])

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
    speedup: Estimate
    stopped_by: Literal["precision", "budget"]


def sample_pairs(
    candidate: Callable[[], float],
    baseline: Callable[[], float],
    budget: Budget,
    rotation: int = 1,
    clock: Callable[[], float] = time.monotonic,
) -> Pairs:
    """Each function takes one sample, in seconds. A disturbance hits both halves of a pair, or either by chance.

    `rotation` is the number of samples after which the functions return to the same copies of their weights.
    """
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
            ratios = [base / new for new, base in zip(candidate_s, baseline_s, strict=True)]
            speedup = median_of_groups([ratios[copy::rotation] for copy in range(min(rotation, count))])
            if count >= _MIN_TIGHT_PAIRS and speedup.relative_error <= budget.precision:
                return Pairs(candidate_s, baseline_s, speedup, "precision")
            if is_spent:
                return Pairs(candidate_s, baseline_s, speedup, "budget")
            next_look = count * 3 // 2  # Few looks, because each is a chance to stop on a fluke.


def sample_rounds(take: Callable[[], Round], budget: Budget) -> tuple[list[Round], Literal["precision", "budget"]]:
    """For long work. A round gives several times, and the median of each must become tight."""
    rounds: list[Round] = []
    start, next_look = time.monotonic(), 2 * MIN_SAMPLES
    while True:
        rounds.append(take())
        if len(rounds) >= next_look and time.monotonic() - start >= _MIN_TIGHT_S:
            if all(median_of_series(each).relative_error <= budget.precision for each in zip(*rounds, strict=True)):
                return rounds, "precision"
            next_look = len(rounds) * 3 // 2
        if len(rounds) >= _MAX_PAIRS or (len(rounds) >= MIN_SAMPLES and time.monotonic() - start >= budget.max_time_s):
            return rounds, "budget"
