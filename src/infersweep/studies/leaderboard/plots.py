"""For each group of runs: the Pareto front, and the speed-ups."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import Palette
from infersweep.records.results import Results
from infersweep.studies.leaderboard import findings, labels, speedups, table
from infersweep.studies.leaderboard.frame import GROUP, group_name
from infersweep.studies.leaderboard.spec import SourceRow

MAX_GROUPS = 12
_MAX_CHANGES = 20
_MAX_NAMED_POINTS = 10
_SPEED = "decode_tokens_per_s"
_BOUNDS = ["decode_low_tokens_per_s", "decode_high_tokens_per_s"]
_SERVED = {"total_output_tokens_per_s": "Output over all users (tokens/s)", "ttft_s": "Median TTFT (s)"}
_QUALITIES = {"score": "Open LLM score (%)", "top1_agreement": "Top-1 agreement with the reference (%)"}


def draw(results: Results[SourceRow], folder: Path) -> None:
    columns = [*GROUP, "model", "experiment", "quantization", "kind", "pareto", "memory_mb", "memory_kind"]
    columns += ["backend", "source", *_SERVED]
    board = table.read(results, [*columns, _SPEED, *_BOUNDS, *_QUALITIES]).dropna(subset=_SPEED)
    board["top1_agreement"] *= 100
    board["pareto"] = board["pareto"].eq(True)  # A run that cannot be judged has None.
    board["quantization"] = board["quantization"].replace("", "Not stated")
    pairs = table.read(results, speedups.COLUMNS, "_speedups")
    gains = dict(list(pairs[pairs["note"] != speedups.CONVERTED_NOTHING].groupby(GROUP)))
    palette = Palette(sorted(board["quantization"].unique()), neutral=labels.UNQUANTIZED)
    groups = sorted(board.groupby(GROUP), key=lambda item: -len(item[1]))[:MAX_GROUPS]
    for key, runs in groups:
        machine, device, workload = key
        stem = slug(group_name(*key))
        setting = f"{plotting.shorten(machine)}{f' ({device})' if device else ''}, {workload}."
        if len(runs) > 1:
            plotting.save(_front(runs, setting, palette), folder / f"{stem}_pareto.png")
        if key in gains:
            plotting.save(_speedups(gains[key], setting), folder / f"{stem}_speedups.png")


def _front(runs: pd.DataFrame, setting: str, palette: Palette) -> Figure:
    memory = " or ".join(sorted(set(runs["memory_kind"]) - {""}))
    axes_labels = {"memory_mb": f"Peak memory (MB{memory and ', ' + memory})", **_SERVED, **_QUALITIES}
    shown = [column for column in axes_labels if runs[column].notna().any()] or ["model"]
    front = runs[runs["pareto"]]
    subtitle = f"{setting} Large marks are the Pareto front: {len(front):,} of {len(runs):,} runs."
    if "score" in shown:
        subtitle += " A quantized run shows its unquantized model's score."
    figure = plotting.titled_figure(
        5.2 * len(shown) + 2.2, 5.4, "Which runs does no other beat in everything?", subtitle
    )
    for axes, column in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        for (quantization, kind, pareto), own in runs.groupby(["quantization", "kind", "pareto"]):
            style = palette.style(quantization, kind) | {"linestyle": "none", "zorder": 3}
            if not pareto:
                style |= {"markersize": 3, "alpha": 0.35 if len(runs) > 20 else 0.8, "zorder": 2}
            errors = own[_BOUNDS].sub(own[_SPEED], axis=0).abs().fillna(0).T if len(runs) <= 20 else None
            axes.errorbar(own[_SPEED], own[column], xerr=errors, elinewidth=0.8, **style)
        axes.set(
            xlabel=f"Decode (tokens/s{' for each user' if _SERVED.keys() & shown else ''})",
            ylabel=axes_labels.get(column),
        )
        axes.margins(0.12)
        for which, values in (("x", runs[_SPEED]), ("y", runs[column])):
            if (which == "x" or column == "memory_mb") and values.max() > 5 * values.min():
                plotting.log_axis(axes, which)  # type: ignore[arg-type]
        _name_points(axes, _named(runs), column)
    palette.add_legend(figure, sorted(set(zip(runs["quantization"], runs["kind"], strict=True))))
    return figure


def _named(runs: pd.DataFrame) -> pd.DataFrame:
    """All of a few runs. Of many, the best of each model on the front."""
    names = findings.names_of(runs)
    if runs["model"].nunique() == 1:
        names = names.str.removeprefix(runs["model"].iloc[0]).str.strip(" ()")
    elif len(runs) > _MAX_NAMED_POINTS:
        names = runs["model"]
    named = runs.assign(label=names.str.replace(r"^[^/(]*/", "", regex=True))
    return named if len(runs) <= _MAX_NAMED_POINTS else named[named["pareto"]].drop_duplicates("label")


def _name_points(axes: Axes, runs: pd.DataFrame, column: str) -> None:
    """In the board's order, leaving out a name that would cover another."""
    taken: list[np.ndarray] = []
    axes.autoscale_view()
    to_axes = axes.transScale + axes.transLimits
    named = runs.dropna(subset=column)
    for run in named.head(20 * _MAX_NAMED_POINTS).to_dict("records"):
        point = (run[_SPEED], axes.yaxis.convert_units(run[column]))  # type: ignore[no-untyped-call]
        place = to_axes.transform(point)
        if len(taken) < _MAX_NAMED_POINTS and all((abs(place - other) > (0.45, 0.05)).any() for other in taken):
            taken.append(place)
            axes.annotate(
                plotting.shorten(run["label"], 30),
                point,
                (0, 7),
                textcoords="offset points",
                ha="left" if place[0] < 0.2 else "right" if place[0] > 0.8 else "center",
                fontsize=7,
                zorder=4,
                bbox={"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.8},
            )


def _speedups(pairs: pd.DataFrame, setting: str) -> Figure:
    changes = list(pairs.groupby(["change", "candidate", "baseline"]))
    changes = sorted(sorted(changes, key=lambda item: -len(item[1]))[:_MAX_CHANGES], key=lambda item: item[0])
    subtitle = (
        f"{setting} A dot is a pair of runs that differ in nothing else, and the black mark is the median. "
        "A lone pair shows its 95% interval, where known."
    )
    figure = plotting.titled_figure(12, 1.9 + 0.4 * len(changes), "What does one change gain?", subtitle)
    panels = figure.subplots(1, 2, sharey=True)
    palette, jitter = Palette(["attention", "kernel", "quantization"]), np.random.default_rng(0)
    for axes, phase in zip(panels, ("prefill", "decode"), strict=True):
        column = f"{phase}_speedup"
        for place, ((change, _, _), own) in enumerate(changes):
            style = palette.style(change, own["kind"].iloc[0]) | {"linestyle": "none", "marker": "o"}
            if len(own) == 1:
                errors = own[[f"{column}_low", f"{column}_high"]].sub(own[column], axis=0).abs().fillna(0).T
                axes.errorbar(own[column], [place], xerr=errors, capsize=3, **style)
                continue
            axes.plot(own[column], place + jitter.uniform(-0.25, 0.25, len(own)), **style | {"markersize": 3})
            axes.plot(own[column].median(), place, "k|", markersize=18, markeredgewidth=2)
        axes.axvline(1, color=plotting.GREY, linewidth=1)
        axes.set(xlabel=f"{phase.capitalize()} speed-up: right is faster")
        axes.set(xlim=(min(0.8, axes.dataLim.x0 / 1.1), max(1.25, axes.dataLim.x1 * 1.1)))
        plotting.log_axis(axes, "x", "x")
    names = [f"{plotting.shorten(new, 40)} against {old} ({len(own):,})" for (_, new, old), own in changes]
    panels[0].set(yticks=range(len(changes)), yticklabels=names, ylim=(len(changes) - 0.5, -0.5))
    return figure
