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
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from infersweep.errors import InputError
from infersweep.inputs.fingerprints import MAX_FILE_BYTES
from infersweep.inputs.number_format import BLANKS, find_decimal_mark, parse_number
from infersweep.inputs.text import opened, read_head, read_text, require_size

MAX_IRREGULAR_BYTES = 2**29
_HEADER_SEARCH_LINES = 50


class MissingColumns(InputError):
    """No line of the file is the header that was looked for."""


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
    decimal_mark: str = "."

    def warnings(self) -> list[str]:
        return [
            f"{name} is not a number in {rows.sum():,} of {self.rows:,} rows, first in data row {rows.argmax() + 1}. "
            "Write bare numbers, without units."
            for name, rows in self.unreadable.items()
            if rows.any()
        ]


@dataclass(frozen=True)
class _Header:
    encoding: str
    delimiter: str
    line: int
    names: list[str]
    places: dict[str, int]
    """Of the wanted columns that the file has."""


_Cleaners = Mapping[str, Callable[[str], str]]


def read_csv(
    path: Path,
    what: str,
    *,
    text: Collection[str],
    numbers: Collection[str],
    required: Collection[str],
    ignored_suffix: str = "",
    clean: _Cleaners | None = None,
) -> Sheet:
    """Names match whatever their case, spaces and punctuation. `what` says what the file should be, for errors.

    `clean` gives, for some columns, what to keep of a cell. It is applied while reading, so the cells may be long.
    """
    require_size(path, MAX_FILE_BYTES)
    header = _find_header(path, what, [*text, *numbers], required, simplified(ignored_suffix))
    coded = pa.dictionary(pa.int32(), pa.string())  # Text repeats, so each value is held once.
    schema = pa.schema([(name, coded if name in text else pa.string()) for name in header.places])
    table = _read_cells(path, header, partial(_parse, header, schema, clean or {}))
    blank = pa.chunked_array([pa.nulls(table.num_rows, pa.string())])
    columns = {name: table[name] if name in header.places else blank for name in (*text, *numbers)}
    try:
        mark, values = _numbers({name: columns[name] for name in numbers}, header.delimiter)
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    return Sheet(
        rows=table.num_rows,
        present=frozenset(header.places),
        text={name: _labels(columns[name]) for name in text},
        numbers={name: values[name][0] for name in numbers},
        unreadable={name: values[name][1] for name in numbers},
        decimal_mark=mark,
    )


def column_names(path: Path, what: str, *signs: Collection[str]) -> list[str]:
    """As the file spells them. Its header is the line that has all the names of one of `signs`."""
    for required in signs[:-1]:
        with suppress(InputError):
            return column_names(path, what, required)
    return _find_header(path, what, list(signs[-1]), signs[-1], "").names


