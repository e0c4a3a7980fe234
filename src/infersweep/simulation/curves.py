"""Latency against a length or a concurrency, as straight lines between a sweep's points. Never beyond them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

LOW, MEDIAN, HIGH = range(3)


@dataclass(frozen=True)
class Curve:
    x: Any
    ms: Any
    """A row for each of LOW, MEDIAN and HIGH."""

    @classmethod
    def of(cls, found: Iterable[tuple[float, float, float, float]]) -> "Curve":
        """From each point's place, and its low, median and high ms. Of several points at one place, the slowest."""
        in_order = sorted(found, key=lambda point: point[2])
        points = {round(x): ms for x, *ms in in_order}
        return cls(np.array(sorted(points)), np.array([points[place] for place in sorted(points)]).T)

    def at(self, x: Any) -> Any:
        """Below the first point it gives that point's latency, which is on the safe side."""
        return np.array([np.interp(x, self.x, row) for row in self.ms])

    def reach(self, limit_ms: float, row: int = MEDIAN) -> int:
        """How far it stays within the limit. Zero if even the first point is over."""
        ms = self.ms[row]
        if not (over := np.flatnonzero(ms > limit_ms)).size:
            return int(self.x[-1])
        span = slice(over[0] - 1, over[0] + 1)
        return int(np.interp(limit_ms, ms[span], self.x[span]) + 1e-9) if over[0] else 0

    def blend(self, longer: "Curve", share: float) -> "Curve":
        """For concurrency, that share of the way to a longer context.

        Fewer streams fit there. Past its end, the result runs to the line that joins the two curves' ends in the plane
        of streams and cached tokens, where latency is close to linear.
        """
        x = np.union1d(self.x, longer.x)
        x = x[x <= min(self.x[-1], longer.x[-1])]
        shared = Curve(x, (1 - share) * self.at(x) + share * longer.at(x))
        end = 1 / ((1 - share) / self.x[-1] + share / longer.x[-1])
        if end < x[-1] + 1:
            return shared
        weight = share * end / longer.x[-1]
        end_ms = (1 - weight) * self.ms[:, -1] + weight * longer.ms[:, -1]
        whole, places = Curve(np.append(x, end), np.column_stack([shared.ms, end_ms])), np.append(x, int(end))
        return Curve(places, whole.at(places))
