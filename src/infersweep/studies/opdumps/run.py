"""Analyses one dump in the worker."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infersweep.execution import leases
from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.record import Metric, Outcome
from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.dump import read_dump
from infersweep.studies.opdumps.files import write_files
from infersweep.studies.opdumps.sections import total
from infersweep.studies.opdumps.synthetic import write_synthetic
from infersweep.studies.opdumps.text import headline, miss_in_words


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[DumpEntry]]:
    with leases.shared_host():
        yield _analyse


def _analyse(entry: DumpEntry, folder: Path) -> Outcome:
    shutil.rmtree(folder, ignore_errors=True)
    if entry.synthetic:
        write_synthetic(entry.synthetic, folder / "synthetic.csv")
    analysis = Analysis(
        read_dump(entry.path or [folder / "synthetic.csv"], entry.start_signpost, entry.end_signpost), entry
    )
    write_files(analysis, folder)
    dump, runs, layers = analysis.dump, analysis.structure.runs, analysis.structure.layers
    last_run = analysis.ops.kernel_ns[runs.starts[-1] : runs.starts[-1] + runs.length]
    times_ns = {"kernel_ns": total(analysis.ops.kernel_ns), "gap_ns": analysis.gap_ns, "run_kernel_ns": total(last_run)}
    metrics = {name: Metric(value=value, unit="ns") for name, value in times_ns.items() if value is not None}
    counts = {
        "ops": len(analysis.ops),
        "invalid_ops": analysis.invalid_ops,
        "runs": len(runs.starts),
        "layers": layers.count,
    }
    counts |= {"gate_misses": len(analysis.misses)} if analysis.checks else {}
    metrics |= {name: Metric(value=count, unit="count", kind="computed") for name, count in counts.items()}
    if projection := analysis.projection:
        metrics["projected_ms"] = Metric(value=projection.latency_ms, unit="ms", kind="estimated")
        metrics["projected_tokens_per_s"] = Metric(value=projection.tokens_per_s, unit="tokens/s", kind="estimated")
    return Outcome(
        kind="computed" if dump.is_synthetic else "imported",
        notes=list(analysis.notes()),
        metrics=metrics,
        details={
            "arch": analysis.arch and analysis.arch.name,
            "arch_source": analysis.arch_source,
            "synthetic": dump.is_synthetic,
            "devices": len(dump.device.values),
            "rows": len(dump.line),
            "blank_rows": analysis.blank_rows,
            "corrupt_rows": analysis.corrupt_rows,
            "host_ops": len(dump.host_ops.codes),
            "runs_found_by": runs.found_by,
            "run_ops": runs.length,
            "head_ops": layers.head_ops,
            "first_layer_ops": layers.first_layer_ops,
            "ops_per_layer": layers.ops_per_layer,
            "tail_ops": layers.tail_ops,
            "gaps_are_the_devices": analysis.structure.gaps_are_the_devices,
            "gate": ("failed" if analysis.misses else "passed") if analysis.checks else None,
            "misses": [miss_in_words(row) for row in analysis.misses[:5]],
            "headline": headline(analysis),
        },
    )
