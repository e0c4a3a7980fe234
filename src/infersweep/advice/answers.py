"""A row of tables/advice.csv."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Answer:
    study: str
    name: str
    shape: str = ""
    question: Literal["max_isl", "max_concurrency", "gpus", "recipe"]
    answer: int | str
    """A figure or a recipe; else `none` (nothing meets the limits), `unknown` or `no clear winner`."""
    low: float | None = None
    high: float | None = None
    """The answer at the ends of the timings' intervals. For a recipe, the interval of its speed-up."""
    limited_by: str = ""
    kind: str = ""
    finding: str
    assumptions: str = ""
