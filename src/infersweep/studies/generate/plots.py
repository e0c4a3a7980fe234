"""One plot for each entry."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.tables import Row
from infersweep.records.record import Result
from infersweep.studies.generate import table

_PANELS = {
    "prefill_s": ("Prefill (s): lower is better", 1),
    "decode_tokens_per_s": ("Decode (tokens/s): higher is better", 1),
    "weight_bytes": ("Stored weights (MB)", 1e-6),
    "kl": ("KL from the reference (nats): lower is better", 1),
}


def draw(results: Sequence[Result], folder: Path) -> None:
    good = [row for row in table.rows(results) if row["status"] == "ok"]
    palette = plotting.Palette((row["recipe"] for row in good), neutral="baseline")
    for name in dict.fromkeys(row["name"] for row in good):
        own = [row for row in good if row["name"] == name]
        plotting.save(_recipes(own, palette), folder / f"{slug(name)}_recipes.png")


def _recipes(rows: Sequence[Row], palette: plotting.Palette) -> Figure:
    first = rows[0]
    setting = (
        f"{plotting.shorten(first['model'], 90)} in {first['dtype']} on {first['device_name']}. "
        f"Batch {first['batch_size']}, {first['prompt_tokens']} tokens in, {first['new_tokens']} out. Bars are 95% "
        f"intervals. The reference is the unquantized model in {first['reference_dtype']}."
    )
    figure = plotting.titled_figure(12, 1.8 + 0.35 * len(rows), "What does each recipe gain, and cost?", setting)
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (column, (label, scale)) in zip(panels, _PANELS.items(), strict=True):
        for place, row in enumerate(rows):
            bounds = [row[bound] for bound in table.INTERVALS.get(column, ()) if row[bound] is not None]
            errors = [[abs(bound - row[column])] for bound in bounds] or None
            style = palette.style(row["recipe"], row["kind"])
            axes.errorbar(row[column] * scale, place, xerr=errors, capsize=3, clip_on=False, **style)
        axes.set(xlabel=label, xlim=(0, axes.dataLim.x1 * 1.1 or 1))
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter("{x:g}")
    labels = [plotting.shorten(row["case"]) + " (emulated)" * (row["kind"] == "emulated") for row in rows]
    panels[0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    return figure
