"""One of the CSV tables as the page shows it: its first rows as HTML, and all of them for report.js."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.outputs.tables import plain, stream_table
from infersweep.studies.decisions import sentences_of
from infersweep.studies.study import View

MAX_ROWS = 25_000
ROWS_WITHOUT_SCRIPT = 200

_NUMBER = re.compile(r"-?(inf|\d+\.?\d*(e[-+]?\d+)?)", re.IGNORECASE)
_NAME_COLUMN = re.compile(r"(name|model|machine|case|variant|candidate|revision)\b", re.IGNORECASE)
_SHARES = {"change", "noise", "error", "top1_agreement", "share"}
# The leaderboard's headings end in emoji, which many systems cannot draw.
_EMOJI_ENDING = re.compile(r" [^\x00-\x7f]+$")


@dataclass(frozen=True, kw_only=True)
class Column:
    """It lists each distinct cell once, which keeps a large table small."""

    name: str
    is_numeric: bool
    values: list[str]
    """As they are shown, in ascending order. The first is the blank one."""
    codes: list[int]
    """For each row, its place in `values`."""


@dataclass(frozen=True, kw_only=True)
class Table:
    view: View
    columns: list[Column]
    main: int
    """How many of the columns are shown at first."""
    total: int
    footnotes: list[str]

    def first_rows(self) -> Iterator[list[tuple[Column, str]]]:
        for row in range(min(self.total, ROWS_WITHOUT_SCRIPT)):
            yield [(column, column.values[column.codes[row]]) for column in self.columns[: self.main]]

    def for_the_script(self) -> dict[str, Any]:
        names = [column.name for column in self.columns]
        return {
            "columns": [vars(column) for column in self.columns],
            "main": self.main,
            "total": self.total,
            "choices": _named(self.view.choices, names),
            "bounds": {name: end for start, end in self.view.bounds.items() for name in _named(start, names)},
        }


def read_view(view: View, path: Path) -> Table | None:
    """None if the table has no rows. A column with nothing in it is left out."""
    if not path.exists():
        return None
    reader = stream_table(path)
    header, rows = [_EMOJI_ENDING.sub("", name) for name in next(reader)], list(itertools.islice(reader, MAX_ROWS))
    if not rows:
        return None
    cells: dict[str, Sequence[str]] = dict(zip(header, zip(*rows, strict=True), strict=True))
    footnotes: list[str] = []
    if view.footnoted:
        cells[view.footnoted], footnotes = _footnoted(cells[view.footnoted])
    main = [name for name in _named(view.columns, header) if any(cells[name])]
    return Table(
        view=view,
        columns=[_column(name, cells[name]) for name in dict.fromkeys([*main, *header]) if any(cells[name])],
        main=len(main),
        total=len(rows) + sum(1 for _ in reader),
        footnotes=footnotes,
    )


def _named(starts: str, names: Sequence[str]) -> list[str]:
    found = (
        start if start in names else next((name for name in names if name.startswith(start)), None)
        for start in starts.split()
    )
    return [name for name in found if name]


def _footnoted(cells: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each cell as numbers, and the footnotes. Sentences that only ever stand together make one footnote."""
    texts = {cell: sentences_of(plain(cell)) for cell in cells if cell}
    cells_with: defaultdict[str, set[str]] = defaultdict(set)
    for cell, sentences in texts.items():
        for sentence in sentences:
            cells_with[sentence].add(cell)
    numbers: dict[str, int] = {}
    shown = {"": ""}
    for cell, sentences in texts.items():
        notes = [" ".join(together) for _, together in itertools.groupby(sentences, key=cells_with.get)]
        shown[cell] = " ".join(f"[{numbers.setdefault(note, len(numbers) + 1)}]" for note in notes)
    return [shown[cell] for cell in cells], list(numbers)


def _column(name: str, cells: Sequence[str]) -> Column:
    distinct = set(cells) - {""}
    is_numeric = not _NAME_COLUMN.match(name) and all(map(_NUMBER.fullmatch, distinct))
    ordered = sorted(distinct, key=float) if is_numeric else sorted(distinct, key=_natural_order)
    codes = {cell: code for code, cell in enumerate(["", *ordered])}
    values = [_shown(float(cell), name in _SHARES) if is_numeric else plain(cell) for cell in ordered]
    return Column(name=name, is_numeric=is_numeric, values=["", *values], codes=[codes[cell] for cell in cells])


def _natural_order(text: str) -> tuple[str, str]:
    """Puts batch 2 before batch 16."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text.casefold()), text


def _shown(number: float, is_share: bool) -> str:
    if math.isinf(number):
        return str(number)
    if is_share:
        return f"{number:z,.1%}"
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
