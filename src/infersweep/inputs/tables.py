"""The reader of users' CSV files: chosen columns by name, however the file was saved.

It avoids pandas, whose import alone takes as long as reading 200 MB.
"""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from infersweep.errors import InputError
from infersweep.inputs.fingerprints import MAX_FILE_BYTES
from infersweep.inputs.text import encoding_of, opened, read_head, read_text, require_size

MAX_IRREGULAR_BYTES = 2**29
_HEAD_BYTES = 2**18
_HEADER_SEARCH_LINES = 50
_BLANKS = ["", "-", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "None", "null", "NULL"]
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
}


@dataclass(frozen=True)
class Labels:
    """A text column, as positions in a list of its distinct values."""

    codes: NDArray[np.int64]
    values: list[str]

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> "Labels":
        """It also merges values that have become equal."""
        values = {value: code for code, value in enumerate(dict.fromkeys(v for part in parts for v in part.values))}
        return cls(np.concatenate([part.map(values.__getitem__) for part in parts]), list(values))

    def map(self, function: Any) -> NDArray[Any]:
        """Calls the function once for each distinct value."""
        return np.array([function(value) for value in self.values])[self.codes]

    def take(self, rows: NDArray[Any]) -> "Labels":
        return Labels(self.codes[rows], self.values)

    def tolist(self) -> list[str]:
        return list(np.array(self.values, dtype=object)[self.codes])


@dataclass(frozen=True)
class Sheet:
    """An absent column reads as blank, and a blank number as NaN."""

    rows: int
    present: frozenset[str]
    text: dict[str, Labels]
    numbers: dict[str, NDArray[np.float64]]
    unreadable: dict[str, NDArray[np.bool_]]
    """Cells that hold something other than a number. They are NaN too."""


@dataclass(frozen=True)
class _Header:
    encoding: str
    delimiter: str
    line: int
    width: int
    places: dict[str, int]
    names: list[str]


_Condensers = Mapping[int, Callable[[str], str]]


def read_csv(
    path: Path,
    what: str,
    *,
    text: Collection[str],
    numbers: Collection[str],
    required: Collection[str],
    ignored_suffix: str = "",
    condense: Mapping[str, Callable[[str], str]] | None = None,
) -> Sheet:
    """Names match whatever their case, spaces and punctuation. `what` says what the file should be, for errors.

    `condense` is for text columns whose cells are long and span lines: only what its function gives is kept.
    """
    require_size(path, MAX_FILE_BYTES)
    header = _find_header(path, what, [*text, *numbers], required, simplified(ignored_suffix))
    by_place = {header.places[name]: keep for name, keep in (condense or {}).items() if name in header.places}
    table = _read_regular(path, header, text, by_place) or _read_irregular(path, header, text, by_place)
    rows = table.num_rows
    columns = {name: table[str(place)].combine_chunks() for name, place in header.places.items()}
    parsed = {name: _numbers(columns[name], header.delimiter) for name in numbers if name in columns}
    return Sheet(
        rows,
        frozenset(columns),
        {name: _labels(columns[name]) if name in columns else Labels(np.zeros(rows, np.int64), [""]) for name in text},
        {name: parsed[name][0] if name in parsed else np.full(rows, np.nan) for name in numbers},
        {name: parsed[name][1] if name in parsed else np.zeros(rows, bool) for name in numbers},
    )


def column_names(path: Path, what: str, *signs: Collection[str]) -> list[str]:
    """As the file spells them. Its header is the line that has all the names of one of `signs`."""
    for required in signs[:-1]:
        with suppress(InputError):
            return column_names(path, what, required)
    return _find_header(path, what, list(signs[-1]), signs[-1], "").names


