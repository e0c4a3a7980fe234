"""The matmul study."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import PROVENANCE_COLUMNS, Result, Results
from infersweep.studies.handover import MatmulRow
from infersweep.studies.matmul import cases
from infersweep.studies.matmul.config import Matmul
from infersweep.studies.matmul.labels import execution_label, recipe_label
from infersweep.studies.matmul.spec import AnySpec
from infersweep.studies.study import Judged, NoiseKind, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "shape_name", "m", "k", "n", "quantization", "sparsity", "model_type", "dtype", "device", "compiled",
    "status", "kind", "time_ms", "time_low_ms", "time_high_ms", "baseline_ms", "speedup", "speedup_low", "speedup_high",
    "tflops", "gbps", "roofline_share", "sqnr_db", "pruning_sqnr_db", "weight_bytes", "peak_memory_bytes",
    "reason", "note", "mode", "compile_mode", "density", "kernel", "weight_type", "kernels",
    "cache", "timer", "samples", "stopped_by", "calls_per_sample", "copies", "threads", "other_load_percent",
    "sm_clock_mhz", "throttled", "flops_per_byte", "peak_tflops", "peak_gbps",
    "profiler_json_path", "memory_profile_path", "memory_visualization_path", "device_name", "case",
    "execution", "other_gpu_processes", "driver", "power_limit_w",
    *PROVENANCE_COLUMNS,
)
# fmt: on


class MatmulStudy(Study[Matmul, AnySpec, MatmulRow]):
    name = "matmul"
    title = "Matmuls"
    question = "Which recipe speeds up a matmul?"
    main_plots = ("heatmap",)
    description = "Quantized and sparse matmuls. Its keys may stand at top level instead, as in torchao's files."
    columns = _COLUMNS
    intervals = {"time_ms": ("time_low_ms", "time_high_ms"), "speedup": ("speedup_low", "speedup_high")}
    more_tables = ("matmul_by_shape", "matmul_by_recipe", "matmul_by_model_type")
    metrics = {
        "time_ms": Judged("lower", "timing"),
        "speedup": Judged("higher", "paired"),
        "sqnr_db": Judged("higher"),
        "weight_bytes": Judged("lower"),
        "peak_memory_bytes": Judged("lower"),
    }
    views = [
        View(
            table="matmul",
            title="Cases",
            columns="name m k n quantization sparsity execution status kind time_ms speedup speedup_low speedup_high "
            "sqnr_db",
            choices="name quantization sparsity status kind",
            bounds={"speedup": "min", "sqnr_db": "min"},
        )
    ]

    def expand(self, section: Matmul, planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return cases.follow_ups(placeholder, record)

    def afterwards(self, case: Case, record: Record) -> Case | None:
        if not record.details.get("awaits_profile"):
            return None
        return replace(case, spec={"timed": case.spec}, label=f"the profile of {case.label}")

    def derive(self, result: Result) -> Result:
        """A case is planned as eager or compiled. Whether it was replayed as a graph, its record tells."""
        case, timer = result.case, result.record.details.get("timer")
        if timer != "cuda-graph":
            return result
        label = f"{case.label.rpartition(' ')[0]} {execution_label(bool(case.spec['compile_mode']), timer)}"
        return replace(result, case=replace(case, label=label))

    def cells(self, result: Result) -> dict[str, Any]:
        spec = result.case.spec
        recipe = recipe_label(spec.get("quantization", ""), spec.get("sparsity"))
        is_compiled = bool(spec.get("compile_mode"))
        execution = execution_label(is_compiled, result.record.details.get("timer"))
        return spec | {"compiled": is_compiled, "execution": execution, "recipe": recipe} | super().cells(result)

    def noise_kind(self, result: Result, metric: str) -> NoiseKind | None:
        spec = result.case.spec
        if metric == "speedup" and (spec["quantization"], spec["sparsity"]) == ("baseline", None):
            return None  # Against its own copy, any change is noise.
        return super().noise_kind(result, metric)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[AnySpec]]:
        from infersweep.studies.matmul.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[MatmulRow], folder: Path) -> None:
        from infersweep.studies.matmul.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[MatmulRow], folder: Path) -> None:
        from infersweep.studies.matmul.table import write

        write(results, self.columns, folder)

    def findings(self, results: Results[MatmulRow]) -> list[str]:
        from infersweep.studies.matmul.table import findings

        return findings(results)


STUDY = MatmulStudy()
