"""tables/matmul.csv, its three comparisons, and each entry's profiles."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug
from infersweep.outputs.tables import Row, write_table
from infersweep.records.cells import PROVENANCE_COLUMNS, common_cells, interval_cells
from infersweep.records.record import Result
from infersweep.studies.matmul import comparisons
from infersweep.studies.matmul.cases import recipe_label

# fmt: off
COLUMNS = (
    "name", "shape_name", "m", "k", "n", "quantization", "sparsity", "model_type", "dtype", "device", "compiled",
    "status", "kind", "time_ms", "time_low_ms", "time_high_ms", "baseline_ms", "speedup", "speedup_low", "speedup_high",
    "tflops", "gbps", "roofline_share", "sqnr_db", "pruning_sqnr_db", "weight_bytes", "peak_memory_bytes",
    "reason", "note", "mode", "compile_mode", "density", "kernel", "weight_type", "kernels",
    "cache", "timer", "samples", "stopped_by", "calls_per_sample", "copies", "threads", "other_load_percent",
    "sm_clock_mhz", "throttled", "flops_per_byte", "peak_tflops", "peak_gbps",
    "profiler_json_path", "memory_profile_path", "memory_visualization_path", "device_name", "case",
    *PROVENANCE_COLUMNS,
)
# fmt: on

_LOOSE_RATIO = 1.1 / 0.9

# A case's attachment, with the column that names its copy and the folder that holds it.
_PROFILES = {
    "profile.json": ("profiler_json_path", "profiler"),
    "memory_profile.json": ("memory_profile_path", "memory_profiler"),
    "memory_profile.pickle": ("memory_profile_path", "memory_profiler"),
    "memory_profile.html": ("memory_visualization_path", "memory_profiler"),
}


def rows(results: Sequence[Result]) -> list[Row]:
    return [
        {
            **result.case.spec,
            "compiled": bool(result.case.spec.get("compile_mode")),
            "recipe": recipe_label(result.case.spec.get("quantization", ""), result.case.spec.get("sparsity")),
            **common_cells(result),
            **interval_cells(result, "time_ms", "time_low_ms", "time_high_ms"),
            **interval_cells(result, "speedup", "speedup_low", "speedup_high"),
        }
        for result in results
    ]


def write(results: Sequence[Result], output_dir: Path) -> None:
    table = rows(results)
    for result, row in zip(results, table, strict=True):
        if row["status"] == "ok" and (row["profile"] or row["profile_memory"]):
            row |= _copy_profiles(result, row, output_dir)
    for way in comparisons.WAYS:
        write_table(
            output_dir / f"tables/matmul_by_{way}.csv", comparisons.columns(way), comparisons.compare(table, way)
        )
    write_table(output_dir / "tables/matmul.csv", COLUMNS, table)


def findings(results: Sequence[Result]) -> list[str]:
    measured = [row for row in rows(results) if row["kind"] == "measured"]
    lines = []
    for name in dict.fromkeys(row["name"] for row in measured):
        recipes = [row for row in measured if row["name"] == name and row["recipe"] != "baseline"]
        if faster := [row for row in recipes if row["speedup_low"] > 1]:
            best = max(faster, key=lambda row: row["speedup"])
            lines.append(
                f"{name}: {len(faster)} of {len(recipes)} measured cases beat the baseline. Most: {best['case']}, "
                f"{best['speedup']:.2f}x ({best['speedup_low']:.2f} to {best['speedup_high']:.2f}), "
                f"SQNR {best['sqnr_db']:.0f} dB."
            )
        elif recipes:
            lines.append(f"{name}: none of {len(recipes)} measured cases beats the baseline.")
    if noise := [abs(row["speedup"] - 1) for row in measured if row["recipe"] == "baseline"]:
        lines.append(f"Noise floor: the baseline differs from its own copy by at most {max(noise):.1%}.")
    if loose := [row for row in measured if row["speedup_high"] > _LOOSE_RATIO * row["speedup_low"]]:
        lines.append(
            f"{len(loose)} speed-ups are uncertain by more than 10%. On a quieter host, raise timing.max_time_s, or "
            "delete the files in those rows' record column, and run again."
        )
    if noted := [row for row in measured if row["note"]]:
        lines.append(f"{len(noted)} measured rows have a note. The first: {noted[0]['note']}")
    return lines


def _copy_profiles(result: Result, row: Row, output_dir: Path) -> Row:
    """Gives them names that say what they are. The originals stay with the record."""
    stem = f"{row['m']}_{row['k']}_{row['n']}_quant_{row['quantization']}_sparsity_{row['sparsity']}".replace(":", "-")
    cells = {}
    for name, (column, folder) in _PROFILES.items():
        if (source := result.attachments / name).exists():
            target = Path(
                "matmul", slug(row["name"]), folder, f"{stem}_{'compiled' if row['compiled'] else 'eager'}_{name}"
            )
            (output_dir / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, output_dir / target)
            cells[column] = str(target)
    return cells
