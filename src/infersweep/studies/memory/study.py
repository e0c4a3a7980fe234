"""The memory study."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.footprint.spec import MemorySpec
from infersweep.records.cases import Expansion
from infersweep.records.results import Result, Results
from infersweep.studies.handover import MemoryRow
from infersweep.studies.memory import cases
from infersweep.studies.memory.config import MemoryEntry
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "model", "device", "tp", "dp", "ep", "kv_dtype", "status", "kind", "fits", "max_batch_lb", "max_batch_ub",
    "max_context", "kv_tokens", "kv_blocks", "kv_budget_bytes", "shortfall_bytes", "min_tp",
    "params", "weight_bytes", "kv_bytes_per_token", "kv_bytes_per_token_per_card", "state_bytes_per_sequence_per_card",
    "weight_bytes_per_card", "activation_bytes_per_card", "runtime_bytes_per_card", "used_by_others_bytes",
    "device_bytes", "reason", "note", "engine", "model_type", "dtype", "quantization", "mem_coefficient", "block_size",
    "input_length", "output_length", "device_source", "case", "machine", "record",
    "pp", "context", "engine_version", "verdict", "can_run", "kv_budget_low_bytes", "kv_budget_high_bytes",
    "max_batch_lb_low", "max_batch_lb_high", "logged_kv_tokens",
    "cards", "total_batch_lb", "total_batch_ub", "total_kv_tokens", "total_device_bytes",
    "total_batch_lb_low", "total_batch_lb_high", "max_context_low", "max_context_high",
)
# fmt: on
_OF_THE_FIRST_METHOD: dict[str, Any] = {"verdict": "fits", "can_run": True, "cards": 1}
"""What holds for each record that first_method.py keeps."""
_TOTALS = {
    "total_batch_lb": "max_batch_lb",
    "total_batch_lb_low": "max_batch_lb_low",
    "total_batch_lb_high": "max_batch_lb_high",
    "total_batch_ub": "max_batch_ub",
    "total_kv_tokens": "kv_tokens",
}


def _totals(cells: dict[str, Any]) -> dict[str, int]:
    """Over all replicas, each of which has a cache of its own."""
    totals = {total: cells["dp"] * cells[each] for total, each in _TOTALS.items() if cells.get(each) is not None}
    return totals | ({"total_device_bytes": cells["cards"] * cells["device_bytes"]} if cells["device_bytes"] else {})


class MemoryStudy(Study[Entries[MemoryEntry], MemorySpec, MemoryRow]):
    name = "memory"
    title = "Memory"
    question = "Does it fit, and for how many users?"
    main_plots = ("batch_vs_context", "breakdown")
    description = "Memory bounds of models on cards."
    columns = _COLUMNS
    intervals = {
        "kv_budget_bytes": ("kv_budget_low_bytes", "kv_budget_high_bytes"),
        "max_batch_lb": ("max_batch_lb_low", "max_batch_lb_high"),
        "max_context": ("max_context_low", "max_context_high"),
    }
    metrics = {
        "weight_bytes": Judged("lower"),
        "kv_tokens": Judged("higher"),
        "max_batch_lb": Judged("higher"),
        "max_batch_ub": Judged("higher"),
    }
    views = [
        View(
            table="memory",
            title="Deployments",
            columns="name model device tp pp dp kv_dtype context status kind verdict max_batch_lb max_batch_lb_low "
            "max_batch_lb_high cards total_batch_lb max_context",
            choices="model device verdict",
        )
    ]

    def expand(self, section: list[MemoryEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning)

    def cells(self, result: Result) -> dict[str, Any]:
        spec = result.case.spec
        device = spec["device"]
        asked = spec | {
            "device": device["name"] if isinstance(device, dict) else device,
            "has_own_kv_dtype": spec["kv_dtype"] != "auto",
            "engine_version": spec["settings"].get("engine_version"),
        }
        cells: dict[str, Any] = {"pp": 1} | asked | super().cells(result)
        if result.record.status != "ok":
            return cells
        cells = {**_OF_THE_FIRST_METHOD, **cells}
        cells |= {key: round(cells[key]) for key in self._ends if cells.get(key) is not None}
        return cells | _totals(cells) | {"note": f"{cells['note']} {cells.get('entry_note', '')}".strip()}

    @property
    def _ends(self) -> list[str]:
        return [column for ends in self.intervals.values() for column in ends]

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[MemorySpec]]:
        from infersweep.studies.memory.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[MemoryRow], folder: Path) -> None:
        from infersweep.studies.memory.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[MemoryRow], folder: Path) -> None:
        from infersweep.studies.memory.table import write

        write(results, self.columns, folder)

    def findings(self, results: Results[MemoryRow]) -> list[str]:
        from infersweep.studies.memory.table import findings

        return findings(results)


STUDY = MemoryStudy()
