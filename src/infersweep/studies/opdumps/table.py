"""tables/opdumps.csv, and each entry's folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug
from infersweep.outputs.tables import write_table
from infersweep.records.cells import common_cells
from infersweep.records.record import Result

# fmt: off
COLUMNS = (
    "name", "status", "kind", "synthetic", "arch", "devices", "ops", "kernel_ns", "invalid_ops",
    "runs", "layers", "ops_per_layer", "head_ops", "tail_ops", "first_layer_ops", "run_ops", "run_kernel_ns", "gap_ns",
    "projected_ms", "projected_tokens_per_s", "gate", "gate_misses", "reason", "note",
    "rows", "blank_rows", "corrupt_rows", "host_ops", "arch_source", "runs_found_by", "case", "machine", "record",
)
# fmt: on


def write(results: Sequence[Result], output_dir: Path) -> None:
    for result in _good(results):
        shutil.copytree(result.attachments, output_dir / "opdumps" / slug(result.case.name))
    write_table(output_dir / "tables/opdumps.csv", COLUMNS, map(common_cells, results))


def findings(results: Sequence[Result]) -> list[str]:
    lines = []
    for row in map(common_cells, _good(results)):
        name = row["name"] + (" (synthetic)" if row["synthetic"] else "")
        lines.append(f"{name}: {row['headline']}" + (" The gate passed." if row["gate"] == "passed" else ""))
        if row["invalid_ops"]:
            lines.append(f"{name}: {row['invalid_ops']:,} ops have no valid timing, and are missing from the sums.")
    return lines


def problems(results: Sequence[Result]) -> list[str]:
    return [
        f"{row['name']}: {row['gate_misses']} gate checks failed, all in opdumps/{slug(row['name'])}/gate.csv:"
        + "".join(f"\n    {miss}" for miss in row["misses"])
        for row in map(common_cells, _good(results))
        if row["gate"] == "failed"
    ]


def _good(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.record.status == "ok"]