def line_of(path: Path, required: Collection[str], sheet: Sheet, row: int) -> int:
    """For an error message: the line of the file on which one of the sheet's rows ends. It reads the file again."""
    header = _find_header(path, "a table", list(required), required, "")
    reader = csv.reader(_lines_below(path, header), delimiter=header.delimiter)
    ends = [(reader.line_num, bool(cells)) for cells in reader]
    keeps_empty_lines = len(ends) == sheet.rows
    return header.line + 1 + [line for line, has_cells in ends if has_cells or keeps_empty_lines][row]


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(path: Path, what: str, wanted: Sequence[str], required: Collection[str], suffix: str) -> _Header:
    head = read_head(path)
    if not head.text.strip():
        raise InputError(f"{path} is empty. It should be {what}.")
    csv.field_size_limit(2**24)
    lines = re.split(r"\r\n|\r|\n", head.text)[:_HEADER_SEARCH_LINES]
    fewest_missing = list(required)
    for (number, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
        names = next(csv.reader([line], delimiter=delimiter))
        cells = [simplified(name).removesuffix(suffix) for name in names]
        places = {name: cells.index(simplified(name)) for name in wanted if simplified(name) in cells}
        places |= {name: names.index(name) for name in places if name in names}  # Two may differ only in punctuation.
        missing = [name for name in required if name not in places]
        if not missing:
            return _Header(head.encoding, delimiter, number, names, places)
        fewest_missing = min(fewest_missing, missing, key=len)
    raise MissingColumns(f"{path} is not {what}: it has no column {' or '.join(map(repr, fewest_missing))}.")


def _read_cells(path: Path, header: _Header, parse: Callable[..., Any]) -> Any:
    """Arrow is fast, but needs every row to be as wide as the header. Other files are rewritten for it."""
    with opened(path) as stream, suppress(pa.ArrowInvalid, UnicodeError):
        return parse(stream, skip_rows=header.line + 1, encoding=header.encoding)
    padded = io.StringIO()
    csv.writer(padded, delimiter=header.delimiter).writerows(_padded_rows(path, header))
    return parse(io.BytesIO(padded.getvalue().encode() or b"\n"))


def _lines_below(path: Path, header: _Header) -> list[str]:
    return io.StringIO(read_text(path, MAX_IRREGULAR_BYTES), newline="").readlines()[header.line + 1 :]


def _padded_rows(path: Path, header: _Header) -> Iterator[list[str]]:
    lines = _lines_below(path, header)
    width, has_short_rows = len(header.names), False
    reader = csv.reader(lines, delimiter=header.delimiter)
    try:
        for cells in reader:
            count = f"{len(cells)} cells where the header has {width}"
            if any(cell.strip() for cell in cells[width:]):
                raise csv.Error(f"{count}. A cell may hold an unquoted {header.delimiter!r}, or two rows ran together")
            if any(cells) and len(cells) < width:
                # Some programs drop a row's empty last cells, but then other rows are short too.
                is_cut = not lines[-1].endswith(("\n", "\r")) or (len(cells) > 1 and not has_short_rows)
                if is_cut and reader.line_num == len(lines):
                    raise csv.Error(f"{count}. The file is truncated. Copy it again, or delete that line")
                has_short_rows = True
            yield (cells + [""] * width)[:width]
    except csv.Error as error:
        raise InputError(f"{path}, line {header.line + 1 + reader.line_num}: {error}.") from None


def _parse(header: _Header, schema: Any, clean: _Cleaners, stream: IO[bytes], **options: Any) -> Any:
    """The wanted columns as a table. They are chosen by place, since a header may repeat a name."""
    types = {str(place): schema.field(name).type for name, place in header.places.items()}
    with pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(column_names=[*map(str, range(len(header.names)))], block_size=2**20, **options),
        pyarrow.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=list(types), column_types=types, null_values=BLANKS, strings_can_be_null=True
        ),
    ) as batches:
        cleaned = [[*map(_cleaned, batch.columns, map(clean.get, schema.names))] for batch in batches]
    return pa.Table.from_batches([pa.record_batch(columns, schema=schema) for columns in cleaned], schema)


def _cleaned(column: Any, keep: Callable[[str], str] | None) -> Any:
    if not keep:
        return column
    cells = column.dictionary_encode()
    kept = pa.array([keep(cell) for cell in cells.dictionary.to_pylist()], pa.string())
    return kept.take(cells.indices).cast(column.type)


def _labels(column: Any) -> Labels:
    cells = column.combine_chunks().dictionary_encode()
    values = [value.strip() for value in cells.dictionary.to_pylist()]
    return Labels.join([Labels(_as_numpy(cells.indices, blank=len(values)), [*values, ""])])


def _numbers(columns: Mapping[str, Any], delimiter: str) -> tuple[str, dict[str, tuple[NDArray[Any], NDArray[Any]]]]:
    """The file's decimal mark, and for each column its values and its unreadable cells."""
    if delimiter == ",":
        with suppress(pa.ArrowInvalid):  # As programs write them, which Arrow reads at once.
            floats = {name: cells.cast(pa.float64()).combine_chunks() for name, cells in columns.items()}
            return ".", {name: (_as_numpy(each, np.nan), np.zeros(len(each), bool)) for name, each in floats.items()}
    labels = {name: _labels(cells) for name, cells in columns.items()}

    def locate(cell: str) -> str:
        name = next(name for name in labels if cell in labels[name].values)
        return f"{name}, data row {labels[name].tolist().index(cell) + 1}"

    mark = find_decimal_mark((cell for cells in labels.values() for cell in cells.values), delimiter, locate)

    def read(cell: str) -> tuple[float, bool]:
        try:
            return parse_number(cell, mark), False
        except ValueError:
            return np.nan, True

    pairs = {name: cells.map(read) for name, cells in labels.items()}
    return mark, {name: (both[:, 0], both[:, 1].astype(bool)) for name, both in pairs.items()}


def _as_numpy(array: Any, blank: float) -> NDArray[Any]:
    """Arrow's `to_numpy` would import pandas."""
    values = np.full(len(array), blank)
    values[np.from_dlpack(array.is_valid().cast(pa.uint8())) == 1] = np.from_dlpack(array.drop_null())
    return values
