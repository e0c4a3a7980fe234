"""A row of the load study as the code reads it: a point, or the rate that a variant holds."""

from math import nan
from typing import Literal

from infersweep.studies.handover import LoadPoint
from infersweep.traffic.config import Slo


class LoadRow(LoadPoint):
    role: Literal["point", "rate"]
    slo: Slo = Slo()
    num_gpus: int = 1

    # Of a point.
    step: int | None = None
    """Its place in a search."""
    rate_per_s: float | None = None
    concurrency: int | None = None
    backlog: str = ""
    slo_met: str = ""
    achieved_per_s: float = nan

    # Of the rate that holds.
    max_rate_per_s: float = nan
    """NaN if the points leave it open."""
    max_rate_low_per_s: float | None = None
    max_rate_high_per_s: float | None = None
    limited_by: str = ""
    cost_per_mtok: float | None = None
    cost_low_per_mtok: float | None = None
    cost_high_per_mtok: float | None = None

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name
