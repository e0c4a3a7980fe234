"""Users' JSON files, however they were saved."""

import json
import re
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.text import encoding_of, read_head, read_text

MAX_BYTES = 16 * 2**20
_TOKEN = re.compile(r"\S")


def is_json(path: Path) -> bool:
    """By its name, or by how it starts."""
    head = read_head(path, 256)
    return bool({".json", ".jsonl"} & set(path.suffixes)) or bool(
        re.match(r'\s*(\[\s*)?\{\s*"', head.decode(encoding_of(head), "replace"))
    )


def read_json_object(path: Path) -> dict[str, Any]:
    values = read_json_values(path)
    if len(values) > 1 or not isinstance(values[0], dict):
        raise InputError(f"{path} should hold one JSON object, in braces.")
    return values[0]


def read_json_values(path: Path) -> list[Any]:
    """The file's one value, or those that follow one another, as in JSON Lines."""
    text, end = read_text(path, MAX_BYTES), 0
    values: list[Any] = []
    try:
        while not values or _TOKEN.search(text, end):
            start = _TOKEN.search(text, end)
            value, end = json.JSONDecoder().raw_decode(text, start.start() if start else 0)
            values.append(value)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}" if text.strip() else "it is empty"
        raise InputError(f"{path} is not valid JSON: {cause}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number that is too long.") from None
    return values
