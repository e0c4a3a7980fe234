"""Users' files as text, however they were saved."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from infersweep.errors import InputError

MAX_UNPACKED_BYTES = 2**29

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unpacked if it is gzip. An error in reading it names the file."""
    try:
        with path.open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error}). Copy the file again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None


def require_size(path: Path, limit_bytes: int) -> None:
    """Refuses without holding the content."""
    with opened(path) as stream:
        size, cure = path.stat().st_size, "Split it"
        if isinstance(stream, gzip.GzipFile):
            cure = "Unpack it" if limit_bytes > MAX_UNPACKED_BYTES else cure
            size, limit_bytes = 0, min(limit_bytes, MAX_UNPACKED_BYTES)
            while size <= limit_bytes and (piece := stream.read(2**20)):
                size += len(piece)
    if size > limit_bytes:
        raise InputError(f"{path}: larger than the limit of {limit_bytes / 2**20:,g} MiB. {cure}.")


def read_head(path: Path, size_bytes: int) -> bytes:
    with opened(path) as stream:
        return stream.read(size_bytes)


def encoding_of(content: bytes) -> str:
    """The encoding that the first bytes show. Without a sign of another, that is UTF-8."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if content[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if content[0:4:2] == b"\0\0" else "utf-8"


def read_text(path: Path, limit_bytes: int) -> str:
    require_size(path, limit_bytes)
    content = read_head(path, limit_bytes)
    for encoding in (encoding_of(content), "cp1252"):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise InputError(f"{path}: not a text file. Save it as UTF-8.")
