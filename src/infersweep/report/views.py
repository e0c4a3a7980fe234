"""The report's topics."""

from collections.abc import Sequence

from infersweep.studies.registry import STUDIES
from infersweep.studies.study import View

_CHANGES = View(
    table="compare",
    title="Changes",
    columns="verdict study name case metric old new unit change noise reason",
    choices="verdict study",
)
_ANSWERS = View(
    table="advice",
    title="Answers",
    columns="name shape question answer low high limited_by kind assumptions",
    choices="question",
    footnoted="assumptions",
)
TOPICS: dict[str, tuple[str, Sequence[View]]] = {
    "compare": ("Comparison", [_CHANGES]),
    "advice": ("Advice", [_ANSWERS]),
    **{name: (study.title, study.views) for name, study in STUDIES.items()},
}
"""Each with its title and its tables, in the order of the page."""
