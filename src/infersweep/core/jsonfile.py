"""Users' JSON files, however they were saved."""

import json
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.text import read_text

MAX_BYTES = 16 * 2**20


def read_json_object(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}" if text.strip() else "it is empty"
        raise InputError(f"{path} is not valid JSON: {cause}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number that is too long.") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} should hold a JSON object, in braces.")
    return data
