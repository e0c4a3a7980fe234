"""What changed between two runs, and each figure's trend over many."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from infersweep.compare.comparison import Comparison
from infersweep.compare.history import Step, Timeline
from infersweep.compare.trends import Trend
from infersweep.outputs import plotting
from infersweep.outputs.plotting import GREY

MOST_TRENDS = 240
_TRENDS_PER_PAGE = 12
_MOST_CHANGES = 12
_WIDEST_CHANGE = 3.0
_LABELLED_STEPS = 4
_COLOURS = {"regression": "#cf222e", "improvement": "#0072b2"}
_SETUP_STYLE = {"color": "#bf8700", "linestyle": ":", "linewidth": 1.3}


def draw_changes(comparison: Comparison, path: Path) -> None:
    """The figures that moved most towards the worse, those that were called first."""
    rows = [row for row in comparison.rows if not math.isnan(row.change)]
    rows.sort(key=lambda row: (row.verdict != "regression", row.verdict != "improvement", -abs(row.worsening)))
    if not (shown := sorted(rows[:_MOST_CHANGES], key=lambda row: -row.worsening)):
        return
    setting = (
        f"Against {plotting.shorten(str(comparison.settings.baseline), 60)}: {len(shown)} of {len(rows):,} figures. "
        "A grey bar is what noise could explain."
    )
    figure = plotting.titled_figure(8.4, 2 + 0.36 * len(shown), "What got slower?", setting)
    axes = figure.add_subplot()
    for place, row in enumerate(shown):
        moved = min(_WIDEST_CHANGE, abs(row.change)) * math.copysign(1, row.worsening)
        noise = 0 if math.isnan(row.noise) else min(_WIDEST_CHANGE, row.noise)
        axes.barh(place, math.copysign(noise, moved), 0.7, color="#dddddd")
        axes.plot(moved, place, "o", color=_COLOURS.get(row.verdict, GREY))
        words = f"{row.change:+.1%}" + (f", {row.verdict}" if row.verdict != "unchanged" else "")
        axes.annotate(words, (max(0, moved), place), (8, 0), textcoords="offset points", va="center", size=8)
    labels = [f"{plotting.shorten(row.case, 52)}\n{row.metric}, {plotting.shorten(row.name, 34)}" for row in shown]
    axes.set_yticks(range(len(shown)), labels, size=8)
    axes.axvline(0, color="black", linewidth=0.8)
    left, right = min(0, axes.dataLim.x0), max(0.05, axes.dataLim.x1)
    axes.set(xlim=(left - 0.03 * (right - left), right + 0.35 * (right - left)), ylim=(len(shown) - 0.5, -0.5))
    axes.set_xlabel("Change: right is worse")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    path.parent.mkdir(parents=True, exist_ok=True)
    plotting.save(figure, path)


def draw_trends(timeline: Timeline, folder: Path) -> int:
    """Those with a step come first, and a figure that never moved is left out. Gives how many there are to draw."""
    moving = [(trend, steps) for trend, steps in timeline.trends if trend.values.min() < trend.values.max()]
    new = timeline.new_regressions
    moving.sort(key=lambda each: (new.isdisjoint(each[1]), not each[1]))
    folder.mkdir(parents=True)
    for suffix, page in plotting.pages(moving[:MOST_TRENDS] or timeline.trends[:1], _TRENDS_PER_PAGE):
        plotting.save(_trends(page, timeline.runs), folder / f"trends{suffix}.png")
    return len(moving)


def _trends(trends: Sequence[tuple[Trend, list[Step]]], runs: Sequence[str]) -> Figure:
    first, last = (plotting.shorten(runs[end], 50) for end in (0, -1))
    setting = f"Run 1 is {first}, and run {len(runs):,} is {last}. Bars are each run's own 95% interval."
    figure, panels = plotting.panels(len(trends), "When did each figure change?", setting)
    for axes, (trend, steps) in zip(panels, trends, strict=True):
        _draw_trend(axes, trend, steps, runs)
    keys = {"level (median)": Line2D([], [], color="black")}
    keys |= {verdict: Line2D([], [], color=colour) for verdict, colour in _COLOURS.items()}
    keys["other hardware\nor versions"] = Line2D([], [], **_SETUP_STYLE)  # type: ignore[arg-type]
    figure.legend(list(keys.values()), list(keys), loc="outside right center")
    return figure


def _draw_trend(axes: Axes, trend: Trend, steps: Sequence[Step], runs: Sequence[str]) -> None:
    places, latest = [run + 1 for run in trend.runs], trend.latest
    axes.plot(places, [figure.value for figure in trend.figures], "o", color=GREY, markersize=2.5)
    bars = [(place, each.low, each.high) for place, each in zip(places, trend.figures, strict=True) if each.high]
    if bars := [bar for bar in bars if bar[1] is not None]:
        axes.vlines(*zip(*bars, strict=True), color=GREY, linewidth=0.6, alpha=0.5)
    for start, level in zip([0, *trend.starts], trend.levels, strict=True):
        median = statistics.median(figure.value for figure in level)
        axes.plot([places[start] - 0.5, places[start + len(level) - 1] + 0.5], [median] * 2, color="black")
    for place in trend.setup_changes():
        axes.axvline(places[place] - 0.5, **_SETUP_STYLE)  # type: ignore[arg-type]
    for count, step in enumerate(reversed(steps)):
        at, colour = runs.index(step.first_run) + 0.5, _COLOURS[step.verdict]
        axes.plot([at, at], [step.before, step.after], color=colour, linewidth=2.5)
        if count < _LABELLED_STEPS:
            side = -1 if at > len(runs) / 2 else 1
            words = f"{step.change:+.0%} in {plotting.shorten(Path(step.first_run).name, 20)}" if step.before else ""
            axes.annotate(
                words,
                (at, step.before + (step.after - step.before) * (0.3 if count % 2 else 0.6)),
                (5 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                color=colour,
                size=8,
            )
    assert latest.judged
    axes.set_title(plotting.shorten(f"{latest.name}: {latest.case}", 52), size=9)
    axes.set(xlabel="Run", ylabel=f"{latest.metric} ({latest.unit})\n{latest.judged.better} is better")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
