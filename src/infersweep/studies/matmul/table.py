"""tables/matmul.csv, its three comparisons, and each entry's profiles."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug
from infersweep.outputs.tables import Row, write_table
from infersweep.outputs.wording import counted
from infersweep.records.results import Result, Results, by_entry
from infersweep.studies.handover import MatmulRow
from infersweep.studies.matmul import comparisons

_LOOSE_RATIO = 1.1 / 0.9

# A case's attachment, with the column that names its copy and the folder that holds it.
_PROFILES = {
    "profile.json": ("profiler_json_path", "profiler"),
    "memory_profile.json": ("memory_profile_path", "memory_profiler"),
    "memory_profile.pickle": ("memory_profile_path", "memory_profiler"),
    "memory_profile.html": ("memory_visualization_path", "memory_profiler"),
}


def write(results: Results[MatmulRow], columns: Sequence[str], folder: Path) -> None:
    table = [cells | _copy_profiles(result, row, folder) for result, row, cells in results]
    for way in comparisons.WAYS:
        write_table(folder / f"tables/matmul_by_{way}.csv", comparisons.columns(way), comparisons.compare(table, way))
    write_table(folder / "tables/matmul.csv", columns, table)


def findings(results: Results[MatmulRow]) -> list[str]:
    measured = [row for row in results.rows if row.kind == "measured"]
    lines = []
    for name, own in by_entry(measured).items():
        recipes = [row for row in own if row.recipe != "baseline"]
        if faster := [row for row in recipes if row.speedup_low > 1]:
            best = max(faster, key=lambda row: row.speedup)
            lines.append(
                f"{name}: {best.case} gains most, at {best.speedup:.2f}x ({best.speedup_low:.2f} to "
                f"{best.speedup_high:.2f}) and an SQNR of {best.sqnr_db:.0f} dB. The baseline is beaten in "
                f"{len(faster)} of {counted(len(recipes), 'measured case')}."
            )
        elif recipes:
            lines.append(f"{name}: no recipe beats the baseline, in {counted(len(recipes), 'measured case')}.")
    if noise := [abs(row.speedup - 1) for row in measured if row.recipe == "baseline"]:
        lines.append(f"Noise floor: the baseline differs from its own copy by at most {max(noise):.1%}.")
    if loose := [row for row in measured if row.speedup_high > _LOOSE_RATIO * row.speedup_low]:
        lines.append(
            f"The speed-up is uncertain by more than 10% in {counted(len(loose), 'case')}. Raise timing.max_time_s, or "
            "measure again on a quieter host, with --again NAME."
        )
    if noted := [row for row in measured if row.note]:
        lines.append(f"There is a note on {counted(len(noted), 'measured row')}. The first: {noted[0].note}")
    return lines


def _copy_profiles(result: Result, row: MatmulRow, output_dir: Path) -> Row:
    """Gives them names that say what they are. The originals stay with the record."""
    stem = f"{row.m}_{row.k}_{row.n}_quant_{row.quantization}_sparsity_{row.sparsity}".replace(":", "-")
    cells = {}
    for name, (column, folder) in _PROFILES.items():
        if row.status == "ok" and name in result.record.attachments:
            target = Path("matmul", slug(row.name), folder, f"{stem}_{'compiled' if row.compiled else 'eager'}_{name}")
            (output_dir / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(result.attachments / name, output_dir / target)
            cells[column] = str(target)
    return cells
