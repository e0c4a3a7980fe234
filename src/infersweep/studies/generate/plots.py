"""One plot for each entry."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.records.results import Results, by_entry
from infersweep.studies.handover import GenerateRow

# For each axis label: a row's figure, and the ends of its interval.
_PANELS: dict[str, Callable[[GenerateRow], tuple[float, float, float]]] = {
    "Prefill (s):\nlower is better": lambda row: (row.prefill_s, row.prefill_low_s, row.prefill_high_s),
    "Decode (tokens/s):\nhigher is better": lambda row: (
        row.decode_tokens_per_s,
        row.decode_low_tokens_per_s,
        row.decode_high_tokens_per_s,
    ),
    "Stored weights (MB)": lambda row: (row.weight_bytes * 1e-6, math.nan, math.nan),
    "KL from the reference (nats):\nlower is better": lambda row: (row.kl, row.kl_low, row.kl_high),
}


def draw(results: Results[GenerateRow], folder: Path) -> None:
    palette = plotting.Palette((row.recipe for row in results.good_rows), neutral="baseline")
    for name, rows in by_entry(results.good_rows).items():
        plotting.save(_recipes(rows, palette), folder / f"{slug(name)}_recipes.png")


def _recipes(rows: Sequence[GenerateRow], palette: plotting.Palette) -> Figure:
    first = rows[0]
    setting = (
        f"{plotting.shorten(first.model, 90)} in {first.dtype} on {first.device_name}. "
        f"Batch {first.batch_size}, {first.prompt_tokens} tokens in, {first.new_tokens} out. Bars are 95% "
        f"intervals. The reference is the unquantized model in {first.reference_dtype}."
    )
    figure = plotting.titled_figure(12, 1.8 + 0.35 * len(rows), "What does each recipe gain, and cost?", setting)
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (label, figure_of) in zip(panels, _PANELS.items(), strict=True):
        for place, row in enumerate(rows):
            value, low, high = figure_of(row)
            errors = None if math.isnan(low) else [[abs(value - low)], [abs(high - value)]]
            style = palette.style(row.recipe, row.kind)
            axes.errorbar(value, place, xerr=errors, capsize=3, clip_on=False, **style)
        axes.set(xlabel=label, xlim=(0, axes.dataLim.x1 * 1.1 or 1))
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter("{x:g}")
    labels = [plotting.shorten(row.case) + (" (emulated)" if row.kind == "emulated" else "") for row in rows]
    panels[0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    return figure
