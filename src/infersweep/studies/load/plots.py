"""For each entry: latency and goodput against the load, one point's timeline, and its variants' ranking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from infersweep.measuring.percentiles import samples_for
from infersweep.measuring.stats import Estimate
from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import GREY, Palette
from infersweep.outputs.wording import rounded
from infersweep.records.results import Result, Results
from infersweep.studies.load.rows import LoadRow
from infersweep.studies.load.table import ranked
from infersweep.studies.load.timeline import draw_timeline
from infersweep.traffic.config import LATENCY_TITLES, Latency, Slo
from infersweep.traffic.point import Point
from infersweep.traffic.stored import stored_point
from infersweep.traffic.verdict import Verdict

_VARIANTS_PER_PLOT = 6
_SHORT_POINT_REQUESTS = 100
_FAINT_STYLE: dict[str, Any] = {"linestyle": ":", "markersize": 3, "alpha": 0.7}
_LIMIT_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_OVERLOAD_STYLE: dict[str, Any] = {"marker": "x", "markersize": 10, "color": "black", "linestyle": "none"}


@dataclass(frozen=True)
class _Curve:
    """One variant."""

    label: str
    points: dict[float, list[Point]]
    """By rate or concurrency, ascending."""
    held: LoadRow | None


def draw(results: Results[LoadRow], folder: Path) -> None:
    for name in dict.fromkeys(row.name for row in results.good_rows):
        own = [(result, row) for result, row, _ in results if row.name == name and row.status == "ok"]
        order = ranked([row for _, row in own if row.role == "rate"])
        # A search's first point is a closed loop, which has no place among rates.
        points = [(result, row) for result, row in own if row.role == "point" and row.step != 0]
        if not points:
            continue
        measured = dict.fromkeys(row.variant for _, row in points)
        variants = list(dict.fromkeys([*(row.variant for row in order if row.variant in measured), *measured]))
        first = points[0][1]
        for suffix, page in plotting.pages(variants, _VARIANTS_PER_PLOT):
            curves = [_curve(variant, points, order) for variant in page]
            plotting.save(_latency(curves, first), folder / f"{slug(name)}_latency{suffix}.png")
            plotting.save(_goodput(curves, first), folder / f"{slug(name)}_goodput{suffix}.png")
        result, row = _most_telling([each for each in points if each[1].variant == variants[0]])
        timeline = draw_timeline(stored_point(result.record, result.attachments), row)
        plotting.save(timeline, folder / f"{slug(name)}_timeline.png")
        if len(order) > 1:
            plotting.save(_ranking(order), folder / f"{slug(name)}_ranking.png")


def _curve(variant: str, points: Sequence[tuple[Result, LoadRow]], order: Sequence[LoadRow]) -> _Curve:
    held = next((row for row in order if row.variant == variant), None)
    highest_per_s = held.max_rate_per_s if held and held.max_rate_per_s else math.inf
    by_load: dict[float, list[Point]] = {}
    for result, row in points:
        # Past the knee, a search's short point ends before its queue has built up, and so looks too good.
        flatters = row.step and row.requests < _SHORT_POINT_REQUESTS and (row.rate_per_s or 0) > highest_per_s
        if row.variant == variant and not flatters:
            point = stored_point(result.record, result.attachments)
            by_load.setdefault(row.concurrency or row.rate_per_s or 0, []).append(point)
    return _Curve(variant or points[0][1].name, dict(sorted(by_load.items())), held)


def _most_telling(points: Sequence[tuple[Result, LoadRow]]) -> tuple[Result, LoadRow]:
    """The lightest load that missed the limits, or else the heaviest. A search's short points are passed over."""
    sizes = sorted(row.requests for _, row in points if row.step)
    full = [each for each in points if not sizes or each[1].requests >= sizes[len(sizes) // 2]]
    full.sort(key=lambda each: each[1].concurrency or each[1].rate_per_s or 0)
    return next((each for each in full if each[1].slo_met == "no" or each[1].backlog == "growing"), full[-1])


def _latency(curves: Sequence[_Curve], row: LoadRow) -> Figure:
    slo = row.slo
    tail = slo.percentile if slo.limits else 90
    latencies: list[Latency] = list(dict.fromkeys(["ttft_ms", "tpot_ms", *slo.limits]))
    how = f"Bars are 95% intervals. A p{tail:g} is drawn where enough requests support it."
    figure, panels = plotting.panels(len(latencies), "How does latency grow with the load?", _setting(row, how), 2)
    palette = Palette(curve.label for curve in curves)
    for axes, latency in zip(panels, latencies, strict=True):
        shown = [value for curve in curves for value in _draw_latency(axes, curve, latency, tail, palette)]
        if limit := slo.limits.get(latency):
            axes.axhline(limit, **_LIMIT_STYLE)
            shown.append(limit)
        axes.set_ylabel(f"{LATENCY_TITLES[latency]} ({latency.rpartition('_')[2]})")
        _load_axis(axes, curves, row)
        if shown:
            axes.set_ylim(min(shown) / 1.5, max(shown) * 2.5)  # An unsettled queue's bar runs off the top.
            plotting.log_axis(axes, "y")
        else:
            axes.set_yticks([])
            axes.text(0.5, 0.5, "Too few samples", color=GREY, ha="center", transform=axes.transAxes)
    keys = {f"p{tail:g}": Line2D([], [], color=GREY, marker="o")}
    keys |= {"p50": Line2D([], [], color=GREY, marker="o", **_FAINT_STYLE)} if tail > 50 else {}
    keys |= {"limit": Line2D([], [], **_LIMIT_STYLE)} if slo.limits else {}
    keys |= {} if row.concurrency else {"overload": Line2D([], [], **_OVERLOAD_STYLE)}
    _legend(figure, curves, palette, keys)
    return figure


def _draw_latency(axes: Axes, curve: _Curve, latency: Latency, tail: float, palette: Palette) -> list[float]:
    """Gives the values that it drew."""
    style = palette.style(curve.label)
    medians, tails = (_percentiles(curve, latency, rank) for rank in (50, tail))
    _plot(axes, medians, style | _FAINT_STYLE, with_bars=not tails)
    _plot(axes, tails, style)
    for load, found in (medians | tails).items():
        if Verdict(curve.points[load], Slo()).backlog == "growing":
            axes.plot(load, found.value, **_OVERLOAD_STYLE)
    _mark_knee(axes, curve.held, style["color"])
    return [found.value for found in (*medians.values(), *tails.values())]


def _percentiles(curve: _Curve, latency: Latency, percentile: float) -> dict[float, Estimate]:
    """Where the samples support them."""
    found = {
        load: Verdict(own, Slo()).percentile(latency, percentile)
        for load, own in curve.points.items()
        if sum(len(point.samples(latency)) for point in own) >= samples_for(percentile)
    }
    return {load: estimate for load, estimate in found.items() if estimate and math.isfinite(estimate.value)}


def _goodput(curves: Sequence[_Curve], row: LoadRow) -> Figure:
    meaning = f"Goodput is the requests that meet {row.slo.in_words().partition(' ')[2]}." if row.slo.limits else ""
    question = "How many requests are served within the limits?" if row.slo.limits else "How many requests are served?"
    figure, (axes,) = plotting.panels(1, question, _setting(row, f"{meaning} Bars are 95% intervals."))
    palette = Palette(curve.label for curve in curves)
    for curve in curves:
        longest = {load: max(own, key=lambda point: len(point.log)) for load, own in curve.points.items()}
        style = palette.style(curve.label)
        completed = {load: point.per_second(point.log.is_ok) for load, point in longest.items()}
        _plot(axes, completed, style | _FAINT_STYLE, with_bars=False)
        _plot(axes, {load: point.per_second(point.meets(row.slo)) for load, point in longest.items()}, style)
        _mark_knee(axes, curve.held, style["color"])
    keys = {"goodput": Line2D([], [], color=GREY, marker="o")}
    keys["completed"] = Line2D([], [], color=GREY, marker="o", **_FAINT_STYLE)
    axes.set(ylabel="Requests/s", ylim=(0, axes.dataLim.y1 * 1.12 or 1))
    if row.concurrency:
        _load_axis(axes, curves, row)
    else:
        axes.set(xlabel="Offered requests/s", xlim=(0, axes.dataLim.x1 * 1.05))
        keys["offered"] = axes.axline((0, 0), slope=1, color=GREY, linewidth=0.6)
    _legend(figure, curves, palette, keys)
    return figure


def _ranking(order: Sequence[LoadRow]) -> Figure:
    first, shown = order[0], order[:30]
    limits = f"Within {first.slo.in_words()}. " if first.slo.limits else ""
    subtitle = _setting(
        first,
        f"{limits}Bars span the 95% bounds, and reach the edge where one is missing.",
    )
    figure = plotting.titled_figure(8.4, 1.8 + 0.35 * len(shown), "Which variant holds the highest rate?", subtitle)
    axes, style = figure.add_subplot(), Palette([""]).style("")
    right = 1.15 * max(row.max_rate_high_per_s or row.max_rate_per_s for row in shown) or 1
    for place, row in enumerate(shown):
        high = row.max_rate_high_per_s or (right if row.max_rate_per_s else 0)
        axes.plot([row.max_rate_low_per_s or 0, high], [place] * 2, color=style["color"], linewidth=6, alpha=0.3)
        axes.plot(row.max_rate_per_s, place, clip_on=False, **style)
    axes.set_yticks(range(len(shown)), [plotting.shorten(row.variant) for row in shown])
    axes.set(xlabel="Requests/s", xlim=(0, right), ylim=(len(shown) - 0.5, -0.5))
    return figure


def _plot(axes: Axes, estimates: dict[float, Estimate], style: dict[str, Any], with_bars: bool = True) -> None:
    axes.plot(list(estimates), [each.value for each in estimates.values()], **style)
    for load, each in estimates.items() if with_bars else ():
        high = each.high if math.isfinite(each.high) else each.value
        axes.plot([load, load], [each.low, high], color=style["color"], linewidth=0.8, marker="_", markersize=4)


def _mark_knee(axes: Axes, held: LoadRow | None, colour: str) -> None:
    if held and held.max_rate_per_s:
        plotting.mark_rate(axes, held.max_rate_per_s, f"holds {rounded(held.max_rate_per_s)}/s", colour)
        if held.max_rate_low_per_s and held.max_rate_high_per_s:
            axes.axvspan(held.max_rate_low_per_s, held.max_rate_high_per_s, color=colour, alpha=0.1, linewidth=0)


def _load_axis(axes: Axes, curves: Sequence[_Curve], row: LoadRow) -> None:
    loads = [load for curve in curves for load in curve.points]
    loads += [bound for curve in curves if curve.held and (bound := curve.held.max_rate_high_per_s)]
    axes.set(
        xlabel="Concurrency" if row.concurrency else "Offered requests/s", xlim=(min(loads) / 1.2, max(loads) * 1.2)
    )
    plotting.log_axis(axes, "x")


def _legend(figure: Figure, curves: Sequence[_Curve], palette: Palette, keys: dict[str, Any]) -> None:
    if any(curve.held and curve.held.max_rate_per_s for curve in curves):
        keys = keys | {"highest rate that holds,\nshaded if it has both bounds": Patch(color=GREY, alpha=0.25)}
    named = [(plotting.shorten(curve.label, 36), Line2D([], [], **palette.style(curve.label))) for curve in curves]
    labels, handles = zip(*(named if len(curves) > 1 else []), *keys.items(), strict=True)
    figure.legend(handles, labels, loc="outside right center")


def _setting(row: LoadRow, how: str) -> str:
    return f"{plotting.shorten(row.name)}: {plotting.shorten(row.model, 90)}. Measured. {how.strip()}"
