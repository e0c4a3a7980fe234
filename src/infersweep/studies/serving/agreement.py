"""Estimated sweeps beside measured ones of the same model."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.models.loading import is_same_model
from infersweep.studies.serving.rows import ServingRow
from infersweep.studies.serving.sweep import Sweep

_WHAT = {"prefill": "TTFT", "decode": "inter-token latency"}


@dataclass(frozen=True, kw_only=True)
class ComparedPoint:
    """A row of tables/serving_estimates.csv."""

    estimate: str
    measurement: str
    model: str
    phase: str
    isl: int
    concurrency: int
    estimated_ms: float
    measured_ms: float
    error: float
    interpolated: bool
    source: str
    kind: str


@dataclass(frozen=True)
class Agreement:
    estimate: Sweep
    measurement: Sweep
    points: list[ComparedPoint]

    def in_words(self) -> str:
        errors = {phase: [each.error for each in self.points if each.phase == phase] for phase in _WHAT}
        parts = (
            f"{statistics.median(own):+.0%} in {_WHAT[phase]} ({min(own):+.0%} to {max(own):+.0%})"
            for phase, own in errors.items()
            if own
        )
        subject = "this floor differs" if self.points[0].source == "roofline" else "the estimate is off"
        return f"{self.estimate.name}: against {self.measurement.name}, {subject} by {' and '.join(parts)}."


def pairs(sweeps: Sequence[Sweep]) -> list[Agreement]:
    good = [(sweep, points[0]) for sweep in sweeps if (points := sweep.prefill + sweep.decode)]
    found = (
        Agreement(estimate, measurement, list(_points(estimate, measurement)))
        for estimate, own in good
        if own.kind != "measured"
        for measurement, theirs in good
        if (theirs.kind, theirs.num_gpus) == ("measured", own.num_gpus) and is_same_model(own.model, theirs.model)
    )
    return [pair for pair in found if pair.points]


def _points(estimate: Sweep, measurement: Sweep) -> Iterator[ComparedPoint]:
    """A prefill point may lie between measured ones, and never outside them. A decode point must match."""

    def compared(point: ServingRow, estimated_ms: float, measured_ms: float, interpolated: bool) -> ComparedPoint:
        return ComparedPoint(
            **point.model_dump(include={"model", "phase", "isl", "concurrency", "source", "kind"}),
            estimate=estimate.name,
            measurement=measurement.name,
            estimated_ms=estimated_ms,
            measured_ms=measured_ms,
            error=estimated_ms / measured_ms - 1,
            interpolated=interpolated,
        )

    lengths = [point.isl for point in measurement.prefill]
    for point in estimate.prefill:
        if lengths and min(lengths) <= point.isl <= max(lengths):
            measured_ms = float(np.interp(point.isl, lengths, [each.ttft_ms for each in measurement.prefill]))
            yield compared(point, point.ttft_ms, measured_ms, point.isl not in lengths)
    decoded = {(each.isl, round(each.streams)): each.itl_ms for each in reversed(measurement.decode)}
    for point in estimate.decode:
        if measured_ms := decoded.get((point.isl, point.concurrency), 0):
            yield compared(point, point.itl_ms, measured_ms, False)
