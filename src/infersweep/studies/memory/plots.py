"""Each entry's plots."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from infersweep.footprint.sizing import Verdict
from infersweep.outputs import plotting
from infersweep.outputs.files import slug
from infersweep.outputs.plotting import Palette
from infersweep.outputs.wording import counted
from infersweep.records.results import Results, by_entry
from infersweep.studies.handover import MemoryRow

_Item = TypeVar("_Item")

_BELOW_ONE_USER = 0.7
"""Where a band that reaches 0 ends on a logarithmic axis."""
_BARS_PER_PAGE = 30
_LINES_IN_ONE_PANEL = 9
_MOST_PANELS = 9
_MOST_PAGES = 4
"""Of each plot of an entry. Nobody reads a hundred, and drawing them would take longer than the sizing."""
_PARTS = {
    "weight_bytes_per_card": ("weights", "#0072b2"),
    "activation_bytes_per_card": ("activations (estimated)", "#e69f00"),
    "runtime_bytes_per_card": ("runtime (estimated)", "#d55e00"),
    "used_by_others_bytes": ("other programs", "#999999"),
    "kv_budget_bytes": ("KV cache", "#009e73"),
}
_VERDICTS: dict[Verdict, str] = {"fits": "", "unknown": " (cache unknown)"}


def draw(results: Results[MemoryRow], folder: Path) -> None:
    for name, rows in by_entry(results.good_rows).items():
        _draw_pages(_breakdown, rows, _BARS_PER_PAGE, folder, f"{slug(name)}_breakdown")
        if panels := _panels(_lines(rows)):
            figure = _users_by_context(panels[:_MOST_PANELS], _part(_MOST_PANELS, len(panels)))
            plotting.save(figure, folder / f"{slug(name)}_batch_vs_context.png")
        if len(rows) > 1 and any(row.fits for row in rows):
            ranked = sorted(rows, key=lambda row: (row.context or 0, -row.total_batch_lb))
            _draw_pages(_users_by_card, ranked, _BARS_PER_PAGE, folder, f"{slug(name)}_users_by_card")


def _draw_pages(
    plot: Callable[[Sequence[_Item], str], Figure], items: Sequence[_Item], size: int, folder: Path, stem: str
) -> None:
    for suffix, page in plotting.pages(items[: _MOST_PAGES * size], size):
        plotting.save(plot(page, _part(_MOST_PAGES * size, len(items))), folder / f"{stem}{suffix}.png")


def _part(most: int, count: int) -> str:
    return f" The plots show the first {most} of {count:,}." if most < count else ""


def _flagged(row: MemoryRow) -> str:
    return _VERDICTS.get(row.verdict, f" ({row.verdict})")


def _breakdown(rows: Sequence[MemoryRow], part: str) -> Figure:
    caption = f"{plotting.shorten(rows[0].name)}: one card of the tightest stage.{part}"
    figure = plotting.titled_figure(10, 2.2 + 0.32 * len(rows), "What takes a card's memory?", caption)
    axes, places, left = figure.add_subplot(), np.arange(len(rows)), np.zeros(len(rows))
    for key, (label, colour) in _PARTS.items():
        widths = np.array([getattr(row, key) if _uses(row, key) else 0 for row in rows]) / 2**30
        if widths.any():
            axes.barh(places, widths, 0.6, left, color=colour, label=label)
            left += widths
    _draw_intervals(axes, rows, left)
    if sized := [(place, row) for place, row in enumerate(rows) if row.device_bytes]:
        at, sizes = [place for place, _ in sized], np.array([(row.device_bytes or 0) / 2**30 for _, row in sized])
        limits = sizes * [row.mem_coefficient for _, row in sized]
        axes.plot(limits, at, "v", color="black", markersize=5, label="the engine's limit")
        axes.plot(sizes, at, "|", color="black", markersize=12, markeredgewidth=2, label="the card")
    labels = [plotting.shorten(row.title, 60) + _flagged(row) for row in rows]
    axes.set_yticks(places, labels)
    axes.set(xlabel="GiB", ylim=(len(rows) - 0.4, -0.6), xlim=(0, axes.dataLim.x1 * 1.04))
    figure.legend(loc="outside right center")
    return figure


def _uses(row: MemoryRow, part: str) -> bool:
    return part != "kv_budget_bytes" or row.verdict != "cannot run"


def _draw_intervals(axes: Axes, rows: Sequence[MemoryRow], ends_gib: NDArray[np.float64]) -> None:
    """Where the KV cache would begin, if it were as large or as small as its interval allows."""
    doubtful = [
        (place, row)
        for place, row in enumerate(rows)
        if row.kv_budget_bytes and row.kv_budget_high_bytes and _uses(row, "kv_budget_bytes")
    ]
    if doubtful:
        places = [place for place, _ in doubtful]
        largest, smallest = np.array([(row.kv_budget_high_bytes, row.kv_budget_low_bytes) for _, row in doubtful]).T
        starts, stops = (ends_gib[places] - sizes / 2**30 for sizes in (largest, smallest))
        axes.hlines(places, starts.clip(0), stops, color="black", linewidth=1.5, label="where the cache may begin")


def _lines(rows: Sequence[MemoryRow]) -> list[list[MemoryRow]]:
    """Rows that differ only in their context lie on one line."""
    lines = defaultdict(list)
    for row in rows:
        if row.fits and row.curve:
            lines[row.model, row.title_without_context].append(row)
    return list(lines.values())


@dataclass(frozen=True)
class _Panel:
    title: str
    lines: dict[str, Sequence[MemoryRow]]


def _panels(lines: Sequence[Sequence[MemoryRow]]) -> list[_Panel]:
    """Many lines are parted so that all the cards stand side by side, or with one card, all the layouts."""
    has_one_card = len({rows[0].device for rows in lines}) == 1
    panels: dict[str, _Panel] = {}
    for rows in lines:
        row = rows[0]
        setup = row.title_without_context.removeprefix(f"{row.short_model}, {row.device}, ")
        if len(lines) <= _LINES_IN_ONE_PANEL:
            title, label = "", row.title_without_context
        elif has_one_card:
            title, label = f"{row.short_model}, {row.device}", setup
        else:
            title, label = f"{row.short_model}, {setup}", row.device
        panels.setdefault(title, _Panel(title, {})).lines[label + _flagged(row)] = rows
    return list(panels.values())


def _users_by_context(panels: Sequence[_Panel], part: str) -> Figure:
    series = [(label, rows[0]) for panel in panels for label, rows in panel.lines.items()]
    caption = (
        f"{plotting.shorten(series[0][1].name)}: for one replica. A band is the interval, a ring a context that was "
        f"asked about, and a line ends at the longest context possible.{part}"
    )
    figure, all_axes = plotting.panels(len(panels), "How many users fit at each context length?", caption)
    figure.set_figwidth(figure.get_figwidth() + (2.6 if len(panels) == 1 else 0))
    palette = Palette(label for label, _ in series)
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, palette)
    palette.add_legend(figure, ((label, row.kind) for label, row in series), width=70)
    return figure


def _draw_panel(axes: Axes, panel: _Panel, palette: Palette) -> None:
    lines = panel.lines.values()
    axes.set_title(plotting.shorten(panel.title), pad=14)
    for label, rows in panel.lines.items():
        style, (lengths, users) = palette.style(label, rows[0].kind), zip(*rows[0].curve, strict=True)
        axes.plot(lengths, users, **style)
        if rows[0].curve_ends:
            lows, highs = np.maximum(_BELOW_ONE_USER, rows[0].curve_ends).T
            axes.fill_between(lengths, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
        for row in rows:
            if row.context:
                axes.plot(row.context, row.max_batch_lb, "o", markersize=12, fillstyle="none", color=style["color"])
    axes.set(xlabel="Each user's context, prompt and reply (tokens)", ylabel="Users at once")
    plotting.log_axis(axes, "x")
    plotting.log_axis(axes, "y")
    for context in sorted({row.context for rows in lines for row in rows if row.context}):
        axes.axvline(context, color=plotting.GREY, linewidth=0.6, linestyle=":")
        axes.text(context, 1, f"{context:,}", transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=8)


def _users_by_card(rows: Sequence[MemoryRow], part: str) -> Figure:
    kinds = " or ".join(sorted({row.kind for row in rows}))
    caption = f"{plotting.shorten(rows[0].name)}: {kinds}, over all replicas. A black line is the interval.{part}"
    figure = plotting.titled_figure(10, 2.2 + 0.32 * len(rows), "How many users do these cards hold?", caption)
    axes, palette = figure.add_subplot(), Palette(sorted(row.device for row in rows))
    for place, row in enumerate(rows):
        low, high = row.total_batch_lb_low, row.total_batch_lb_high
        axes.barh(place, row.total_batch_lb, 0.6, color=palette.style(row.device)["color"])
        if low is not None and high:
            axes.hlines(place, low, high, color="black", linewidth=1.5)
        words = f"{row.total_batch_lb:,} on {counted(row.cards, 'card')}" if row.fits else ""
        end = (high or row.total_batch_lb, place)
        axes.annotate((words + _flagged(row)).strip(), end, (4, 0), textcoords="offset points", va="center", size=8)
    axes.set_yticks(range(len(rows)), [plotting.shorten(row.title, 60) for row in rows])
    lengths = {row.input_length + row.output_length for row in rows}
    each = f", with {lengths.pop():,} tokens each" if len(lengths) == 1 else ""
    axes.set(xlabel=f"Users at once{each}", ylim=(len(rows) - 0.4, -0.6), xlim=(0, max(1, axes.dataLim.x1) * 1.35))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
