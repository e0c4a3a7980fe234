"""How a file writes its numbers: one decimal mark for all of them, while the other mark may group digits."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from infersweep.errors import InputError
from infersweep.inputs.json_files import is_json
from infersweep.inputs.text import read_head

BLANKS = ("", "-", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "None", "null", "NULL")
_GROUP_MARKS = {".": ",", ",": "."}
"""By decimal mark."""
_SPREADSHEET_NUMBER = re.compile(r"[-+(]?(\d*[.,]\d*E\+\d+|[\d.]*,[\d.,]+([eE][-+]?\d+)?|\d+(\.\d{3}){2,})[-)]?")


def parse_number(cell: str, decimal_mark: str = ".") -> float:
    """Raises ValueError. Groups of three digits may be set apart by spaces, apostrophes or the other mark."""
    cell = re.sub(r"[\s'\u2019]", "", cell).replace("\u2212", "-")
    if cell in BLANKS:
        return math.nan
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", cell):  # As accountants write it.
        cell = f"-{negative[1] or negative[2]}"
    group_mark = _GROUP_MARKS[decimal_mark]
    if group_mark in cell and not re.fullmatch(rf"[-+]?[1-9]\d?\d?(\{group_mark}\d{{3}})+(\{decimal_mark}\d*)?", cell):
        raise ValueError(f"{cell!r} is not a number with the decimal mark {decimal_mark!r}")
    return float(cell.replace(group_mark, "").replace(decimal_mark, "."))


def find_decimal_mark(cells: Iterable[str], delimiter: str, locate: Callable[[str], str]) -> str:
    """From all of a file's number cells. Raises ValueError, in which `locate` says where a cell is."""
    examples: dict[str, str] = {}  # By the marks with which the cell is a number.
    for cell in cells:
        if "." in cell or "," in cell:
            examples.setdefault("".join(mark for mark in ".," if _is_number(cell, mark)), cell)
    point, comma, either = (examples.get(marks) for marks in (".", ",", ".,"))
    if point and comma:
        raise ValueError(
            f"{point!r} ({locate(point)}) has a decimal point, and {comma!r} ({locate(comma)}) a decimal comma. "
            "Write all numbers in one way"
        )
    # Where the comma is the decimal mark, spreadsheets set cells apart with something else.
    if either and not point and not comma and delimiter != ",":
        raise ValueError(
            f"{either!r} ({locate(either)}) may be {parse_number(either, '.'):g} or {parse_number(either, ','):g}, "
            "and no other number tells which. Save the file with commas between cells and decimal points"
        )
    return "," if comma else "."


def has_plain_numbers(path: Path) -> bool:
    """Whether the file is JSON, or starts like a CSV that a program wrote and no spreadsheet saved again."""
    with suppress(InputError, csv.Error, ValueError):
        if is_json(path):
            return True
        header, first, *others = filter(None, csv.reader(io.StringIO(read_head(path).text, newline="")))
        has_commas = 1 < len(header) == len(first) and not re.search(r"[;\t|]", "".join(header))
        cells = {cell.strip("*% ") for row in (first, *others) for cell in row}
        return has_commas and not any(map(_SPREADSHEET_NUMBER.fullmatch, cells))
    return False


def _is_number(cell: str, decimal_mark: str) -> bool:
    try:
        parse_number(cell, decimal_mark)
    except ValueError:
        return False
    return True