def parse_number(cell: str, decimal_comma: bool = False) -> float:
    """Raises ValueError. Groups of three digits may be set apart by spaces, apostrophes or the other mark."""
    cell = re.sub(r"[\s'\u2019]", "", cell).replace("\u2212", "-")
    group, point = (".", ",") if decimal_comma else (",", ".")
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d*)?", cell):
        cell = cell.replace(group, "")
    if cell.startswith("(") and cell.endswith(")"):
        return -parse_number(cell[1:-1], decimal_comma)
    if len(cell) > 1 and cell.endswith("-"):
        return -parse_number(cell[:-1], decimal_comma)
    return float("nan") if cell in _BLANKS else float(cell.replace(",", "."))


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(path: Path, what: str, wanted: Sequence[str], required: Collection[str], suffix: str) -> _Header:
    head = read_head(path, _HEAD_BYTES)
    encoding = encoding_of(head)
    lines = re.split(r"\r\n|\r|\n", head.decode(encoding, "replace"))[:_HEADER_SEARCH_LINES]
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. It should be {what}.")
    if foreign := _FOREIGN.get(head[:4]):
        raise InputError(f"{path} is {foreign}, and not {what}. Save it as CSV.")
    fewest_missing = list(required)
    for (number, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
        try:
            names = next(csv.reader([line], delimiter=delimiter), [])
        except csv.Error:
            continue
        cells = [simplified(name).removesuffix(suffix) for name in names]
        places = {name: cells.index(simplified(name)) for name in wanted if simplified(name) in cells}
        places |= {name: names.index(name) for name in places if name in names}  # Two may differ only in punctuation.
        missing = [name for name in required if name not in places]
        if not missing:
            return _Header(encoding, delimiter, number, len(cells), places, names)
        fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(f"{path} is not {what}: it has no column {' or '.join(map(repr, fewest_missing))}.")


def _types(header: _Header, text: Collection[str]) -> dict[str, Any]:
    coded = pa.dictionary(pa.int32(), pa.string())
    return {str(place): coded if name in text else pa.string() for name, place in header.places.items()}


def _read_regular(path: Path, header: _Header, text: Collection[str], condense: _Condensers) -> Any:
    """None unless every row has the header's number of cells and, without `condense`, is one line."""
    encoding = "utf8" if header.encoding.startswith("utf-8") else header.encoding
    with opened(path) as stream:
        try:
            return _parse(stream, header, text, header.line + 1, encoding, condense)
        except (pa.ArrowInvalid, UnicodeError):
            return None


def _read_irregular(path: Path, header: _Header, text: Collection[str], condense: _Condensers) -> Any:
    """Rewrites the rows as regular ones, or names the one that cannot be."""
    regular = io.StringIO()
    csv.writer(regular, delimiter=header.delimiter).writerows(_padded_rows(path, header, condense))
    return _parse(io.BytesIO(regular.getvalue().encode() or b"\n"), header, text, 0, "utf8", {})


def _padded_rows(path: Path, header: _Header, condense: _Condensers) -> Iterator[list[str]]:
    content = read_text(path, MAX_IRREGULAR_BYTES)
    lines = io.StringIO(content, newline="").readlines()[header.line + 1 :]
    has_short_rows = False
    csv.field_size_limit(2**24)
    reader = csv.reader(lines, delimiter=header.delimiter)
    try:
        for cells in reader:
            line = header.line + 1 + reader.line_num
            where = f"{path}, line {line}: {len(cells)} cells where the header has {header.width}."
            if any(cell.strip() for cell in cells[header.width :]):
                raise InputError(f"{where} A cell may hold an unquoted {header.delimiter!r}, or two rows ran together.")
            is_short = any(cells) and len(cells) < header.width
            # Some programs drop a row's empty last cells, but then other rows are short too.
            is_cut = not content.endswith(("\n", "\r")) or (len(cells) > 1 and not has_short_rows)
            has_short_rows |= is_short
            if is_short and is_cut and reader.line_num == len(lines):
                raise InputError(f"{where} The file is truncated. Copy it again, or delete that line.")
            cells = (cells + [""] * header.width)[: header.width]
            for place, keep in condense.items():
                cells[place] = "" if cells[place] in _BLANKS else keep(cells[place])
            yield [" ".join(cell.splitlines()) for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + 1 + reader.line_num}: {error}.") from None


def _parse(
    stream: IO[bytes], header: _Header, text: Collection[str], skip: int, encoding: str, condense: _Condensers
) -> Any:
    types: Mapping[str, Any] = _types(header, text)
    names = [str(place) for place in range(header.width)]
    options = (
        pyarrow.csv.ReadOptions(skip_rows=skip, column_names=names, encoding=encoding, block_size=2**22),
        pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=bool(condense)),
        pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=_BLANKS, strings_can_be_null=True
        ),
    )
    if not condense:
        return pyarrow.csv.read_csv(stream, *options)
    with pyarrow.csv.open_csv(stream, *options) as batches:
        return pa.Table.from_batches([_condensed(batch, condense) for batch in batches], batches.schema)


def _condensed(batch: Any, condense: _Condensers) -> Any:
    for place, keep in condense.items():
        column = batch[str(place)]
        kept = pa.array([keep(cell) for cell in column.dictionary.to_pylist()], pa.string())
        position = batch.schema.get_field_index(str(place))
        batch = batch.set_column(position, str(place), kept.take(column.indices).dictionary_encode())
    return batch


def _values(array: Any, dtype: Any, blank: float) -> NDArray[Any]:
    """`to_numpy` would import pandas."""
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, rows.stop)[rows]
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows], values, blank)


def _labels(column: Any) -> Labels:
    values = [value.strip() for value in column.dictionary.to_pylist()]
    return Labels.join([Labels(_values(column.indices, np.int32, len(values)).astype(np.int64), [*values, ""])])


def _numbers(column: Any, delimiter: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    try:
        return _values(column.cast(pa.float64()), np.float64, np.nan), np.zeros(len(column), bool)
    except pa.ArrowInvalid:
        cells = _labels(column.dictionary_encode())
    # One cell that can only be read with a decimal comma settles it for the column.
    european = re.compile(
        r"-?[\d.]*,(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+)|-?0,\d+|-?\d+(\.\d{3}){2,}(,\d+)?|-?\d+\.\d{3},\d+"
    )
    grouped = re.compile(r"-?\d+(,\d{3}){2,}(\.\d+)?|-?\d+,\d{3}\.\d+")
    decimal_comma = any(map(european.fullmatch, cells.values)) or (
        delimiter == ";" and not any(map(grouped.fullmatch, cells.values))
    )

    def read(cell: str) -> tuple[float, bool]:
        try:
            return parse_number(cell, decimal_comma), False
        except ValueError:
            return np.nan, True

    both = cells.map(read)
    return both[:, 0], both[:, 1].astype(bool)
