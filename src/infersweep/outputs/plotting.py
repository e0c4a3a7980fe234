"""The look that all plots share."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from infersweep.outputs import fonts

Item = TypeVar("Item")

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # A name with dollar signs stays text.
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
    }
)

GREY = "#666666"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#9a9a00")
_MARKERS = "osD^vPX"


class Palette:
    """Gives each series one colour and marker for all the plots of a study."""

    def __init__(self, series: Iterable[str], neutral: str | None = None) -> None:
        names = [name for name in dict.fromkeys(series) if name != neutral]
        self._looks = dict(zip(names, zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)), strict=False))

    def style(self, name: str, kind: str = "measured") -> dict[str, Any]:
        """Only a measured figure is solid."""
        colour, marker = self._looks.get(name, (GREY, "o"))
        is_measured = kind == "measured"
        return {
            "color": colour,
            "marker": marker,
            "markersize": 5.5,
            "markerfacecolor": colour if is_measured else "white",
            "linestyle": "-" if is_measured else "--",
            "linewidth": 1.3,
        }

    def add_legend(self, figure: Figure, series: Iterable[tuple[str, str]], width: int = 48) -> None:
        """For pairs of name and kind."""
        unique = list(dict.fromkeys(series))
        labels = [shorten(name, width) + ("" if kind == "measured" else f" ({kind})") for name, kind in unique]
        figure.legend([Line2D([], [], **self.style(*each)) for each in unique], labels, loc="outside right center")


def panels(count: int, question: str, subtitle: str, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width, height = (6.4 if count == 1 else 4.2), (4.2 if rows == 1 and count < 3 else 3.2)
    figure = titled_figure(width * columns + 2, height * rows + 0.8, question, subtitle)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def titled_figure(width_in: float, height_in: float, question: str, subtitle: str) -> Figure:
    figure = Figure(figsize=(width_in, height_in), layout="constrained")
    figure.suptitle(question, fontsize=13, fontweight="bold")
    figure.supxlabel(textwrap.fill(subtitle, int(width_in * 15)), fontsize=8, color=GREY)
    return figure


def log_axis(axes: Axes, which: Literal["x", "y"], suffix: str = "") -> None:
    """A logarithmic axis with plain numbers. Call it after plotting, since the ticks depend on the range."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 8 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}{suffix}"))
    axis.set_minor_formatter(NullFormatter())


def mark_rate(axes: Axes, rate_per_s: float, words: str, colour: str) -> None:
    """A labelled vertical line."""
    axes.axvline(rate_per_s, color=colour, linewidth=1, alpha=0.6)
    place: dict[str, Any] = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points", "va": "top"}
    axes.annotate(words, (rate_per_s, 1), (-3, -2), rotation=90, ha="right", color=colour, **place)


def pages(items: Sequence[Item], size: int) -> Iterator[tuple[str, Sequence[Item]]]:
    """Splits what would crowd one figure. Gives each part with the suffix of its file's name."""
    for start in range(0, len(items), size):
        yield (f"_{start // size + 1}" if len(items) > size else ""), items[start : start + size]


def shorten(text: str, width: int = 48) -> str:
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-width // 2 :]}"


def save(figure: Figure, path: Path) -> None:
    """The file carries its title, and a warning if some letters have no font. The report reads both."""
    notes = {"Title": figure.get_suptitle()}
    if missing := fonts.cover_text_of(figure):
        notes["Warning"] = (
            f"no installed font has {' '.join(sorted(missing)[:5])}, so plots show boxes for them. Install one, such "
            "as Noto Sans CJK, and delete plots/."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It would be said for each letter of each plot.
        figure.savefig(path, dpi=120, metadata=notes)
