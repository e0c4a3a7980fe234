"""The op-dump study."""

import json
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from infersweep.execution.worker import RunCase, Workspace
from infersweep.outputs.files import slug
from infersweep.records.cases import Expansion
from infersweep.records.results import Results
from infersweep.studies.opdumps import cases
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.rows import DumpRow
from infersweep.studies.study import Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "status", "kind", "synthetic", "arch", "devices", "ops", "kernel_ns", "invalid_ops",
    "runs", "layers", "ops_per_layer", "head_ops", "tail_ops", "first_layer_ops", "run_ops", "run_kernel_ns", "gap_ns",
    "projected_ms", "projected_tokens_per_s", "gate", "gate_misses", "reason", "note",
    "rows", "blank_rows", "corrupt_rows", "host_ops", "arch_source", "runs_found_by", "case", "machine", "record",
)
# fmt: on


class DumpStudy(Study[Entries[DumpEntry], DumpEntry, DumpRow]):
    name = "opdumps"
    title = "Op dumps"
    description = "Tenstorrent profiler dumps."
    columns = _COLUMNS
    has_one_case_per_entry = True  # Its label is the dump's file, which may be named after its date.
    metrics = {
        "kernel_ns": Judged("lower", "device_time", needs_same="runs"),  # A sum over more runs is not slower.
        "run_kernel_ns": Judged("lower", "device_time"),
        "projected_ms": Judged("lower"),
    }
    views = [
        View(
            table="opdumps",
            title="Dumps",
            columns="name status kind synthetic arch devices ops kernel_ns runs layers projected_ms gate",
        )
    ]

    def expand(self, section: list[DumpEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[DumpEntry]]:
        from infersweep.studies.opdumps.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[DumpRow], folder: Path) -> None:
        from infersweep.studies.opdumps.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[DumpRow], folder: Path) -> None:
        super().write_tables(results, folder)
        for result in (result for result in results.cases if result.record.status == "ok"):
            own = folder / "opdumps" / slug(result.case.name)
            shutil.copytree(result.attachments, own)
            if (analysed_as := result.record.spec["name"]) != result.case.name:
                _retitle(own, analysed_as, result.case.name)

    def findings(self, results: Results[DumpRow]) -> list[str]:
        lines = []
        for row in results.good_rows:
            name = row.name + (" (synthetic)" if row.synthetic else "")
            lines.append(f"{name}: {row.headline}" + (" The gate passed." if row.gate_misses == 0 else ""))
            if row.invalid_ops:
                lines.append(f"{name}: {row.invalid_ops:,} ops have no valid timing, and are missing from the sums.")
        return lines

    def problems(self, results: Results[DumpRow]) -> list[str]:
        return [
            f"{row.name}: {row.gate_misses} gate checks failed, all in opdumps/{slug(row.name)}/gate.csv:"
            + "".join(f"\n    {miss}" for miss in row.misses)
            for row in results.good_rows
            if row.gate_misses
        ]


def _retitle(folder: Path, old: str, new: str) -> None:
    """Two files begin with the name of the entry that they were made for. Renaming it analyses nothing again."""
    report, trace = folder / "report.txt", folder / "trace.json"
    report.write_bytes(new.encode() + report.read_bytes().removeprefix(old.encode()))
    before, after = (f'"args": {{"name": {json.dumps(name)[:-1]}'.encode() for name in (old, new))
    trace.write_bytes(trace.read_bytes().replace(before, after, 1))


STUDY = DumpStudy()
