"""Tells a file's format from its content, and reads its runs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from infersweep.errors import CaseSkipped, InputError
from infersweep.inputs.json_files import is_json, parse_json_values
from infersweep.inputs.schema import validate
from infersweep.inputs.tables import MissingColumns, column_names, simplified
from infersweep.inputs.text import read_head, read_text
from infersweep.studies.leaderboard.frame import as_runs
from infersweep.studies.leaderboard.readers import (
    aiperf,
    guidellm,
    inference_perf,
    llama_bench,
    llama_bench_text,
    optimum,
    own_load,
    processed,
    served,
    sglang_bench,
    vllm_bench,
)

MAX_TEXT_BYTES = 2**28
"""A load tool's report may hold every prompt and reply."""

_WHAT = (
    "a leaderboard, or a result of optimum-benchmark, llama-bench, vllm bench serve, SGLang, guidellm, aiperf or "
    "inference-perf"
)
_LOAD_TOOLS = (sglang_bench, vllm_bench, guidellm, aiperf, inference_perf)
"""Each has the keys that are its `SIGNS`, and a model of one `Result`."""

Runs = tuple[pd.DataFrame, list[str]]
"""With notes on the file."""


def read_runs(path: Path, machine: str) -> Runs:
    head = read_head(path).text
    if re.search(r'"model_filename"\s*:', head):
        return _read_json(llama_bench_text.without_log_lines(read_text(path, MAX_TEXT_BYTES)), path)
    if llama_bench_text.MARKDOWN_HEADER.search(head):
        return _llama_bench(llama_bench_text.markdown_tests(read_text(path, MAX_TEXT_BYTES), path), path)
    if is_json(path):
        return _read_json(read_text(path, MAX_TEXT_BYTES), path)
    return _read_csv(path, machine)


def _read_csv(path: Path, machine: str) -> Runs:
    signs = (processed.SIGNS, own_load.SIGNS, llama_bench_text.CSV_SIGNS, [optimum.MODEL])
    try:
        header = column_names(path, _WHAT, *signs)
    except MissingColumns:
        raise InputError(f"{path} is not {_WHAT}. Of a load tool's results, give the JSON.") from None

    def has(names: Iterable[str]) -> bool:
        return {*map(simplified, names)} <= {*map(simplified, header)}

    if has([optimum.MODEL]):
        rows, notes = optimum.read_perf_df(path, header)
        return rows.assign(machine=machine), notes
    if has(llama_bench_text.CSV_SIGNS):
        return _llama_bench(llama_bench_text.csv_tests(path, header), path)
    if has(own_load.SIGNS):
        points, notes = own_load.read_points(path)
        return as_runs(points), notes
    return processed.read_processed(path, machine)


def _read_json(text: str, path: Path) -> Runs:
    values = parse_json_values(text, path)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    keys = {key for item in items if isinstance(item, dict) for key in item}
    if all(isinstance(item, dict) and isinstance(item.get("config"), dict) and "report" in item for item in items):
        return optimum.read_benchmarks(items)
    if keys >= llama_bench.SIGNS:
        return _llama_bench(items, path)
    if tool := next((tool for tool in _LOAD_TOOLS if keys >= tool.SIGNS), None):
        results = (validate(tool.Result, served.without_blanks(item), str(path)) for item in items)
        return as_runs([run.row() for result in results for run in result.runs()]), []
    if keys >= aiperf.REQUEST_SIGNS:
        return as_runs([aiperf.run_of([validate(aiperf.Request, item, str(path)) for item in items]).row()]), []
    if path.name in ("benchmark_config.json", "benchmark_report.json"):
        raise CaseSkipped("The file is half of a run. The whole is in the benchmark.json beside it.")
    raise InputError(f"{path} is not {_WHAT}. Its keys are: {', '.join(sorted(keys)[:8]) or 'none'}.")


def _llama_bench(tests: Iterable[Any], path: Path) -> Runs:
    return as_runs([*llama_bench.runs_of([validate(llama_bench.Test, test, str(path)) for test in tests])]), []
