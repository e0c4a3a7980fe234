"""Two plots for each entry: KL against size or time, and a map of the layers' recipes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import GREY, Palette
from infersweep.outputs.tables import read_table
from infersweep.recipes.plans import MIXED
from infersweep.records.results import Results, by_entry
from infersweep.studies.quantize.rows import LAYERS_FILE, QuantizeRow

_NUMBERED = re.compile(r"(?:^|\.)(\d+)\.(.+)")


def draw(results: Results[QuantizeRow], folder: Path) -> None:
    palette = Palette((row.plan for row in results.rows if row.plan != MIXED), neutral="baseline")
    entries = by_entry(results.good_rows)
    for result, row, _ in results:
        if row.status == "ok" and row.plan == MIXED:
            plotting.save(_front(row, entries[row.name], palette), folder / f"{slug(row.name)}_front.png")
            layers = read_table(result.attachments / LAYERS_FILE)
            plotting.save(_layer_map(row, layers, palette), folder / f"{slug(row.name)}_layers.png")


def _front(mixed: QuantizeRow, rows: Sequence[QuantizeRow], palette: Palette) -> Figure:
    is_timed = mixed.minimize != "bytes"
    unit = 1 if is_timed else 1e6
    setting = (
        f"{plotting.shorten(mixed.model, 70)} in {mixed.dtype}. Points are measured on {mixed.test_tokens:,} unseen "
        "tokens, and bars are 95% intervals. The front is estimated from the layers' scores."
    )
    setting += f" Times are sums of the matmul study's, on {mixed.device_name}." if is_timed else ""
    figure, (axes,) = plotting.panels(1, f"How {'fast' if is_timed else 'small'} can it be within the budget?", setting)
    front = [(cost / unit, kl) for cost, kl in mixed.front if kl > 0]
    if front:
        axes.plot(*zip(*front, strict=True), color=GREY, linestyle="--", linewidth=1, label="the front (estimated)")
    axes.axhline(mixed.max_kl, color="#b00020", linewidth=1, label=f"the budget, {mixed.max_kl:g}")
    lowest = min([mixed.max_kl, *(row.kl_low or row.kl for row in rows if row.kl)]) / 4
    labels: dict[tuple[float, float], list[tuple[str, float, float]]] = {}  # Points that coincide share one.
    for row in rows:
        cost = mixed.products_ms.get(row.plan, math.nan) if is_timed else row.weight_bytes / unit
        style: dict[str, Any] = palette.style(row.plan) | {"linestyle": "none", "clip_on": False}
        if row is mixed:
            style |= {"color": "black", "markerfacecolor": "black", "marker": "*", "markersize": 13}
        errors = [[row.kl - max(row.kl_low, lowest)], [row.kl_high - row.kl]] if row.kl else None
        if not math.isnan(cost):
            axes.errorbar(cost, row.kl or lowest, yerr=errors, capsize=3, **style)
            label = "the pick" if row.chosen == "true" else row.title + ("" if row.kl else " (KL 0)")
            labels.setdefault((float(f"{cost:.3g}"), float(f"{row.kl or lowest:.1g}")), []).append(
                (label, cost, row.kl)
            )
    for together in labels.values():
        words, (_, cost, kl) = ", ".join(label for label, _, _ in together), together[-1]
        axes.annotate(words, (cost, kl or lowest), (9, 5) if kl else (-30, 8), textcoords="offset points")
    axes.set(ylabel="KL from the unquantized model (nats)", yscale="log")
    axes.set_xlabel(f"Time of the products in {mixed.timed or 'one step'} (ms)" if is_timed else "Weights on disk (MB)")
    axes.set_ylim(bottom=lowest)
    axes.margins(x=0.15)
    plotting.log_axis(axes, "y")
    axes.legend(loc="lower left")
    return figure


def _layer_map(mixed: QuantizeRow, layers: Sequence[dict[str, str]], palette: Palette) -> Figure:
    """A column for each decoder layer. The embedding and the head run across them all."""
    matches = [_NUMBERED.search(layer["layer"]) for layer in layers]
    kinds = [
        re.sub(r"\.\d+", "", match[2]) if match else layer["layer"]
        for match, layer in zip(matches, layers, strict=True)
    ]
    places = {kind: place for place, kind in enumerate(dict.fromkeys(kinds))}
    width = max((int(match[1]) + 1 for match in matches if match), default=1)
    setting = f"{plotting.shorten(mixed.model, 70)}: {mixed.size_in_words} at a KL of {mixed.kl_in_words}."
    figure = plotting.titled_figure(8.4, 1.8 + 0.3 * len(places), "Which recipe does each layer get?", setting)
    axes = figure.add_subplot()
    for match, kind, layer in zip(matches, kinds, layers, strict=True):
        left, span = (int(match[1]), 1) if match else (0, width)
        colour = palette.style(layer["recipe"])["color"]
        box = Rectangle((left - 0.5, places[kind] - 0.5), span, 1, facecolor=colour, edgecolor="white")
        axes.add_artist(box).set_in_layout(False)
    axes.set_yticks(range(len(places)), [plotting.shorten(kind, 30) for kind in places])
    axes.set(xlabel="Decoder layer", xlim=(-0.5, width - 0.5), ylim=(len(places) - 0.5, -0.5))
    axes.locator_params(axis="x", integer=True)
    axes.grid(False)
    shares = mixed.shares.items()
    handles = [Patch(color=palette.style(recipe)["color"], label=f"{recipe}, {share:.0%}") for recipe, share in shares]
    figure.legend(handles=handles, loc="outside right center")
    return figure
