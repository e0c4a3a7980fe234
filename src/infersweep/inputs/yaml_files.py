"""A strict YAML reader: no repeated keys, and bounded size, nesting and alias expansion."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from infersweep.errors import InputError
from infersweep.inputs.text import read_text

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."
_HINTS = {
    "\n\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces with plain ones.",
    "```": "Remove the lines of backticks.",
}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class _Open:
    """A list or mapping that has been opened and not yet closed."""

    is_mapping: bool
    anchor: str | None
    values_before: int
    children: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)


def read_yaml(path: Path, check_only: bool = False) -> Any:
    text = read_text(path, MAX_BYTES)
    try:
        _check(text)
        return None if check_only else yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can reach its own limit first.
            raise InputError(f"{path}: {_TOO_DEEP}") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(f" {advice}" for sign, advice in _HINTS.items() if sign in text)
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _check(text: str) -> None:
    """Works on the event stream, so a file past a limit is refused before anything is built from it."""
    stack: list[_Open] = []
    anchor_sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            anchor_sizes[closed.anchor] = values - closed.values_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        if stack:
            _add_child(stack[-1], event)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(isinstance(event, yaml.MappingStartEvent), event.anchor, values))
            anchor_sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor has no end.
        values += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(stack) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if values > MAX_VALUES:
            raise ValueError(f"holds more than the limit of {MAX_VALUES:,} values once its aliases are expanded.")


def _add_child(parent: _Open, event: Any) -> None:
    is_key = parent.is_mapping and parent.children % 2 == 0
    parent.children += 1
    if is_key and isinstance(event, yaml.ScalarEvent) and event.value != "<<":
        line = event.start_mark.line + 1 if event.start_mark else 0
        if event.value in parent.key_lines:
            first = parent.key_lines[event.value]
            raise ValueError(f"the key {event.value!r} is given twice, on lines {first} and {line}. Keep one.")
        parent.key_lines[event.value] = line
