"""Users' files as text, however they were saved."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import charset_normalizer
from xopen import xopen

from infersweep.errors import InputError

MAX_UNPACKED_BYTES = 2**29
_HEAD_BYTES = 2**18
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_DECODED = "not a text file. Save it as UTF-8."
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
}


class Decoded(NamedTuple):
    text: str
    encoding: str


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's content, unpacked if it is compressed. An error in reading it names the file."""
    try:
        # Given a name, xopen would trust its ending, and browsers unpack a .gz file without renaming it.
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file, xopen(file, "rb", threads=0) as stream:
            yield stream
    except Exception as error:  # Each decompressor has errors of its own.
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{path}: cannot be read: {cause}.") from None
        raise InputError(f"{path}: the data is damaged or cut short ({error}). Copy the file again.") from error


def require_size(path: Path, limit_bytes: int) -> None:
    """Refuses without holding the content."""
    with opened(path) as stream:
        size, cure = path.stat().st_size, "Split it"
        if not isinstance(getattr(stream, "raw", None), io.FileIO):
            cure = "Unpack it" if limit_bytes > MAX_UNPACKED_BYTES else cure
            size, limit_bytes = 0, min(limit_bytes, MAX_UNPACKED_BYTES)
            while size <= limit_bytes and (piece := stream.read(2**20)):
                size += len(piece)
    if size > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_bytes / 2**20:,g} MiB. {cure}.")


def read_text(path: Path, limit_bytes: int) -> str:
    require_size(path, limit_bytes)
    with opened(path) as stream:
        content = stream.read()
    text = _decode(content, path).text
    if "\0" in text:
        raise InputError(f"{path}: {_NOT_DECODED}")
    return text


def read_head(path: Path) -> Decoded:
    with opened(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:  # Cut after four ASCII bytes, which end a character in all of the encodings.
        head = head[: next((end for end in range(len(head), 0, -4) if head[end - 4 : end].isascii()), None)]
    return _decode(head, path)


def _decode(content: bytes, path: Path) -> Decoded:
    if kind := _NOT_TEXT.get(content[:4]):
        raise InputError(f"{path} is {kind}. Save it as text, such as CSV.")
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The library ranks them as prose, and takes a short config for Chinese. Configs and tables are mostly ASCII.
    readings = [reading for match in matches for reading in (match, *match.submatch)]
    best = max(readings, key=lambda match: _ascii_share(str(match)), default=None)
    if best is None:
        raise InputError(f"{path}: {_NOT_DECODED}")
    return Decoded(str(best), best.encoding)


def _ascii_share(text: str) -> float:
    return (len(text.encode("ascii", "ignore")) - text.count("\0")) / max(len(text), 1)
