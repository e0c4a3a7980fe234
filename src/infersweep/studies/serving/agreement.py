"""Estimated sweeps beside measured ones of the same model."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.models.loading import is_same_model
from infersweep.outputs.tables import Row
from infersweep.studies.serving.sweep import Sweep

# fmt: off
COLUMNS = (
    "estimate", "measurement", "model", "phase", "isl", "concurrency", "estimated_ms", "measured_ms", "error",
    "interpolated", "source", "kind",
)
# fmt: on
_WHAT = {"prefill": "TTFT", "decode": "inter-token latency"}


@dataclass(frozen=True)
class Agreement:
    estimate: Sweep
    measurement: Sweep
    rows: list[Row]

    def in_words(self) -> str:
        errors = {phase: [row["error"] for row in self.rows if row["phase"] == phase] for phase in _WHAT}
        parts = (
            f"{statistics.median(own):+.0%} in {_WHAT[phase]} ({min(own):+.0%} to {max(own):+.0%})"
            for phase, own in errors.items()
            if own
        )
        subject = "this floor differs" if self.rows[0]["source"] == "roofline" else "the estimate is off"
        return f"{self.estimate.name}: against {self.measurement.name}, {subject} by {' and '.join(parts)}."


def pairs(sweeps: Sequence[Sweep]) -> list[Agreement]:
    good = [(sweep, points[0]) for sweep in sweeps if (points := sweep.prefill + sweep.decode)]
    found = (
        Agreement(estimate, measurement, list(_rows(estimate, measurement)))
        for estimate, own in good
        if own["kind"] != "measured"
        for measurement, theirs in good
        if (theirs["kind"], theirs["num_gpus"]) == ("measured", own["num_gpus"])
        and is_same_model(own["model"], theirs["model"])
    )
    return [pair for pair in found if pair.rows]


def _rows(estimate: Sweep, measurement: Sweep) -> Iterator[Row]:
    """A prefill point may lie between measured ones, and never outside them. A decode point must match."""

    def row(point: Row, estimated_ms: float, measured_ms: float, interpolated: bool) -> Row:
        names = {"estimate": estimate.name, "measurement": measurement.name, "interpolated": interpolated}
        return (
            point
            | names
            | {"estimated_ms": estimated_ms, "measured_ms": measured_ms, "error": estimated_ms / measured_ms - 1}
        )

    lengths = [point["isl"] for point in measurement.prefill]
    for point in estimate.prefill:
        if lengths and min(lengths) <= point["isl"] <= max(lengths):
            measured_ms = float(np.interp(point["isl"], lengths, [each["ttft_ms"] for each in measurement.prefill]))
            yield row(point, point["ttft_ms"], measured_ms, point["isl"] not in lengths)
    decoded = {
        (each["isl"], round(each["achieved_concurrency"])): each["itl_ms"] for each in reversed(measurement.decode)
    }
    for point in estimate.decode:
        if measured_ms := decoded.get((point["isl"], point["concurrency"]), 0):
            yield row(point, point["itl_ms"], measured_ms, False)
