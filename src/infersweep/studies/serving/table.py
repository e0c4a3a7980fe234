"""tables/serving.csv, and each entry's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.outputs.files import slug
from infersweep.outputs.tables import Row, write_table
from infersweep.records.cells import PROVENANCE_COLUMNS, common_cells, interval_cells
from infersweep.records.record import Metric, Result
from infersweep.studies.serving import agreement
from infersweep.studies.serving.planner import write_planner_files
from infersweep.studies.serving.sweep import Sweep

# fmt: off
COLUMNS = (
    "name", "phase", "isl", "prompt_tokens", "concurrency", "status", "kind",
    "ttft_ms", "ttft_low_ms", "ttft_high_ms", "ttft_mean_ms", "ttft_p90_ms", "ttft_p95_ms", "ttft_p99_ms",
    "fit_ms", "fit_residual", "itl_ms", "itl_low_ms", "itl_high_ms",
    "thpt_per_gpu", "thpt_low_per_gpu", "thpt_high_per_gpu",
    "context_length", "kv_usage", "max_kv_tokens", "achieved_concurrency", "osl", "output_tokens", "reason", "note",
    "samples", "failed_samples", "retries", "cached_tokens", "template_tokens",
    "client_busy_percent", "host_busy_percent",
    "max_kv_source", "state_tokens", "bound",
    "model", "served_model", "dtype", "source", "num_gpus", "case", *PROVENANCE_COLUMNS,
)
# fmt: on


def derive(result: Result) -> Result:
    """Adds the figures that depend on `num_gpus` and `max_kv_tokens`, so that correcting either measures nothing."""
    record, tags = result.record, result.case.tags
    if record.status != "ok":
        return result
    metrics, details, gpus = dict(record.metrics), dict(record.details), tags["num_gpus"]
    if record.spec["phase"] == "prefill":
        ttft, work = metrics["ttft_ms"], 1e3 * (details.get("prompt_tokens") or record.spec["isl"]) / gpus
        value, low, high = (ms and work / ms for ms in (ttft.value, ttft.high, ttft.low))
    else:
        rate = metrics["tokens_per_s"]
        value, low, high = (each and each / gpus for each in (rate.value, rate.low, rate.high))
        if capacity := tags.get("max_kv_tokens") or details.get("max_kv_tokens"):
            details["max_kv_tokens"] = capacity
            usage = details["context_length"] * details["achieved_concurrency"] / capacity
            metrics["kv_usage"] = Metric(value=usage, unit="share")
    metrics["thpt_per_gpu"] = Metric(value=value or 0, unit="tokens/s", low=low, high=high)
    return replace(result, record=record.model_copy(update={"metrics": metrics, "details": details}))


def sweeps(results: Sequence[Result]) -> list[Sweep]:
    return Sweep.split([_row(result) for result in results])


def write(results: Sequence[Result], output_dir: Path) -> None:
    entries = sweeps(results)
    for sweep in entries:
        write_planner_files(sweep, output_dir / "serving" / slug(sweep.name))
        if sweep.fit:
            for row, residual in zip(sweep.prefill, sweep.fit.residuals, strict=True):
                row |= {"fit_ms": row["ttft_ms"] * (1 + residual), "fit_residual": residual}
    write_table(output_dir / "tables/serving.csv", COLUMNS, (row for sweep in entries for row in sweep.rows))
    if pairs := agreement.pairs(entries):
        rows = (row for pair in pairs for row in pair.rows)
        write_table(output_dir / "tables/serving_estimates.csv", agreement.COLUMNS, rows)


def findings(results: Sequence[Result]) -> list[str]:
    lines = []
    for sweep in sweeps(results):
        if sweep.prefill:
            first, last = sweep.prefill[0], sweep.prefill[-1]
            ends = " and ".join(
                dict.fromkeys(f"{row['ttft_ms']:,.1f} ms at {row['tokens']:,} tokens" for row in (first, last))
            )
            fit = f" The fit is within {sweep.fit.worst_residual:.1%}." if sweep.fit else ""
            lines.append(f"{sweep.name}: {first['kind']} TTFT is {ends}.{fit}")
        if sweep.decode:
            best = max(sweep.decode, key=lambda row: row["thpt_per_gpu"])
            lines.append(
                f"{sweep.name}: {best['kind']} decoding peaks at {best['thpt_per_gpu']:,.0f} tokens/s per GPU, with "
                f"{best['itl_ms']:,.1f} ms between tokens at concurrency {best['achieved_concurrency']:g}."
            )
        if noted := [row["note"] for row in sweep.rows if row["note"]]:
            is_general = len(noted) == len(sweep.rows) and len(set(noted)) == 1
            which = "" if is_general else f"{len(noted)} of {len(sweep.rows)} points have a note. The last: "
            lines.append(f"{sweep.name}: {which}{noted[-1]}")
    return lines + [pair.in_words() for pair in agreement.pairs(sweeps(results))]


def problems(results: Sequence[Result]) -> list[str]:
    return [problem for sweep in sweeps(results) for problem in sweep.shortfalls()]


def _row(result: Result) -> Row:
    spec = result.case.spec
    return {
        "phase": spec["phase"],  # A question that failed has the phase of the points that it stands for in its tags.
        "isl": spec.get("isl"),
        "osl": spec.get("osl"),
        "concurrency": spec.get("concurrency", 1),
        "tokens": result.record.details.get("prompt_tokens") or spec.get("isl"),
        **common_cells(result),
        **interval_cells(result, "ttft_ms", "ttft_low_ms", "ttft_high_ms"),
        **interval_cells(result, "itl_ms", "itl_low_ms", "itl_high_ms"),
        **interval_cells(result, "thpt_per_gpu", "thpt_low_per_gpu", "thpt_high_per_gpu"),
    }
