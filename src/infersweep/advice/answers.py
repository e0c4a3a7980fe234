"""A row of tables/advice.csv."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Answer:
    study: str
    name: str
    shape: str = ""
    question: Literal["max_isl", "max_concurrency", "gpus", "recipe", "model"]
    answer: int | str
    """A figure or a recipe; else `none` (nothing meets the limits), `unknown` or `no clear winner`."""
    low: float | None = None
    high: float | None = None
    """The answer at the ends of the timings' intervals. A recipe has its speed-up's, and a model its KL's."""
    limited_by: str = ""
    kind: str = ""
    finding: str
    assumptions: str = ""
