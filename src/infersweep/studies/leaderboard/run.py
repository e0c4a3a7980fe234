"""Reads one file in the worker, and stores its rows beside the record."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from infersweep.errors import CaseSkipped, InputError
from infersweep.execution import leases
from infersweep.execution.worker import RunCase, Workspace
from infersweep.inputs.json_files import is_json, read_json_values
from infersweep.inputs.schema import validate
from infersweep.inputs.tables import column_names, simplified
from infersweep.records.record import Metric, Outcome
from infersweep.studies.leaderboard import frame, labels, llama_bench, optimum, processed, vllm_bench
from infersweep.studies.leaderboard.scores import read_scores
from infersweep.studies.leaderboard.spec import HubFile, LocalFile

_WHAT = "a result of optimum-benchmark, vllm bench serve or llama-bench, or a leaderboard"


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[LocalFile | HubFile]]:
    with leases.shared_host():
        yield _read


def _read(spec: LocalFile | HubFile, attachments: Path) -> Outcome:
    if isinstance(spec, LocalFile):
        path, commit, machine = Path(spec.path), None, None
    else:
        from infersweep.studies.leaderboard import hub

        if spec.pattern:
            return Outcome(kind="imported", details={"names": hub.matching_names(spec)})
        (path, commit), machine = hub.download(spec), spec.machine
    if spec.holds == "scores":
        rows, duplicates, notes = read_scores(path)
        counts = {"models": len(rows), "duplicate_scores": duplicates}
    else:
        rows, notes = _read_runs(path, machine or labels.machine_of_file(path.name))
        if rows.empty:
            raise CaseSkipped("The file holds no text-generation run, so there is nothing to rank.")
        failed = int((rows["cause"] != "").sum())
        counts = {"runs": len(rows) - failed, "failed_runs": failed}
    frame.save(rows, attachments / frame.FILE)
    metrics = {name: Metric(value=count, unit="count") for name, count in counts.items()}
    return Outcome(kind="imported", notes=notes, metrics=metrics, details={"commit": commit})


def _read_runs(path: Path, machine: str) -> tuple[pd.DataFrame, list[str]]:
    """The runs, and notes on the file."""
    if is_json(path):
        return _read_json(path)
    header = column_names(path, _WHAT, processed.SIGNS, [optimum.MODEL])
    if simplified(optimum.MODEL) not in map(simplified, header):
        return processed.read_processed(path, machine)
    rows, notes = optimum.read_perf_df(path, header)
    return rows.assign(machine=machine), notes


def _read_json(path: Path) -> tuple[pd.DataFrame, list[str]]:
    items = [item for value in read_json_values(path) for item in (value if isinstance(value, list) else [value])]
    keys = {key for item in items if isinstance(item, dict) for key in item}
    if all(isinstance(item, dict) and isinstance(item.get("config"), dict) and "report" in item for item in items):
        return optimum.read_benchmarks(items)
    if keys >= vllm_bench.SIGNS:
        return frame.as_runs([validate(vllm_bench.Benchmark, item, str(path)).run() for item in items]), []
    if keys >= llama_bench.SIGNS:
        return frame.as_runs(
            [*llama_bench.runs_of([validate(llama_bench.Test, item, str(path)) for item in items])]
        ), []
    if path.name in ("benchmark_config.json", "benchmark_report.json"):
        raise CaseSkipped("The file is half of a run. The whole is in the benchmark.json beside it.")
    raise InputError(f"{path} is not {_WHAT}. Its keys are: {', '.join(sorted(keys)[:8]) or 'none'}.")
