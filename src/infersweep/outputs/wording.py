"""Counts, figures, durations and dates as they stand in sentences."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float) -> str:
    """To three digits, or to a whole number if that keeps more."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure_in_words(value: float) -> str:
    """With enough digits to show a small change."""
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.4g}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def duration(seconds: float) -> str:
    """Rounded as befits a guess."""
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def period(moments: Collection[float]) -> str:
    """From the first to the last of some times, which are in seconds since the Unix epoch."""
    first, last = (datetime.fromtimestamp(pick(moments), UTC) for pick in (min, max))
    start, end = f"{first:%Y-%m-%d %H:%M}", f"{last:%Y-%m-%d %H:%M}"
    if start == end:
        return f"{start} UTC"
    return f"{start} to {last:%H:%M} UTC" if first.date() == last.date() else f"{start} to {end} UTC"
