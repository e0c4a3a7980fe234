"""Writes CSV tables that are safe to open in a spreadsheet, and reads them back."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from infersweep.outputs.files import write_atomically
from infersweep.outputs.printable import printable

Row = dict[str, Any]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    _write(path, columns, ([_cell(row.get(column)) for column in columns] for row in rows))


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """For long tables, from NumPy arrays or a pandas frame."""
    _write(path, list(columns), zip(*(_cells(columns[name]) for name in columns), strict=True))


def read_table(path: Path) -> list[dict[str, str]]:
    """One of our own tables, with its text as it was before it was made safe."""
    rows = stream_table(path)
    header = next(rows, [])
    return [dict(zip(header, map(plain, cells), strict=False)) for cells in rows]


def stream_table(path: Path) -> Iterator[list[str]]:
    """The header, then each row's cells as they were written. `plain` gives a cell's own text."""
    csv.field_size_limit(2**24)
    with path.open(newline="", encoding="utf-8-sig") as stream:
        yield from filter(None, csv.reader(stream))


def as_written(value: float) -> float:
    """With the digits that a table keeps."""
    return float(_number(value) or "nan")


def plain(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Joins finished cells. `csv.writer` would scan each one again, which doubles the time of a large leaderboard."""
    lines = map(",".join, itertools.chain([map(_cell, header)], rows))
    write_atomically(path, b"\r\n".join(map(str.encode, lines)) + b"\r\n")


def _cells(column: Any) -> list[str]:
    """Values repeat, so each distinct one is formatted once."""
    if not hasattr(column, "factorize"):
        return list(map(functools.cache(_cell), column.tolist()))
    codes, values = column.factorize()
    formatted = [*map(_number if column.dtype.kind == "f" else _cell, values.tolist()), ""]  # A blank's code is -1.
    return [formatted[code] for code in codes.tolist()]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return _number(value)
    if value is None or isinstance(value, Real):
        return "" if value is None else str(value)
    text = printable(str(value))
    if _is_formula(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text


def _number(value: float) -> str:
    """Rounded to seven digits, or to three decimals if that keeps more. NaN is blank."""
    if value != value:
        return ""
    return f"{value:z.7g}" if -1e4 < value < 1e4 else f"{value:.3f}".rstrip("0").rstrip(".")


def _is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it."""
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
