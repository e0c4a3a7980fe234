"""Users' JSON files, however they were saved."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.text import read_head, read_text

MAX_BYTES = 16 * 2**20
_TOKEN = re.compile(r"\S")


def is_json(path: Path) -> bool:
    """By its name, or by how it starts."""
    return bool({".json", ".jsonl"} & set(path.suffixes) or re.match(r'\s*(\[\s*)?\{\s*"', read_head(path).text))


def read_json_object(path: Path, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    values = read_json_values(path, max_bytes)
    if len(values) > 1 or not isinstance(values[0], dict):
        raise InputError(f"{path} should hold one JSON object, in braces.")
    return values[0]


def read_json_values(path: Path, max_bytes: int = MAX_BYTES) -> list[Any]:
    """The file's one value, or those that follow one another, as in JSON Lines."""
    return parse_json_values(read_text(path, max_bytes), path)


def parse_json_values(text: str, path: Path) -> list[Any]:
    """The path is for messages."""
    end = 0
    decoder = json.JSONDecoder(object_pairs_hook=partial(_without_conflicts, path))
    values: list[Any] = []
    try:
        while not values or _TOKEN.search(text, end):
            start = _TOKEN.search(text, end)
            value, end = decoder.raw_decode(text, start.start() if start else 0)
            values.append(value)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}" if text.strip() else "it is empty"
        raise InputError(f"{path} is not valid JSON: {cause}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number that is too long.") from None
    return values


def _without_conflicts(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is repeated with the same value leaves no doubt, and so is allowed."""
    merged = dict(pairs)
    for key, value in pairs:
        if value is not merged[key] and value != merged[key]:
            raise InputError(f"{path}: the key {key!r} is given twice, with different values. Keep one.")
    return merged
