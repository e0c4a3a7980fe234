"""Tables as plain text."""

from collections.abc import Iterable, Mapping
from typing import Any

from infersweep.outputs.printable import printable


def text_table(rows: Iterable[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    """For each key, its heading and its format. A column without a format is text, and is aligned left."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, padding=(0, 0, 0, 2))
    for heading, style in columns.values():
        table.add_column(heading, justify="right" if style else "left")
    for row in rows:
        table.add_row(*(_cell(row.get(key), style) for key, (_, style) in columns.items()))
    console = Console(width=10**6, markup=False, emoji=False, highlight=False)  # So wide that nothing wraps.
    return "\n".join("".join(part.text for part in line).rstrip() for line in console.render_lines(table, pad=False))


def _cell(value: Any, style: str) -> str:
    return "" if value is None or value != value else printable(format(value, style))
