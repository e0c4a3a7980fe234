"""The generate study."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.recipes.kernels import FEWEST_INT8_ROWS
from infersweep.recipes.slow_paths import INT8_IN_FLOAT32
from infersweep.records.cases import Expansion
from infersweep.records.results import PROVENANCE_COLUMNS, Result, Results
from infersweep.studies.generate import cases
from infersweep.studies.generate.config import GenerateEntry
from infersweep.studies.generate.spec import GenerateSpec
from infersweep.studies.handover import GenerateRow
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "model", "recipe", "attention", "dtype", "device", "status", "kind",
    "prefill_s", "prefill_low_s", "prefill_high_s", "per_token_s", "per_token_low_s", "per_token_high_s",
    "decode_tokens_per_s", "decode_low_tokens_per_s", "decode_high_tokens_per_s", "end_to_end_s",
    "weight_bytes", "peak_memory_mb", "tokens_per_kwh", "kl", "kl_low", "kl_high",
    "top1_agreement", "top1_low", "top1_high", "converted_layers", "linear_layers", "converted_share", "reason", "note",
    "batch_size", "prompt_tokens", "new_tokens", "reference_dtype", "dtype_source", "text", "quality_tokens",
    "kernel", "memory_kind", "energy_source", "architecture", "params", "revision", "samples", "stopped_by", "threads",
    "other_load_percent", "device_name", "case", "other_gpu_processes", "driver", "power_limit_w", *PROVENANCE_COLUMNS,
)
# fmt: on


class GenerateStudy(Study[Entries[GenerateEntry], GenerateSpec, GenerateRow]):
    name = "generate"
    title = "Whole models"
    question = "What does each recipe gain?"
    main_plots = ("recipes",)
    description = "Speed, memory and quality of whole models under each recipe. Their rows join the leaderboard."
    columns = _COLUMNS
    intervals = {
        "prefill_s": ("prefill_low_s", "prefill_high_s"),
        "per_token_s": ("per_token_low_s", "per_token_high_s"),
        "decode_tokens_per_s": ("decode_low_tokens_per_s", "decode_high_tokens_per_s"),
        "kl": ("kl_low", "kl_high"),
        "top1_agreement": ("top1_low", "top1_high"),
    }
    metrics = {
        "prefill_s": Judged("lower", "timing"),
        "per_token_s": Judged("lower", "timing"),
        "decode_tokens_per_s": Judged("higher", "timing"),
        "tokens_per_kwh": Judged("higher", "timing", has_interval=False),
        "weight_bytes": Judged("lower"),
        "peak_memory_mb": Judged("lower", "process_memory"),
        "kl": Judged("lower"),
        "top1_agreement": Judged("higher"),
    }
    views = [
        View(
            table="generate",
            title="Recipes",
            columns="name recipe dtype status kind prefill_s decode_tokens decode_low decode_high weight_bytes "
            "peak_memory kl top1",
            choices="name recipe",
        )
    ]

    def expand(self, section: list[GenerateEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def derive(self, result: Result) -> Result:
        """Format 1 called int8dq on a GPU measured, although it decodes a small batch in float32."""
        record, details = result.record, result.record.details
        is_int8_on_cuda = details.get("kernel") == "int8-dynamic" and details["device"].startswith("cuda")
        if is_int8_on_cuda and record.kind == "measured" and result.case.spec["batch_size"] < FEWEST_INT8_ROWS:
            corrected = {"kind": "emulated", "notes": [f"Emulated: {INT8_IN_FLOAT32}.", *record.notes]}
            return replace(result, record=record.model_copy(update=corrected))
        return result

    def cells(self, result: Result) -> dict[str, Any]:
        return result.case.spec | super().cells(result)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[GenerateSpec]]:
        from infersweep.studies.generate.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[GenerateRow], folder: Path) -> None:
        from infersweep.studies.generate.plots import draw

        draw(results, folder)

    def findings(self, results: Results[GenerateRow]) -> list[str]:
        return [_in_words(row) for row in results.good_rows]


def _in_words(row: GenerateRow) -> str:
    words = (
        f"{row.name}: {row.case} in {row.dtype} decodes {row.decode_tokens_per_s:,.1f} tokens/s "
        f"({row.decode_low_tokens_per_s:,.1f} to {row.decode_high_tokens_per_s:,.1f}), "
        f"with {row.weight_bytes / 1e6:,.1f} MB of weights."
    )
    if row.recipe != "baseline":
        words += f" {row.converted_layers} of {row.linear_layers} layers were converted."
    if not math.isnan(row.kl_high):  # The reference itself has no interval.
        words += f" It picks the reference's token {row.top1_agreement:.1%} of the time (KL {row.kl:.2g})."
    return f"{words} {row.note}".strip()


STUDY = GenerateStudy()
