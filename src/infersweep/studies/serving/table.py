"""tables/serving.csv, and each entry's folder."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug
from infersweep.outputs.tables import write_table
from infersweep.outputs.wording import counted
from infersweep.records.results import Results
from infersweep.studies.serving import agreement, grid
from infersweep.studies.serving.planner import write_planner_files
from infersweep.studies.serving.rows import ServingRow
from infersweep.studies.serving.sweep import Sweep


def write(results: Results[ServingRow], columns: Sequence[str], folder: Path) -> None:
    sweeps, fitted = Sweep.split(results.rows), {}
    for sweep in sweeps:
        write_planner_files(sweep, folder / "serving" / slug(sweep.name))
        for row, residual in zip(sweep.prefill, sweep.fit.residuals if sweep.fit else (), strict=False):
            fitted[row] = {"fit_ms": row.ttft_ms * (1 + residual), "fit_residual": residual}
    write_table(folder / "tables/serving.csv", columns, (cells | fitted.get(row, {}) for _, row, cells in results))
    if points := [vars(point) for pair in agreement.pairs(sweeps) for point in pair.points]:
        write_table(folder / "tables/serving_estimates.csv", list(points[0]), points)


def findings(results: Results[ServingRow]) -> list[str]:
    sweeps, lines = Sweep.split(results.rows), []
    for sweep in sweeps:
        if sweep.prefill:
            first, last = sweep.prefill[0], sweep.prefill[-1]
            ends = " and ".join(dict.fromkeys(_ttft_in_words(row) for row in (first, last)))
            fit = f" The fit is within {sweep.fit.worst_residual:.1%}." if sweep.fit else ""
            if len(sweep.prefill) < grid.MIN_POINTS:
                fit = f" A fit takes {grid.MIN_POINTS} lengths."
            lines.append(f"{sweep.name}: {first.kind} TTFT is {ends}.{fit}")
        if sweep.decode:
            best = max(sweep.decode, key=lambda row: row.thpt_per_gpu)
            lines.append(
                f"{sweep.name}: {best.kind} decoding peaks at {best.thpt_per_gpu:,.0f} tokens/s{best.per_gpu}, with "
                f"{best.itl_ms:,.1f} ms between tokens at concurrency {best.streams:g}."
                + ("" if best.max_kv_tokens else " For its KV usage, give decode.max_kv_tokens.")
            )
        if noted := [row.note for row in sweep.rows if row.note]:
            is_general = len(noted) == len(sweep.rows) and len(set(noted)) == 1
            which = (
                ""
                if is_general
                else f"there is a note on {len(noted)} of {counted(len(sweep.rows), 'point')}. The last: "
            )
            lines.append(f"{sweep.name}: {which}{noted[-1]}")
    return lines + [pair.in_words() for pair in agreement.pairs(sweeps)]


def _ttft_in_words(row: ServingRow) -> str:
    has_interval = row.ttft_low_ms and row.ttft_high_ms
    interval = f" ({row.ttft_low_ms:,.1f} to {row.ttft_high_ms:,.1f})" if has_interval else ""
    return f"{row.ttft_ms:,.1f} ms{interval} at {row.tokens:,} tokens"
