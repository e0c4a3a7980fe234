"""An analysis in words, for the terminal."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from infersweep.outputs.tables import Row
from infersweep.outputs.terminal import text_table
from infersweep.outputs.wording import counted
from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.sections import total

_SHOWN = 12
_SHOWN_INSTANCES = 80


def describe(analysis: Analysis) -> str:
    return "\n".join(_lines(analysis)) + "\n"


def headline(analysis: Analysis) -> str:
    runs, layers = analysis.structure.runs, analysis.structure.layers
    kernel_ns = total(analysis.ops.kernel_ns)
    time = "no valid timing" if kernel_ns is None else f"{kernel_ns / 1e6:,.3f} ms of kernels"
    return (
        f"{counted(len(analysis.ops), 'op')} on {counted(len(analysis.dump.device.values), 'chip')}, {time}. "
        f"{counted(len(runs.starts), 'run')} of {layers.head_ops:,} head ops, {counted(layers.count, 'layer')} of "
        f"{layers.ops_per_layer:,} and {layers.tail_ops:,} tail ops."
    )


def miss_in_words(row: Row) -> str:
    what = " ".join(filter(None, (row["section"], row["op"], row.get("metric"))))
    if row["verdict"] in ("slower", "faster"):
        return f"{what} is {row['verdict']}: {row['value_ns']:,.0f} ns against {row['target_ns']:,.0f}. {row['detail']}"
    if row["verdict"] == "added":
        return f"{row['section']} {row['op']} is added, and takes {row['value_ns']:,.0f} ns."
    if row["section"] == "dump":
        return str(row["detail"])
    return f"{what} is {row['verdict']}. {row['detail']}"


def _lines(analysis: Analysis) -> Iterator[str]:
    yield f"{analysis.entry.name}: {headline(analysis)}"
    arch = analysis.arch.name if analysis.arch else "unknown"
    yield f"Architecture: {arch}, from {analysis.arch_source}. Runs found by: {analysis.structure.runs.found_by}."
    yield from (f"Note: {note}" for note in analysis.notes())
    for key in ("op", "category"):
        rows = [row | {"us": row.get("kernel_ns") and row["kernel_ns"] / 1e3} for row in analysis.totals(key)]
        yield f"\nKernel time by {key}, over the whole window" + (f" (the top {_SHOWN})" if len(rows) > _SHOWN else "")
        yield text_table(
            rows[:_SHOWN], {key: (key, ""), "count": ("count", ","), "us": ("us", ",.1f"), "share": ("share", ".1%")}
        )
    yield from _layer(analysis)
    if projection := analysis.projection:
        yield (
            f"\nEstimated for {analysis.entry.full_layers} layers: {projection.latency_ms:,.3f} ms a run, "
            f"{projection.tokens_per_s:,.1f} tokens/s at batch {analysis.entry.batch_size}."
        )
    if analysis.checks:
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in Counter(row["verdict"] for row in analysis.checks).items()
        )
        yield f"\nGate {'failed' if analysis.misses else 'passed'}: {counts}."
        yield from (f"  {miss_in_words(row)}" for row in analysis.misses[:_SHOWN_INSTANCES])
        passing = [row for row in analysis.checks if not row["fails"] and row["verdict"] in ("faster", "slower")]
        if shown := [row for row in passing if row["section"] == "run" or row["metric"] == "kernel_duration"]:
            yield "Also changed, the largest first:"
            shown.sort(key=lambda row: -abs(row["value_ns"] - row["target_ns"]) * row.get("layers", math.inf))
            yield from (f"  {miss_in_words(row)}" for row in shown[:_SHOWN])


def _layer(analysis: Analysis) -> Iterator[str]:
    section = "mid" if analysis.structure.layers.count > 1 else "first"
    places = analysis.structure.places(-1, section).max(axis=0)
    figures = [row for row in analysis.instances if (row["run"], row["section"]) == ("trace", section)]
    rows = [
        {"op": name}
        | {key: row[key] / 1e3 for key in ("kernel_avg_ns", "kernel_min_ns", "kernel_max_ns", "op_to_op_avg_ns")}
        | {
            key: analysis.efficiency[key][place]
            for key in ("shape", "flops_percent", "dram_percent", "bound", "advice")
        }
        for name, row, place in zip(analysis.structure.names(section), figures, places, strict=True)
    ]
    title = "A middle layer" if section == "mid" else "The layer"
    slowest = sorted(rows, key=lambda row: -np.nan_to_num(row["kernel_avg_ns"]))
    is_cut = len(rows) > _SHOWN_INSTANCES
    yield f"\n{title} of the last run, in us" + (f" (its {_SHOWN} slowest ops)" if is_cut else "")
    times = {f"kernel_{stat}_ns": (stat, ",.1f") for stat in ("avg", "min", "max")} | {
        "op_to_op_avg_ns": ("gap", ",.1f")
    }
    peaks = {
        "flops_percent": ("FLOP%", ".0f"),
        "dram_percent": ("DRAM%", ".0f"),
        "bound": ("bound", ""),
        "shape": ("shape", ""),
    }
    yield text_table(slowest[:_SHOWN] if is_cut else rows, {"op": ("op", ""), **times, **peaks})
    if advised := [row for row in slowest if row["advice"]][:_SHOWN]:
        yield "\nAdvice, slowest op first"
        yield from (f"  {row['op']} ({row['bound']}): {row['advice']}" for row in advised)
