"""For each entry: cost against the rate that holds, and predicted and measured latency against the rate."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import GREY, Palette
from infersweep.outputs.wording import counted, rounded
from infersweep.records.results import Results, by_entry
from infersweep.studies.capacity.rows import CapacityRow, in_order
from infersweep.traffic.config import LATENCY_TITLES, Latency
from infersweep.traffic.point import Point
from infersweep.traffic.stored import stored_point
from infersweep.traffic.verdict import Verdict

_NUMBERED, _CURVES = 5, 3
_DEAREST_SHOWN = 8
"""Times the cheapest. Dearer options would squeeze those that matter into a corner."""
_NUMBER_OFFSETS = ((-30, -16), (22, 22), (-10, -32), (34, 4), (-38, 6))
_LIMIT_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
_MEASURED_STYLE: dict[str, Any] = {"marker": "o", "markersize": 6, "linestyle": "none", "markeredgecolor": "black"}
_BASIS_WORDS = {"measured": "", "estimate": " (estimate)", "floor": " (roofline floor)"}

Tests = dict[str, list[Point]]
"""By the option that was tested."""


def draw(results: Results[CapacityRow], folder: Path) -> None:
    for name, own in by_entry(results.good_rows).items():
        tests: Tests = {}
        for result, row, _ in results:
            if (row.name, row.role, row.status) == (name, "load test", "ok"):
                tests.setdefault(row.tested, []).append(stored_point(result.record, result.attachments))
        if order := in_order(own):
            plotting.save(_cost(order), folder / f"{slug(name)}_cost.png")
        misses = sorted(
            (row for row in own if row.curves and not row.rank), key=lambda row: row.idle_strain or math.inf
        )
        options = [row for row in (*order, *misses) if any(row.curves.values())]
        if shown := [row for place, row in enumerate(options) if place < _CURVES or row.case in tests]:
            plotting.save(_latency(shown, tests), folder / f"{slug(name)}_latency.png")


def _cost(order: Sequence[CapacityRow]) -> Figure:
    priced = [row for row in order if row.price_per_hour]
    groups = [group for group in (priced, [row for row in order if not row.price_per_hour]) if group]
    how = (
        "Predicted, with 95% intervals, which may run off the edge. Hollow marks rest on estimated step times. "
        "The numbers are ranks, which go by the whole plan's cost."
    )
    figure, panels = plotting.panels(len(groups), "What does the rate that holds cost?", _setting(order[0], how), 2)
    figure.set_size_inches(4 + 5.5 * len(groups), 5.2)
    palette = Palette(map(_family, order))
    for axes, group in zip(panels, groups, strict=True):
        dearest = _DEAREST_SHOWN * min(map(_expense, group))
        shown = [row for place, row in enumerate(group) if place < _NUMBERED or _expense(row) <= dearest]
        for row in reversed(shown):
            _mark_option(axes, row, _marker_style(palette, row))
        left_out = f" (left out as far dearer: {len(group) - len(shown)})" if len(shown) < len(group) else ""
        axes.set_xlabel(f"Requests/s that one replica holds{left_out}")
        axes.set_ylabel("Cost of a million output tokens" if group is priced else "Cards for each request/s (no price)")
        rates, expenses = [row.max_rate_per_s for row in shown], list(map(_expense, shown))
        axes.set(xlim=(min(rates) / 3, max(rates) * 2), ylim=(min(expenses) / 2, max(expenses) * 3))
        plotting.log_axis(axes, "x")
        plotting.log_axis(axes, "y")
    families = {_family(row): Line2D([], [], **_marker_style(palette, row)) for row in order}
    ranks = {_ranked_label(row): Patch(visible=False) for row in order[:_NUMBERED]}
    figure.legend([*families.values(), *ranks.values()], [*families, *ranks], loc="outside right center")
    return figure


def _expense(row: CapacityRow) -> float:
    return row.cost_per_mtok or row.cards_per_replica / row.max_rate_per_s


def _ranked_label(row: CapacityRow) -> str:
    cards = f"\n    {counted(row.cards, 'card')} for {row.requests_per_s:g} requests/s" if row.cards else ""
    cost = f", {rounded(row.cost_per_hour)} an hour" if row.cost_per_hour else ""
    return f"{row.rank}  {plotting.shorten(row.case, 44)}{cards}{cost}"


def _marker_style(palette: Palette, row: CapacityRow) -> dict[str, Any]:
    return palette.style(_family(row), row.basis) | {"linestyle": ""}


def _family(row: CapacityRow) -> str:
    return plotting.shorten(f"{row.candidate} {row.device}".strip(), 36) + _BASIS_WORDS[row.basis]


def _mark_option(axes: Axes, row: CapacityRow, style: dict[str, Any]) -> None:
    """Cost falls as the rate rises, so the interval is a slanted line."""
    rate, expense = row.max_rate_per_s, _expense(row)
    ends = [max(row.max_rate_low_per_s, rate / 1e6), row.max_rate_high_per_s]
    axes.plot(ends, [expense * rate / end for end in ends], color=style["color"], linewidth=1, alpha=0.35)
    axes.plot(rate, expense, **style)
    if row.rank and row.rank <= _NUMBERED:
        leader = {"arrowstyle": "-", "linewidth": 0.7}
        offset = _NUMBER_OFFSETS[row.rank - 1]
        axes.annotate(
            str(row.rank), (rate, expense), offset, textcoords="offset points", arrowprops=leader, weight="bold"
        )


def _latency(options: Sequence[CapacityRow], tests: Tests) -> Figure:
    first, slo = options[0], options[0].slo
    latencies = [latency for latency in first.curves if any(row.curves[latency] for row in options)]
    latencies = [latency for latency in latencies if latency in slo.limits] or latencies
    how = "One replica. Lines are predicted, and bands and bars are 95% intervals."
    figure, panels = plotting.panels(len(latencies), "How does latency grow with the rate?", _setting(first, how), 2)
    figure.set_figwidth(figure.get_figwidth() + (1.5 if len(options) > 1 else 0))
    palette = Palette(row.case for row in options)
    for axes, latency in zip(panels, latencies, strict=True):
        shown = [value for row in options for value in _draw_curve(axes, row, latency, tests, palette)]
        if limit := slo.limits.get(latency):
            axes.axhline(limit, **_LIMIT_STYLE)
            shown = [*(min(value, 10 * max(limit, min(shown))) for value in shown), limit]
        if first.max_rate_per_s:
            words = f"{'the pick ' if len(options) > 1 else ''}holds {rounded(first.max_rate_per_s)}/s"
            plotting.mark_rate(axes, first.max_rate_per_s, words, palette.style(first.case)["color"])
        axes.set(xlabel="Requests/s", xlim=(0, None), ylim=(min(shown) / 1.5, max(shown) * 2))
        axes.set_ylabel(f"p{slo.percentile:g} {LATENCY_TITLES[latency]} ({latency.rpartition('_')[2]})")
        plotting.log_axis(axes, "y")
    keys = {
        plotting.shorten(row.case, 36) + _BASIS_WORDS[row.basis]: Line2D([], [], **_line_style(palette, row))
        for row in options
    }
    keys |= {"measured": Line2D([], [], color=GREY, **_MEASURED_STYLE)} if tests else {}
    keys |= {"limit": Line2D([], [], **_LIMIT_STYLE)} if slo.limits else {}
    figure.legend(list(keys.values()), list(keys), loc="outside right center")
    return figure


def _line_style(palette: Palette, row: CapacityRow) -> dict[str, Any]:
    return palette.style(row.case, "predicted") | {"marker": ""}


def _draw_curve(axes: Axes, row: CapacityRow, latency: Latency, tests: Tests, palette: Palette) -> list[float]:
    """Gives the values that it drew."""
    if not row.curves[latency]:
        return []
    style, (rates, values, lows, highs) = _line_style(palette, row), zip(*row.curves[latency], strict=True)
    axes.plot(rates, values, **style)
    off_the_top = 1e3 * max(values)
    axes.fill_between(rates, lows, [high or off_the_top for high in highs], color=style["color"], alpha=0.13, lw=0)
    measured = []
    for point in tests.get(row.case, ()):
        found = Verdict([point], row.slo).percentile(latency, row.slo.percentile)
        if found and math.isfinite(found.value):
            rate = point.rate_per_s or 0
            axes.plot([rate, rate], [found.low, min(found.high, off_the_top)], color=style["color"], linewidth=1)
            axes.plot(rate, found.value, color=style["color"], **_MEASURED_STYLE)
            measured.append(found.value)
    return [*values, *measured]


def _setting(row: CapacityRow, how: str) -> str:
    return f"{plotting.shorten(row.name)}{f', within {row.slo.in_words()}' if row.slo.limits else ''}. {how}"
