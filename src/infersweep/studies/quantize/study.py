"""The quantize study."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.outputs.files import slug
from infersweep.recipes.plans import MIXED
from infersweep.records.cases import Expansion
from infersweep.records.results import PROVENANCE_COLUMNS, Result, Results, by_entry
from infersweep.studies.decisions import MODEL, Decision
from infersweep.studies.quantize import cases
from infersweep.studies.quantize.config import QuantizeEntry
from infersweep.studies.quantize.findings import answer, findings
from infersweep.studies.quantize.rows import LAYERS_FILE, QuantizeRow
from infersweep.studies.quantize.spec import QuantizeSpec
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "plan", "status", "kind", "weight_bytes", "kl", "kl_low", "kl_high", "chosen", "top1_agreement",
    "speedup", "speedup_low", "speedup_high", "time_ms", "timed", "speed_kind", "disk_bytes", "reloaded_kl",
    "reason", "note", "model", "revision", "dtype", "max_kl", "minimize", "text", "test_tokens", "device_name",
    *PROVENANCE_COLUMNS,
)
# fmt: on


class QuantizeStudy(Study[Entries[QuantizeEntry], QuantizeSpec, QuantizeRow]):
    name = "quantize"
    title = "Quantized models"
    question = MODEL
    main_plots = ("front",)
    description = "The smallest or fastest mix of recipes for a whole model, within a budget of KL, saved for serving."
    reads = ("matmul",)
    columns = _COLUMNS
    intervals = {"kl": ("kl_low", "kl_high"), "speedup": ("speedup_low", "speedup_high")}
    metrics = {"weight_bytes": Judged("lower"), "kl": Judged("lower"), "speedup": Judged("higher", "paired")}
    views = [
        View(
            table="quantize",
            title="Plans",
            columns="name plan status chosen weight_bytes kl kl_low kl_high top1 speedup speedup_low speedup_high",
            choices="name",
        )
    ]

    def expand(self, section: list[QuantizeEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[QuantizeSpec]]:
        from infersweep.studies.quantize.run import open_session

        return open_session(workspace)

    def cells(self, result: Result) -> dict[str, Any]:
        asked: dict[str, Any] = result.case.spec["subject"] | {"plan": result.case.spec["plan"], "chosen": "false"}
        return asked | super().cells(result)

    def write_tables(self, results: Results[QuantizeRow], folder: Path) -> None:
        super().write_tables(results, folder)
        for result in results.cases:
            own = folder / "quantize" / slug(result.case.name)
            for name in result.record.attachments if result.record.status == "ok" else ():
                target = own / name if name == LAYERS_FILE else own / "model" / name
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(result.attachments / name, target)

    def draw(self, results: Results[QuantizeRow], folder: Path) -> None:
        from infersweep.studies.quantize.plots import draw

        draw(results, folder)

    def findings(self, results: Results[QuantizeRow]) -> list[str]:
        return [line for rows in by_entry(results.good_rows).values() for line in findings(rows)]

    def decisions(self, results: Results[QuantizeRow], findings: Sequence[str]) -> list[Decision]:
        return [
            Decision(question=self.question, finding=answer(row), names=[row.name], pictures=self.pictures_of(row.name))
            for row in results.good_rows
            if row.plan == MIXED
        ]


STUDY = QuantizeStudy()
