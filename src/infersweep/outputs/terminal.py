"""Tables as plain text."""

from collections.abc import Iterable, Mapping
from typing import Any


def text_table(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    """For each key, its heading and its format. A column without a format is text, and is aligned left."""
    lines = [[heading for heading, _ in columns.values()]]
    for row in rows:
        cells = ((row.get(key), style) for key, (_, style) in columns.items())
        lines.append(["" if value is None or value != value else format(value, style) for value, style in cells])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.rjust if style else str.ljust for _, style in columns.values()]
    return "\n".join(
        ("  " + "  ".join(align(cell, width) for cell, width, align in zip(line, widths, aligns, strict=True))).rstrip()
        for line in lines
    )
