"""An analysis as files: tables, a targets file, a timeline and the terminal's report."""

import json
from pathlib import Path

import numpy as np

from infersweep.outputs.files import write_atomically
from infersweep.outputs.tables import write_columns, write_table
from infersweep.studies.opdumps import diff_text, gate, sections
from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.diff import Diff
from infersweep.studies.opdumps.rows import DIFF_COLUMNS, TOP_OPS_COLUMNS
from infersweep.studies.opdumps.targets import targets_from
from infersweep.studies.opdumps.text import describe
from infersweep.studies.opdumps.timeline import timeline
from infersweep.studies.opdumps.top_ops import top_ops

_TOTALS = ("count", "invalid_ops", "kernel_ns", "share", "imbalance_ns")


def write_files(analysis: Analysis, diff: Diff | None, folder: Path) -> None:
    structure = analysis.structure
    tables = {
        "instances": (sections.COLUMNS, analysis.instances),
        "layers": (("layer", "ops", "kernel_ns", "op_to_op_ns", "invalid_ops"), structure.layer_times()),
        "by_op": (("op", "category", *_TOTALS), analysis.totals("op")),
        "by_category": (("category", *_TOTALS), analysis.totals("category")),
        "by_input_memory": (("input_memory", *_TOTALS), analysis.totals("input_memory")),
        "chips": (("device", "rows", "kernel_ns"), analysis.chips()),
        **({"gate": (gate.COLUMNS, analysis.checks)} if analysis.checks else {}),
        "top_ops": (TOP_OPS_COLUMNS, top_ops(analysis)),
        **({"diff": (DIFF_COLUMNS, list(diff_text.table_of(diff)))} if diff else {}),
    }
    label = {"synthetic": True} if analysis.dump.is_synthetic else {}
    for name, (columns, rows) in tables.items():
        write_table(folder / f"{name}.csv", (*columns, *label), (row | label for row in rows))
    write_columns(folder / "ops.csv", analysis.columns | {name: np.full(len(analysis.ops), True) for name in label})
    targets = targets_from(analysis.figures, structure.layers.count, analysis.host_ops, analysis.dump.is_synthetic)
    write_atomically(folder / "targets.json", json.dumps(targets, indent=2) + "\n")
    write_atomically(folder / "trace.json", timeline(analysis))
    write_atomically(folder / "report.txt", describe(analysis))
    if diff:
        write_atomically(folder / "diff.txt", diff_text.describe_diff(diff, diff_text.findings_of(diff)))
