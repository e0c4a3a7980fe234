"""Writes CSV tables that are safe to open in a spreadsheet."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.outputs.files import write_atomically

Row = dict[str, Any]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    _write(path, columns, ([safe_cell(row.get(column)) for column in columns] for row in rows))


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """For long tables, from NumPy arrays. It formats each distinct value once."""
    cells = []
    for values in (column.tolist() for column in columns.values()):
        formatted = {value: safe_cell(value) for value in set(values) if value == value}
        cells.append(map(formatted.get, values))
    _write(path, list(columns), zip(*cells, strict=True))


def read_table(path: Path) -> list[dict[str, str]]:
    """One of our own tables, with its text as it was before it was made safe."""
    csv.field_size_limit(2**24)
    with path.open(newline="", encoding="utf-8") as stream:
        return [{column: plain(cell) for column, cell in row.items()} for row in csv.DictReader(stream)]


def grouped(rows: Iterable[dict[str, str]], *columns: str) -> dict[tuple[str, ...], list[dict[str, str]]]:
    groups: defaultdict[tuple[str, ...], list[dict[str, str]]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def plain(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and safe_cell(cell[1:]) == cell else cell


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(rows)
    write_atomically(path, text.getvalue())


def safe_cell(value: object) -> object:
    if isinstance(value, float):
        if value.is_integer():
            return int(value)
        return "" if value != value else repr(round(value, 3) if abs(value) >= 1e4 else float(f"{value:.7g}"))
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
