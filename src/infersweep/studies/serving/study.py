"""The serving study."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import PROVENANCE_COLUMNS, Result, Results
from infersweep.studies.serving import cases
from infersweep.studies.serving.config import ServingEntry
from infersweep.studies.serving.derived import with_derived_figures
from infersweep.studies.serving.rows import ServingRow
from infersweep.studies.serving.spec import ServingSpec
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "phase", "isl", "prompt_tokens", "concurrency", "status", "kind",
    "ttft_ms", "ttft_low_ms", "ttft_high_ms", "ttft_mean_ms", "ttft_p90_ms", "ttft_p95_ms", "ttft_p99_ms",
    "fit_ms", "fit_residual", "itl_ms", "itl_low_ms", "itl_high_ms",
    "thpt_per_gpu", "thpt_low_per_gpu", "thpt_high_per_gpu",
    "context_length", "kv_usage", "max_kv_tokens", "achieved_concurrency", "osl", "output_tokens", "reason", "note",
    "samples", "failed_samples", "retries", "cached_tokens", "template_tokens",
    "client_busy_percent", "host_busy_percent",
    "max_kv_source", "state_tokens", "window_tokens", "window_share", "bound",
    "model", "served_model", "dtype", "source", "num_gpus", "case", *PROVENANCE_COLUMNS,
    "engine", "engine_version", "slots", "kv_block_tokens",
    "preemptions", "cache_hit_share", "peak_queue", "peak_running", "peak_kv_usage",
    "stall_ms", "stall_low_ms", "stall_high_ms", "longest_gap_ms", "max_batched_tokens",
)
# fmt: on


class ServingStudy(Study[Entries[ServingEntry], ServingSpec, ServingRow]):
    name = "serving"
    title = "Serving"
    question = "How fast does it answer?"
    main_plots = ("ttft", "decode")
    description = "Sweeps of OpenAI-compatible servers."
    reads = ("memory",)
    columns = _COLUMNS
    intervals = {
        "ttft_ms": ("ttft_low_ms", "ttft_high_ms"),
        "itl_ms": ("itl_low_ms", "itl_high_ms"),
        "stall_ms": ("stall_low_ms", "stall_high_ms"),
        "thpt_per_gpu": ("thpt_low_per_gpu", "thpt_high_per_gpu"),
    }
    metrics = {
        "ttft_ms": Judged("lower", "timing"),
        "itl_ms": Judged("lower", "timing"),
        "tokens_per_s": Judged("higher", "timing"),
    }
    views = [
        View(
            table="serving",
            title="Points",
            columns="name phase isl concurrency status kind ttft_ms ttft_low ttft_high itl_ms itl_low itl_high thpt",
            choices="name phase kind",
        ),
        View(
            table="serving_estimates",
            title="Estimates against measurements",
            columns="estimate measurement phase isl concurrency estimated_ms measured_ms error interpolated",
            choices="estimate phase",
        ),
    ]

    def expand(self, section: list[ServingEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return cases.follow_ups(placeholder, record)

    def derive(self, result: Result) -> Result:
        if result.record.status != "ok":
            return result
        return replace(result, record=with_derived_figures(result.record, result.case.tags))

    def cells(self, result: Result) -> dict[str, Any]:
        point = {key: result.case.spec.get(key) for key in ("phase", "isl", "osl")}
        point["concurrency"] = result.case.spec.get("concurrency", 1)
        ran_here = result.case.tags["source"] in ("launch", "layer")
        point["is_on_gpus"] = bool(result.case.tags["names_gpus"] or (ran_here and result.record.host.gpus))
        return point | super().cells(result)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[ServingSpec]]:
        from infersweep.studies.serving.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[ServingRow], folder: Path) -> None:
        from infersweep.studies.serving.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[ServingRow], folder: Path) -> None:
        from infersweep.studies.serving.table import write

        write(results, self.columns, folder)

    def findings(self, results: Results[ServingRow]) -> list[str]:
        from infersweep.studies.serving.table import findings

        return findings(results)

    def problems(self, results: Results[ServingRow]) -> list[str]:
        from infersweep.studies.serving.sweep import Sweep

        return [problem for sweep in Sweep.split(results.rows) for problem in sweep.shortfalls()]


STUDY = ServingStudy()
