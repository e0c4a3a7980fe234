"""Analyses one dump in the worker."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.execution import leases
from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.record import Metric, Outcome
from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.diff import Diff
from infersweep.studies.opdumps.diff_text import findings_of, notes_on, verdict_in_words
from infersweep.studies.opdumps.dump import read_dump
from infersweep.studies.opdumps.files import write_files
from infersweep.studies.opdumps.gate import OLD_RULES_WARNING
from infersweep.studies.opdumps.samples import Samples
from infersweep.studies.opdumps.sections import total
from infersweep.studies.opdumps.synthetic import write_synthetic
from infersweep.studies.opdumps.text import headline, miss_in_words

_KEPT_FINDINGS = 14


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
    diff = Diff(_baseline(entry), analysis.samples, entry.tolerance_ns) if entry.baseline else None
    write_files(analysis, diff, folder)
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
        notes=[*analysis.notes(), *(notes_on(diff) if diff else ())],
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
            **_of_the_gate(analysis),
            **(_of_the_diff(diff) if diff else {}),
        },
    )


def _baseline(entry: DumpEntry) -> Samples:
    dump = read_dump(entry.baseline or [], entry.start_signpost, entry.end_signpost)
    try:
        return Analysis(dump, entry.model_copy(update={"targets": None})).samples
    except InputError as error:
        raise InputError(f"In the baseline: {error}") from None


def _of_the_gate(analysis: Analysis) -> dict[str, str]:
    if analysis.checks and not analysis.targets.fail_on:
        return {"gate_warning": OLD_RULES_WARNING}
    faster = next((row for row in analysis.checks if (row["section"], row["verdict"]) == ("run", "faster")), None)
    return {"gate_change": f"A run is {-faster['change']:.1%} faster than its targets."} if faster else {}


def _of_the_diff(diff: Diff) -> dict[str, Any]:
    return {
        "diff": "slower" if diff.is_slower else "not slower",
        "diff_verdict": verdict_in_words(diff),
        "baseline_ns": diff.old_ns,
        "delta_ns": diff.net_ns,
        "change": diff.net_ns / diff.old_ns,
        "noise": diff.noise_ns / diff.old_ns,
        "findings": [
            (f"{each.what}, {each.verdict}", each.in_words(), each.delta_ns)
            for each in findings_of(diff)[:_KEPT_FINDINGS]
        ],
    }
