"""Up to five plots for each dump."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import GREY, Palette
from infersweep.records.results import Results
from infersweep.studies.opdumps.architectures import FIDELITIES
from infersweep.studies.opdumps.efficiency import IMPOSSIBLE_PERCENT
from infersweep.studies.opdumps.op_kinds import stem
from infersweep.studies.opdumps.rows import DumpRow

_SHOWN_OPS = 15
_LABELLED_MATMULS = 8
_SLOWER, _FASTER = "#d55e00", "#009e73"
_CATEGORIES = Palette(["Compute", "CCL", "TM", "DM"])
_MEANINGS = {"CCL": "CCL (between chips)", "TM": "TM (tensor layout)", "DM": "DM (data movement)"}
_BLUE = _CATEGORIES.style("Compute")["color"]


def draw(results: Results[DumpRow], folder: Path) -> None:
    for result, row, _ in results:
        if row.kernel_ns is None:
            continue
        source = "SYNTHETIC timings" if row.synthetic else plotting.shorten(row.case, 80)
        caption = f"{plotting.shorten(row.name)}: {source}."
        if row.invalid_ops:
            caption += f" {row.invalid_ops:,} ops without a valid timing are left out."
        for title, plot in {
            "time_by_op": _by_op,
            "time_per_layer": _per_layer,
            "imbalance": _imbalance,
            "roofline": _roofline,
            "diff": _waterfall,
        }.items():
            if figure := plot(row, result.attachments, caption):
                plotting.save(figure, folder / f"{slug(row.name)}_{title}.png")


def _read(attachments: Path, name: str) -> pd.DataFrame:
    text = dict.fromkeys(("op", "layer", "device", "fidelity", "bound", "shape"), str)
    return pd.read_csv(attachments / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""])


def _by_op(dump: DumpRow, attachments: Path, caption: str) -> Figure:
    rows = _read(attachments, "by_op").dropna(subset="kernel_ns")
    if rest := len(rows[_SHOWN_OPS:]):
        caption += f" The {rest} other ops take {rows['share'][_SHOWN_OPS:].sum():.1%}."
    rows = rows[:_SHOWN_OPS]
    figure, (axes,) = plotting.panels(1, "Which ops take the time?", caption)
    bars = _op_bars(axes, rows, "kernel_ns", "Kernel time over the whole window (ms)")
    axes.bar_label(bars, [f"{row.share:.0%}, {row.count:,}x" for row in rows.itertuples()], padding=3, fontsize=7)
    axes.margins(x=0.25)
    handles = [
        Patch(color=_CATEGORIES.style(name)["color"], label=_MEANINGS.get(name, name))
        for name in rows["category"].unique()
    ]
    axes.legend(handles=handles, loc="lower right")
    return figure


def _per_layer(dump: DumpRow, attachments: Path, caption: str) -> Figure:
    rows, with_gaps = _read(attachments, "layers").fillna(0), dump.gaps_are_the_devices
    caption += " The last run." + ("" if with_gaps else " It is not traced, so the gaps between ops are left out.")
    figure, (axes,) = plotting.panels(1, "How long does each layer take?", caption)
    places = np.arange(len(rows))
    axes.bar(places, rows["kernel_ns"] / 1e3, color=_BLUE, label="kernels")
    if with_gaps:
        axes.bar(
            places, rows["op_to_op_ns"] / 1e3, bottom=rows["kernel_ns"] / 1e3, color="#bbbbbb", label="gaps between ops"
        )
    step = len(rows) // 16 + 1
    shown = sorted({0, len(rows) - 1, *range(step, len(rows) - step, step)})
    axes.set_xticks(shown, rows["layer"].iloc[shown])
    axes.set(xlabel="Layer", ylabel="Time (µs)", xlim=(min(-1, len(rows) / 2 - 3), max(len(rows), len(rows) / 2 + 2)))
    figure.legend(loc="outside right center")
    return figure


def _imbalance(dump: DumpRow, attachments: Path, caption: str) -> Figure | None:
    chips = _read(attachments, "chips")
    if len(chips) < 2:
        return None
    figure, (by_chip, by_op) = plotting.panels(2, "Which chips, and which ops, are out of balance?", caption)
    by_chip.bar(chips["device"], chips["kernel_ns"] / 1e6, color=GREY)
    by_chip.set(xlabel="Chip", ylabel="Kernel time (ms)")
    by_chip.tick_params("x", labelrotation=90 if len(chips) > 12 else 0, labelsize=6 if len(chips) > 24 else 9)
    _op_bars(
        by_op,
        _read(attachments, "by_op").nlargest(8, "imbalance_ns"),
        "imbalance_ns",
        "Slowest chip less fastest, summed (ms)",
    )
    return figure


def _roofline(dump: DumpRow, attachments: Path, caption: str) -> Figure | None:
    """Each op has its own ceilings, set by its cores and fidelity. As shares of them, all fit under one roof."""
    ops = _read(attachments, "ops").dropna(subset=["flops_percent", "dram_percent"])
    ops = ops[ops["flops_percent"] > 0]
    if ops.empty:
        return None
    intensity = ops["flops_percent"] / ops["dram_percent"].where(ops["dram_percent"] > 0)
    edge = max(10, np.nan_to_num(intensity.max()) * 3)
    caption += f" Each matmul against the {dump.arch} peaks for its own cores and fidelity."
    caption += " Those that use no DRAM are at the right edge." if intensity.isna().any() else ""
    figure, (axes,) = plotting.panels(1, "How close are the matmuls to the chip's limits?", caption)
    roof = np.array([min(0.1, np.nan_to_num(intensity.min(), nan=1) / 3), 1, edge])
    axes.plot(roof, 100 * np.minimum(roof, 1), color="black", linewidth=1, label="peak")
    axes.plot(roof, 65 * np.minimum(roof, 1), color=GREY, linewidth=1, linestyle=":", label="65%: counts as bound")
    palette = Palette(FIDELITIES)
    for fidelity, rows in ops.assign(x=intensity.fillna(edge)).groupby("fidelity"):
        style = palette.style(fidelity)
        style.update(linestyle="none", alpha=0.6, label=fidelity)
        axes.plot(
            rows["x"],
            rows["flops_percent"],
            **style,
        )
    _number_the_largest(axes, ops.assign(x=intensity.fillna(edge)))
    axes.set(xlabel="FLOP per DRAM byte, relative to the ridge point", ylabel="FLOP/s, as a share of the peak")
    plotting.log_axis(axes, "x")
    plotting.log_axis(axes, "y", "%")
    figure.set_figwidth(figure.get_figwidth() + 2.5)
    figure.legend(loc="outside right center")
    return figure


def _number_the_largest(axes: Axes, ops: pd.DataFrame) -> None:
    """Each points at the slowest op of its shape, and the legend says what it stands for."""
    groups = ops.fillna({"shape": ""}).sort_values("kernel_ns").groupby(["op", "shape"])
    kinds = groups.agg(x=("x", "last"), y=("flops_percent", "last"), ns=("kernel_ns", "sum"))
    for number, ((op, shape), kind) in enumerate(kinds.nlargest(_LABELLED_MATMULS, "ns").iterrows(), 1):
        angle = 2.4 * number  # The golden angle keeps the numbers of neighbouring points apart.
        offset, leader = (20 * np.cos(angle), 20 * np.sin(angle)), {"arrowstyle": "-", "linewidth": 0.6}
        axes.annotate(str(number), (kind["x"], kind["y"]), offset, textcoords="offset points", arrowprops=leader)
        flag = " (impossible)" if kind["y"] > IMPOSSIBLE_PERCENT * min(1, kind["x"]) else ""
        axes.plot([], [], " ", label=f"{number}  {plotting.shorten(stem(op), 20)} {shape}{flag}")


def _waterfall(dump: DumpRow, attachments: Path, caption: str) -> Figure | None:
    if not dump.diff:
        return None
    steps = [(plotting.shorten(label, 44), ns / 1e3) for label, _, ns in dump.findings]
    net_us = dump.delta_ns / 1e3
    labels, steps_us = zip(*steps, ("All other ops", net_us - sum(us for _, us in steps)), strict=True)
    figure, (axes,) = plotting.panels(1, "What changed since the baseline?", f"{caption} {dump.diff_verdict}")
    figure.set_size_inches(9, 2 + 0.3 * len(labels))
    colours = [*(_SLOWER if us > 0 else _FASTER for us in steps_us[:-1]), "#bbbbbb", "black"]
    ends_us = np.cumsum(steps_us)
    places = np.arange(len(labels) + 1)
    bars = axes.barh(places, [*steps_us, net_us], left=[*(ends_us - steps_us), 0], color=colours)
    noise_us = dump.noise * dump.baseline_ns / 1e3
    axes.barh(places[-1], 2 * noise_us, left=-noise_us, color="#dddddd", zorder=0, label="what noise could explain")
    axes.legend(loc="best")
    axes.vlines(ends_us, places[:-1], places[1:], color=GREY, linewidth=0.6)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.bar_label(bars, [f"{us:+,.1f}" for us in (*steps_us, net_us)], padding=3, fontsize=8)
    axes.set_yticks(places, [*labels, "Net change"])
    axes.set_xlabel("Change in one run's kernel time (µs)")
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.invert_yaxis()
    return figure


def _op_bars(axes: Axes, rows: pd.DataFrame, column: str, label: str) -> BarContainer:
    colours = [_CATEGORIES.style(name)["color"] for name in rows["category"]]
    bars = axes.barh(range(len(rows)), rows[column] / 1e6, color=colours)
    axes.set_yticks(range(len(rows)), [plotting.shorten(stem(name), 32) for name in rows["op"]])
    axes.invert_yaxis()
    axes.set_xlabel(label)
    return bars
