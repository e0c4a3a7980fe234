"""llama-bench's CSV and Markdown, as the tests that its JSON would have held."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.tables import read_csv, simplified
from infersweep.studies.leaderboard.readers.llama_bench import Test

CSV_SIGNS = ["model_filename", "n_prompt", "n_gen", "avg_ns"]
MARKDOWN_HEADER = re.compile(r"^\W*model *\|(.*\|)? *test *\| *t/s\b", re.MULTILINE | re.IGNORECASE)

_NUMBERS = ("n_prompt", "n_gen", "n_depth", "avg_ns", "model_size", "model_n_params")
_TEST = re.compile(r"(?:pp ?(?P<n_prompt>\d+))?\+?(?:tg ?(?P<n_gen>\d+))?(?: @ d(?P<n_depth>\d+))?")
_FIGURE = re.compile(r"(\d+(?:[.,]\d+)?) *(\w*)")
_UNITS = {"GiB": 2**30, "MiB": 2**20, "B": 1e9, "M": 1e6}
_JSON_NAMES = {"ngl": "n_gpu_layers", "fa": "flash_attn", "threads": "n_threads", "sm": "split_mode", "dev": "devices"}
# Lines of its log, which people paste along with the table.
_LOGGED_GPU = re.compile(r"^\s*(?:Device \d+: ([^,\n]+),|ggml_vulkan: \d+ = ([^|\n]+?) \|)", re.MULTILINE)
_LOGGED_BUILD = re.compile(r"^build: (\w+)", re.MULTILINE)


def without_log_lines(text: str) -> str:
    """Its log is often redirected into its JSON. The lines stay, empty, so that a message names the right one."""
    return re.sub(r'^(?!\s*[\[\]{}",]).*', "", text, flags=re.MULTILINE)


def csv_tests(path: Path, header: list[str]) -> Iterator[dict[str, Any]]:
    known = {simplified(name): name for name in Test.model_fields}
    names = [known.get(simplified(name), re.sub(r"\W+", "_", name.strip().lower())) for name in header if name.strip()]
    text = [name for name in names if name not in _NUMBERS]
    sheet = read_csv(path, "a result of llama-bench", text=text, numbers=_NUMBERS, required=CSV_SIGNS)
    columns = {name: sheet.text[name].tolist() for name in text}
    for row in range(sheet.rows):
        # A file that several runs were appended to repeats its header.
        if simplified(columns["model_filename"][row]) not in ("", "modelfilename"):
            numbers = {name: sheet.numbers[name][row] for name in _NUMBERS}
            cells = {name: cells[row] for name, cells in columns.items() if cells[row]}
            yield cells | {name: number for name, number in numbers.items() if not math.isnan(number)}


def markdown_tests(text: str, path: Path) -> Iterator[dict[str, Any]]:
    """Each table may have other columns."""
    gpus = dict.fromkeys((found[0], found[1] or found[2]) for found in _LOGGED_GPU.finditer(text))
    builds = set(_LOGGED_BUILD.findall(text))
    logged = {"gpu_info": ", ".join(name for _, name in gpus), "build_commit": builds.pop() if len(builds) == 1 else ""}
    header: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if MARKDOWN_HEADER.match(line):
            header = [_JSON_NAMES.get(cell.lower(), cell.lower()) for cell in cells]
        elif header and line.lstrip().startswith("|") and line.strip("|-: \t"):
            try:
                if not line.rstrip().endswith("|") and "±" not in line:  # It was cut within its last figure.
                    raise ValueError
                yield logged | _markdown_test(dict(zip(header, cells, strict=True)))
            except (ValueError, ArithmeticError):
                raise InputError(
                    f"{path}, line {number}: expected {len(header)} cells that end as in `| tg128 | 40.00 ± 0.10 |`."
                ) from None


def _markdown_test(cells: dict[str, str]) -> dict[str, Any]:
    if not (test := _TEST.fullmatch(cells.pop("test"))):
        raise ValueError
    lengths = {name: int(digits or 0) for name, digits in test.groupdict().items()}
    model = cells.pop("model")
    figures = {
        "model_filename": model,
        "model_type": model,
        "backends": cells.pop("backend", ""),
        "model_size": _number(cells.pop("size", "0")) or None,
        "model_n_params": _number(cells.pop("params", "0")) or None,
        "avg_ns": (lengths["n_prompt"] + lengths["n_gen"]) / _number(cells.pop("t/s")) * 1e9,
    }
    return figures | lengths | cells


def _number(cell: str) -> float:
    if not (found := _FIGURE.match(cell)):
        raise ValueError
    return float(found[1].replace(",", ".")) * _UNITS.get(found[2], 1)
