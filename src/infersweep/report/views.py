"""The report's topics, and a table as report.js takes it."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from infersweep.outputs.tables import plain, stream_table
from infersweep.studies.registry import STUDIES
from infersweep.studies.study import View

MAX_ROWS = 25_000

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
)
TOPICS: dict[str, tuple[str, Sequence[View]]] = {
    "compare": ("Comparison", [_CHANGES]),
    "advice": ("Advice", [_ANSWERS]),
    **{name: (study.title, study.views) for name, study in STUDIES.items()},
}
"""Each with its title and its tables, in the order of the page."""


def table_data(view: View, path: Path) -> dict[str, Any] | None:
    """For report.js. A column lists each distinct cell once, which keeps a large table small."""
    if not path.exists():
        return None
    reader = stream_table(path)
    header, rows = next(reader), list(itertools.islice(reader, MAX_ROWS))
    total = len(rows) + sum(1 for _ in reader)
    if not rows:
        return None

    def named(starts: str) -> list[str]:
        wanted = starts.split()
        return [
            start if start in header else next(name for name in header if name.startswith(start)) for start in wanted
        ]

    columns = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        if any(codes):
            columns[name] = {"name": name, "values": [*map(plain, codes)], "codes": [*map(codes.get, cells)]}
    main = [name for name in named(view.columns) if name in columns]
    return {
        "table": view.table,
        "title": view.title,
        "total": total,
        "columns": [columns[name] for name in dict.fromkeys([*main, *columns])],
        "main": len(main),
        "choices": named(view.choices),
        "bounds": {named(start)[0]: end for start, end in view.bounds.items()},
    }
