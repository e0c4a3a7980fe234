"""Four plots for each entry."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullLocator

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import GREY, Palette
from infersweep.records.results import Results
from infersweep.studies.handover import MatmulRow

Figures = Iterator[tuple[str, Figure]]

_PANELS_PER_PAGE = 12
_LONE_SHAPES_PER_PANEL = 12
_SHAPES_PER_PAGE = 48
_HEAT = LogNorm(1 / 4, 4, clip=True)


def draw(results: Results[MatmulRow], folder: Path) -> None:
    frame = pd.DataFrame([cells for _, row, cells in results if row.m])
    if frame.empty:
        return
    palette = Palette(frame["recipe"], neutral="baseline")
    for name, entry in frame.groupby("name", sort=False):
        good = entry[entry["status"] == "ok"]
        if good.empty:
            continue
        first = good.iloc[0]
        setting = (
            f"{plotting.shorten(name)}: {first['model_type']}, {first['dtype']}, {first['mode']}, "
            f"{first['cache']} cache, on {', '.join(good['device_name'].unique())}."
        )
        for figures in (
            _speedup_against_m(good, setting, palette),
            _heat_map(entry, setting),
            _speedup_against_sqnr(good, setting, palette),
            _roofline(good, setting, palette),
        ):
            for title, figure in figures:
                plotting.save(figure, folder / f"{slug(name)}_{title}.png")


def _speedup_against_m(good: pd.DataFrame, setting: str, palette: Palette) -> Figures:
    # A line joins shapes with the same weight. Weights that were run at a single M share a panel.
    is_series = good.groupby(["k", "n"])["m"].transform("nunique") > 1
    names = "K=" + good["k"].astype(str) + ", N=" + good["n"].astype(str)
    lone = good[~is_series][["m", "k", "n"]].drop_duplicates().sort_values(["m", "k", "n"])
    places = {shape: place for place, shape in enumerate(lone.itertuples(index=False, name=None))}
    place = pd.Series(
        [places.get(shape, -1) for shape in zip(good["m"], good["k"], good["n"], strict=True)], good.index
    )
    names = names.where(is_series, "Single shapes, part " + (place // _LONE_SHAPES_PER_PANEL + 1).astype(str))
    groups = list(good.assign(weight=names, place=place).groupby(["weight", "execution"], sort=False))
    for suffix, page in plotting.pages(groups, _PANELS_PER_PAGE):
        columns = 3 if good["execution"].nunique() == 1 else 4
        figure, panels = plotting.panels(len(page), "Where does a recipe stop paying?", _with_bars(setting), columns)
        for axes, ((weight, execution), rows) in zip(panels, page, strict=True):
            joined = weight.startswith("K=")
            _speedups(axes, rows.sort_values("m"), good, "m" if joined else "place", palette, joined)
            axes.set_title(f"{weight if joined else 'Shapes with one M'}, {execution}")
            (_label_ms if joined else _label_shapes)(axes, rows)
        palette.add_legend(figure, _series(good))
        yield f"speedup_vs_m{suffix}", figure


def _label_ms(axes: Axes, rows: pd.DataFrame) -> None:
    axes.set(xlabel="M (rows of the input)", xscale="log")
    ticks = sorted(rows["m"].unique())
    if len(ticks) > 12:
        plotting.log_axis(axes, "x")
        return
    ticks = ticks[:: (len(ticks) + 6) // 7]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def _label_shapes(axes: Axes, rows: pd.DataFrame) -> None:
    shapes = rows.drop_duplicates("place")
    labels = [f"{shape.m}x{shape.k}x{shape.n}" for shape in shapes.itertuples()]
    axes.set_xticks(shapes["place"], labels, rotation=30, ha="right", fontsize=7)
    axes.set(xlabel="M x K x N", xlim=(shapes["place"].min() - 0.5, shapes["place"].max() + 0.5))


def _speedup_against_sqnr(good: pd.DataFrame, setting: str, palette: Palette) -> Figures:
    finite = good[np.isfinite(good["sqnr_db"])]
    if finite.empty:
        return
    setting = _with_bars(setting) + " One point for each shape."
    if len(finite) < len(good):
        setting += " Exact results have no finite SQNR and are left out."
    if "pruning_sqnr_db" in finite and finite["pruning_sqnr_db"].notna().any():
        # A sparse kernel is nearly exact on its pruned weight. The reader's question includes the pruning.
        noise = 10 ** (-finite["sqnr_db"] / 10) + 10 ** (-finite["pruning_sqnr_db"].fillna(np.inf) / 10)
        finite = finite.assign(sqnr_db=-10 * np.log10(noise))
        setting += " Sparse points include the loss from pruning."
    groups = list(finite.groupby("execution", sort=False))
    figure, panels = plotting.panels(len(groups), "What does the speed cost in accuracy?", setting)
    for axes, (execution, rows) in zip(panels, groups, strict=True):
        _speedups(axes, rows, finite, "sqnr_db", palette, joined=False)
        axes.set(title=execution, xlabel="SQNR against float32 (dB, higher is more accurate)")
    palette.add_legend(figure, _series(finite))
    yield "speedup_vs_sqnr", figure


def _roofline(good: pd.DataFrame, setting: str, palette: Palette) -> Figures:
    groups = list(good.groupby("execution", sort=False))
    setting = _with_bars(setting) + " The lines are ceilings measured on this device."
    figure, panels = plotting.panels(len(groups), "How close to the device's limits?", setting)
    intensity = np.geomspace(good["flops_per_byte"].min() / 2, good["flops_per_byte"].max() * 2, 200)
    for axes, (execution, rows) in zip(panels, groups, strict=True):
        useful = rows["flops_per_byte"] * rows["gbps"] / 1e3  # Unlike `tflops`, it leaves out pruned weights.
        time_ms = rows["time_ms"]
        rows = rows.assign(
            y=useful, low=useful * time_ms / rows["time_high_ms"], high=useful * time_ms / rows["time_low_ms"]
        )
        _points(axes, rows, "flops_per_byte", palette, joined=False)
        roofs = rows[["peak_tflops", "peak_gbps"]].dropna().drop_duplicates()
        for peak_tflops, peak_gbps in roofs.itertuples(index=False):
            axes.plot(intensity, np.minimum(peak_tflops, intensity * peak_gbps / 1e3), color="black", linewidth=1)
        axes.set(title=execution, xlabel="FLOP per byte moved", ylabel="TFLOP/s")
        _label_ceilings(axes, roofs, intensity)
        plotting.log_axis(axes, "x")
        plotting.log_axis(axes, "y")
    palette.add_legend(figure, _series(good))
    yield "roofline", figure


def _label_ceilings(axes: Axes, roofs: pd.DataFrame, intensity: np.ndarray) -> None:
    """Each flat part at its right end, and the slope at its left."""
    if roofs.empty:
        return
    gbps = roofs["peak_gbps"].max()
    start = (intensity[0], min(roofs["peak_tflops"].max(), intensity[0] * gbps / 1e3))
    along: dict[str, Any] = {"rotation_mode": "anchor", "transform_rotates_text": True, "va": "bottom", "size": 8}
    axes.text(*start, f"  memory: {gbps:,.0f} GB/s", rotation=np.degrees(np.arctan(gbps / 1e3)), **along)
    for tflops in roofs["peak_tflops"].unique():
        end = (intensity[-1], min(tflops, intensity[-1] * gbps / 1e3))
        beyond = "" if end[1] == tflops else ", off to the right"
        axes.annotate(
            f"compute: {tflops:.3g} TFLOP/s{beyond}", end, (0, 3), ha="right", textcoords="offset points", size=8
        )


def _heat_map(entry: pd.DataFrame, setting: str) -> Figures:
    sizes = entry["m"].astype(str) + " x " + entry["k"].astype(str) + " x " + entry["n"].astype(str)
    is_mixed = entry["compiled"].any()
    cells = entry.assign(
        shape=sizes.where(entry["shape_name"] == "custom", entry["shape_name"] + "  " + sizes),
        column=entry["recipe"] + (np.where(entry["compiled"], ", compiled", ", uncompiled") if is_mixed else ""),
    )
    columns = {
        name: index for index, name in enumerate(cells.sort_values("compiled", kind="stable")["column"].unique())
    }
    setting += " Blue is faster, red slower. ≈ marks an interval that includes 1. Hatched cells are emulated."
    setting += " * has a note in the table."
    if entry["execution"].str.endswith("replay").any():
        setting += " g was replayed as a CUDA graph: compare it only with others that were."
    for suffix, shapes in plotting.pages(list(cells["shape"].unique()), _SHAPES_PER_PAGE):
        size_in = (max(7.0, 3 + 0.8 * len(columns)), 2.6 + 0.3 * len(shapes))
        figure = plotting.titled_figure(*size_in, "Which recipe speeds up which shape?", setting)
        axes = figure.add_subplot()
        for cell in cells[cells["shape"].isin(shapes)].itertuples():
            _heat_cell(axes, columns[cell.column], shapes.index(cell.shape), cell)
        labels = [plotting.shorten(name, 36) for name in columns]
        axes.set_xticks(range(len(columns)), labels, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shapes)), shapes)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(shapes) - 0.5, -0.5), ylabel="M x K x N")
        axes.grid(False)
        yield f"heatmap{suffix}", figure


def _heat_cell(axes: Axes, x: int, y: int, cell: pd.Series) -> None:
    fill, text, ink = "#f4f4f4", cell.status, GREY if cell.status == "skipped" else "#b00020"
    if cell.status == "ok":
        digits = 2 if cell.speedup >= 0.1 else 3
        text = f"{'≈' if cell.speedup_low <= 1 <= cell.speedup_high else ''}{cell.speedup:.{digits}f}x"
        text += "*" if cell.note and cell.kind == "measured" else ""
        text += " g" if cell.execution.endswith("replay") else ""
        ink = "black"
        if cell.kind == "measured":
            fill = colormaps["RdBu"](0.2 + 0.6 * float(_HEAT(cell.speedup)))  # type: ignore[assignment]
    box = Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill, edgecolor="white")
    if cell.kind == "emulated":
        box.set(hatch="///", edgecolor="#cccccc", linewidth=0)
    axes.add_artist(box).set_in_layout(False)
    axes.text(x, y, text, ha="center", va="center", color=ink, fontsize=8, in_layout=False)


def _speedups(axes: Axes, rows: pd.DataFrame, entry: pd.DataFrame, x: str, palette: Palette, joined: bool) -> None:
    """The whole entry sets the scale, so that its panels can be compared by eye."""
    _points(
        axes, rows.assign(y=rows["speedup"], low=rows["speedup_low"], high=rows["speedup_high"]), x, palette, joined
    )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(yscale="log", ylabel="Speed-up over the baseline")
    axes.set_ylim(min(0.8, entry["speedup_low"].min() / 1.2), max(1.5, entry["speedup_high"].max() * 1.2))
    plotting.log_axis(axes, "y", "x")


def _points(axes: Axes, rows: pd.DataFrame, x: str, palette: Palette, joined: bool) -> None:
    for (recipe, kind), points in rows.groupby(["recipe", "kind"], sort=False):
        style = palette.style(recipe, kind)
        if not joined:
            style["linestyle"] = "none"
        errors = np.maximum(0, [points["y"] - points["low"], points["high"] - points["y"]])
        axes.errorbar(points[x], points["y"], yerr=errors, capsize=2, **style)


def _series(rows: pd.DataFrame) -> list[tuple[str, str]]:
    return list(zip(rows["recipe"], rows["kind"], strict=True))


def _with_bars(setting: str) -> str:
    return f"{setting} Bars are 95% intervals."
