"""How much an op's time varies when nothing has changed, from the dump's own runs and layers."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from infersweep.studies.opdumps.dump import Floats, Ints

OP_DRIFT, RUN_DRIFT = 0.004, 0.002
"""Standard deviations between two processes, as shares of one op and of a whole run. No dump can show them."""
NEGLIGIBLE = 1e-4
"""The share of a run below which even a sure change does not make it slower."""

_LEFT_OVER = 0.03
_FEWEST_CUT_OPS, _LEAST_CUT_SHARE = 10, 0.05
_FALSE_ALARMS = 0.005
_TAILS = 10
"""Kernel times have more outliers than a normal distribution: about as many as Student's with these degrees."""
_WEIGHT_OF_THE_OTHERS = 6
"""What all the ops together say of one op's noise counts as this many of its own samples."""
_FEWEST_FITTED, _MOST_FITTED = 10, 1000
_SHARES, _FLOORS_NS = np.geomspace(0.002, 0.2, 21), np.append(0, np.geomspace(4, 2000, 12))
_COLLECTIVES_SHARE = 0.08
"""A collective's time includes waiting for the other chips."""


@dataclass(frozen=True, kw_only=True)
class Noise:
    """The standard deviation of one sample has a part that grows with the op's time, and a part that does not."""

    share: float = 0.02
    floor_ns: float = 150
    is_fitted: bool = False

    @classmethod
    def fitted(cls, times_ns: Floats, residuals_ns: Floats) -> "Noise":
        """The likeliest under heavy tails, so that a few changed ops do not pass for noise."""
        known = np.flatnonzero((times_ns > 0) & ~np.isnan(residuals_ns))
        if len(known) < _FEWEST_FITTED:
            return cls()
        known = np.random.default_rng(0).permutation(known)[:_MOST_FITTED]
        scales_ns = np.hypot(_SHARES[:, None, None] * times_ns[known], _FLOORS_NS[:, None])
        misfits = (np.log(scales_ns) + 2.5 * np.log1p((residuals_ns[known] / scales_ns) ** 2 / 4)).sum(axis=-1)
        share, floor = np.unravel_index(misfits.argmin(), misfits.shape)
        widening = math.sqrt(2)  # From the scale of Student's distribution with four degrees to its deviation.
        return cls(share=widening * float(_SHARES[share]), floor_ns=widening * float(_FLOORS_NS[floor]), is_fitted=True)

    def sd_ns(self, times_ns: Floats, is_collective: NDArray[np.bool_]) -> Floats:
        share = np.where(is_collective, max(self.share, _COLLECTIVES_SHARE), self.share)
        return np.asarray(np.hypot(share * times_ns, self.floor_ns))


@dataclass(frozen=True)
class Scatter:
    """Of samples around the mean of their column. A row is a run, or a layer of a run."""

    samples_ns: Floats

    @property
    def counts(self) -> Ints:
        return np.asarray((~np.isnan(self.samples_ns)).sum(axis=0))

    @property
    def mean_ns(self) -> Floats:
        return np.asarray(np.nansum(self.samples_ns, axis=0) / np.where(self.counts, self.counts, np.nan))

    @property
    def degrees(self) -> Ints:
        return np.maximum(self.counts - 1, 0)

    @property
    def squares(self) -> Floats:
        return np.asarray(np.nansum((self.samples_ns - self.mean_ns) ** 2, axis=0))

    def residuals(self) -> tuple[Floats, Floats]:
        """Each sample's mean and its distance from it, which is scaled to vary as much as a sample does."""
        scale = np.sqrt(self.counts / np.where(self.degrees, self.degrees, np.nan))
        residuals_ns = (self.samples_ns - self.mean_ns) * scale
        return np.broadcast_to(self.mean_ns, residuals_ns.shape).ravel(), residuals_ns.ravel()


def blended_sd_ns(usual_sd_ns: Floats, squares: Floats, degrees: Floats | Ints) -> Floats:
    """An op's own scatter, drawn towards what is usual for its length. A few samples may agree by chance."""
    return np.sqrt((_WEIGHT_OF_THE_OTHERS * usual_sd_ns**2 + squares) / (_WEIGHT_OF_THE_OTHERS + degrees))


def deviations_to_call(tests: int) -> float:
    """So many standard deviations keep the chance of any false call among the tests at 0.5% (Bonferroni).

    The formula is Gleason's for Student's quantile. Importing SciPy would take as long as analysing a dump.
    """
    z = NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(1, tests))
    return math.sqrt(_TAILS * math.expm1(z * z * (_TAILS - 1.5) / (_TAILS - 1) ** 2))


def is_slower_in_all(net_ns: float, noise_ns: float, called_ns: Sequence[float], floor_ns: float) -> bool:
    """`called_ns` has the change of each op that surely changed. They make a run slower unless it is surely faster.

    Their sum must pass the floor, and what is left over by chance when an op is only moved or renamed.
    """
    margin_ns = max(floor_ns, _LEFT_OVER * sum(map(abs, called_ns)))
    return net_ns > noise_ns or (sum(called_ns) > margin_ns and net_ns >= -noise_ns)


def is_cut_short(is_removed: Sequence[bool]) -> bool:
    """For each op of the earlier run. A run that lacks a long stretch at its end would pass as a speed-up."""
    lacking = sum(1 for _ in itertools.takewhile(bool, reversed(is_removed)))
    return lacking >= max(_FEWEST_CUT_OPS, _LEAST_CUT_SHARE * len(is_removed))
