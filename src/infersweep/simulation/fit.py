"""Time to first token as a quadratic in the prompt's length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial


@dataclass(frozen=True)
class Fit:
    curve: Polynomial
    isl: Sequence[int]
    ttft_ms: Sequence[float]

    @classmethod
    def of(cls, isl: Sequence[int], ttft_ms: Sequence[float]) -> "Fit":
        """Weighted by 1/TTFT, which makes the errors relative. Unweighted, the long prompts swamp the short ones."""
        return cls(Polynomial.fit(isl, ttft_ms, 2, w=1 / np.asarray(ttft_ms)), isl, ttft_ms)

    @property
    def residuals(self) -> list[float]:
        """The fit's error at each point, as a share of the point's value."""
        return [float(self.curve(isl) / ttft - 1) for isl, ttft in zip(self.isl, self.ttft_ms, strict=True)]

    @property
    def worst_residual(self) -> float:
        return max(map(abs, self.residuals))

    def as_json(self) -> dict[str, Any]:
        c, b, a = np.append(self.curve.convert().coef, [0.0, 0.0])[:3]
        return {
            "formula": "ttft_ms = a * isl^2 + b * isl + c",
            "weights": "1 / ttft_ms",
            "a": a,
            "b": b,
            "c": c,
            "valid_isl": [min(self.isl), max(self.isl)],
            "max_relative_residual": self.worst_residual,
            "points": [
                {"isl": isl, "ttft_ms": ttft, "fit_ms": float(self.curve(isl)), "relative_residual": residual}
                for isl, ttft, residual in zip(self.isl, self.ttft_ms, self.residuals, strict=True)
            ],
        }
