"""The load study's sentences for the summary and the report."""

import math
from collections.abc import Iterator, Sequence

from infersweep.outputs.wording import counted, rounded
from infersweep.records.results import by_entry
from infersweep.studies.load.rows import LoadRow
from infersweep.studies.load.table import is_surely_ahead, ranked
from infersweep.traffic.config import LATENCY_TITLES

_SHOWN_VARIANTS = 4
_BEYOND: dict[str, str] = {
    **{str(name): f"Above that, {title} passes its limit." for name, title in LATENCY_TITLES.items()},
    "errors": "Above that, requests fail.",
    "overload": "Above that, the backlog grows.",
    "the highest rate tested": "No higher rate was tested.",
}
_AT_THE_LOWEST: dict[str, str] = {
    **{str(name): f"{title} is over its limit" for name, title in LATENCY_TITLES.items()},
    "errors": "too many requests fail",
    "overload": "the backlog grows",
    "client": "our own client falls behind",
}
_VERDICTS = {
    "yes": " It meets the limits.",
    "no": " It misses the limits.",
    "unsure": " Whether it meets the limits is unsure.",
}


def answer(rows: Sequence[LoadRow]) -> str | None:
    """For one entry: the rate that its best variant holds, or else its best point."""
    if order := ranked([row for row in rows if row.role == "rate"]):
        return _held(order[0])
    return next(map(_one_point, _best_points(rows)), None)


def findings(rows: Sequence[LoadRow]) -> Iterator[str]:
    for name, own in by_entry(rows).items():
        order = ranked([row for row in own if row.role == "rate"])
        points = [row for row in own if row.role == "point" and row.status == "ok"]
        yield from map(_held, order[:_SHOWN_VARIANTS])
        if len(order) > 1:
            yield f"{name}: {_contest(order)}"
        left_open = [row for row in own if row.role == "rate" and row.status == "ok" and math.isnan(row.max_rate_per_s)]
        for row in left_open[:_SHOWN_VARIANTS]:
            cure = "Try more requests, or lower rates."
            yield f"{row.title}: the points do not show which rate holds. {cure} {row.note}".strip()
        if not any(row.role == "rate" for row in own):
            yield from map(_one_point, _best_points(own)[:_SHOWN_VARIANTS])
        listed = [row for row in points if row.step is None]
        if noted := [row for row in listed if row.note]:
            last = noted[-1]
            share = f"{len(noted)} of {counted(len(listed), 'point')}"
            yield f"{name}: there is a note on {share}. At {last.case}: {last.note}"


def _best_points(rows: Sequence[LoadRow]) -> list[LoadRow]:
    """For each variant, the busiest point that does not miss the limits, if it has one. The best comes first."""
    points = (row for row in rows if row.role == "point" and row.status == "ok")
    best_first = sorted(points, key=lambda row: (row.slo_met == "no", -row.output_tokens_per_s))
    best = {row.variant: row for row in reversed(best_first)}
    return [row for row in best_first if best[row.variant] is row]


def _held(row: LoadRow) -> str:
    within = f"within {row.slo.in_words()}" if row.slo.limits else "without overload"
    if not row.max_rate_per_s:
        where = f"At {rounded(row.max_rate_high_per_s)} requests/s" if row.max_rate_high_per_s else "At the lowest load"
        cause = f"{where}, {_AT_THE_LOWEST[row.limited_by]}."
        return f"{row.title}: no rate tested holds {within}. {cause} {row.note}".strip()
    holds = "holds" if row.max_rate_low_per_s else "may hold"
    is_only_a_floor = row.max_rate_per_s == row.max_rate_low_per_s and not row.max_rate_high_per_s
    bounds = "" if is_only_a_floor else _bounds(row.max_rate_low_per_s, row.max_rate_high_per_s)
    sentences = [f"{row.title} {holds} {rounded(row.max_rate_per_s)} requests/s{bounds} {within}."]
    if row.max_rate_low_per_s and not (row.max_rate_high_per_s or is_only_a_floor):
        sure, likely = rounded(row.max_rate_low_per_s), rounded(row.max_rate_per_s)
        sentences = [f"{row.title} holds at least {sure} requests/s {within}, and may hold {likely}."]
    sentences.append(_BEYOND.get(row.limited_by, ""))
    if row.cost_per_mtok:
        bounds = "" if is_only_a_floor else _bounds(row.cost_low_per_mtok, row.cost_high_per_mtok)
        sentences.append(f"At your price, a million output tokens cost {rounded(row.cost_per_mtok)}{bounds}.")
    return " ".join(filter(None, [*sentences, row.note]))


def _contest(order: Sequence[LoadRow]) -> str:
    first, *others = order
    if not first.max_rate_per_s:
        return "no variant holds a rate that was tested."
    if close := [row.variant for row in others if not is_surely_ahead(first, row)]:
        rivals = ", ".join(close[:_SHOWN_VARIANTS]) + (" and others" if len(close) > _SHOWN_VARIANTS else "")
        return f"{first.variant} ranks first of {len(order)}, but its bounds overlap those of {rivals}."
    return f"{first.variant} holds the highest rate of the {len(order)} variants."


def _one_point(row: LoadRow) -> str:
    load = f"at concurrency {row.concurrency:,}" if row.concurrency else f"at {rounded(row.rate_per_s or 0)} requests/s"
    medians = [
        f"{title} {rounded(ms)} ms" for title, ms in (("TTFT", row.ttft_p50_ms), ("TPOT", row.tpot_p50_ms)) if ms
    ]
    return (
        f"{row.title} reaches {row.output_tokens_per_s:,.0f} output tokens/s {load}"
        + (f", with median {' and '.join(medians)}." if medians else ".")
        + _VERDICTS.get(row.slo_met, "")
    )


def _bounds(low: float | None, high: float | None) -> str:
    if low and high:
        return f" ({rounded(low)} to {rounded(high)})"
    return f" (at least {rounded(low)})" if low else f" (at most {rounded(high)})" if high else ""
