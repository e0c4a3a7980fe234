"""The memory study."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Expansion
from infersweep.records.results import Result, Results
from infersweep.studies.handover import MemoryRow
from infersweep.studies.memory import cases
from infersweep.studies.memory.config import MemoryEntry
from infersweep.studies.memory.spec import MemorySpec
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "model", "device", "tp", "dp", "ep", "kv_dtype", "status", "kind", "fits", "max_batch_lb", "max_batch_ub",
    "max_context", "kv_tokens", "kv_blocks", "kv_budget_bytes", "shortfall_bytes", "min_tp",
    "params", "weight_bytes", "kv_bytes_per_token", "kv_bytes_per_token_per_card", "state_bytes_per_sequence_per_card",
    "weight_bytes_per_card", "activation_bytes_per_card", "runtime_bytes_per_card", "used_by_others_bytes",
    "device_bytes", "reason", "note", "engine", "model_type", "dtype", "quantization", "mem_coefficient", "block_size",
    "input_length", "output_length", "device_source", "case", "machine", "record",
)
# fmt: on


class MemoryStudy(Study[Entries[MemoryEntry], MemorySpec, MemoryRow]):
    name = "memory"
    title = "Memory"
    description = "Memory bounds of models on cards."
    columns = _COLUMNS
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
            columns="name model device tp kv_dtype status kind fits max_batch_lb max_batch_ub max_context kv_tokens",
            choices="model device fits",
        )
    ]

    def expand(self, section: list[MemoryEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def cells(self, result: Result) -> dict[str, Any]:
        spec = result.case.spec
        return spec | {"has_own_kv_dtype": spec["kv_dtype"] != "auto"} | super().cells(result)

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
