"""The capacity study's sentences for the summary and the report."""

import math
from collections.abc import Iterator, Sequence

from infersweep.outputs.wording import counted, rounded
from infersweep.records.results import by_entry
from infersweep.simulation.replicas import Replicas
from infersweep.studies.capacity.rows import CapacityRow, in_order
from infersweep.traffic.config import LATENCY_TITLES

_SHOWN_RIVALS = 3
_OPENINGS = {"measured": "", "estimate": "by estimate, ", "floor": "at the physical limit, which no server reaches, "}
_BEYOND = {
    **{str(name): f"{title} passes its limit" for name, title in LATENCY_TITLES.items()},
    "overload": "the backlog grows",
    "errors": "requests fail",
}
_BOTTLENECKS = {
    "memory": "requests wait for room in the KV cache",
    "slots": "requests wait because the engine runs as many as it may (max_num_seqs)",
    "prefill": "prefill takes most of the engine's time",
    "decoding": "decoding takes most of the engine's time",
}


def answer(rows: Sequence[CapacityRow]) -> str | None:
    """For one entry. None if no candidate could be predicted."""
    options = _predicted(rows)
    if order := in_order(options):
        return f"{rows[0].name}: {_answer(order[0])}"
    if options and not any(row.max_rate_per_s for row in options):
        return f"{rows[0].name}: {_nearest_miss(options)}"
    return None


def findings(rows: Sequence[CapacityRow]) -> Iterator[str]:
    for name, own in by_entry(rows).items():
        options = _predicted(own)
        order = in_order(options)
        yield from filter(None, [answer(own)])
        if order:
            yield f"{name}: {_one_replica(order[0])}"
        elif not options:
            yield f"{name}: no candidate could be predicted. {next((row.reason for row in own if row.reason), '')}"
        for row in (row for row in options if row.verification):
            yield f"{name}: {row.case}: {row.verification}" if len(options) > 1 else f"{name}: {row.verification}"
        if len(order) > 1:
            yield f"{name}: {_contest(order)}"


def _predicted(rows: Sequence[CapacityRow]) -> list[CapacityRow]:
    return [row for row in rows if row.role == "prediction" and row.status == "ok"]


def _answer(pick: CapacityRow) -> str:
    within = f"within {pick.slo.in_words()}" if pick.slo.limits else "without overload"
    opening = "" if pick.kind == "measured" else _OPENINGS[pick.basis]
    if not (pick.requests_per_s and pick.replicas_likely and pick.replicas_fewest):
        return f"{opening}the pick {within} is {pick.case}. Give requests_per_s for the number of replicas."
    replicas = Replicas(likely=pick.replicas_likely, fewest=pick.replicas_fewest, planned=pick.replicas)
    need = f"{opening}{pick.requests_per_s:g} requests/s {within} needs {replicas.in_words()} of {pick.case}"
    if pick.replicas and pick.cards:
        return f"{need}, so {_plan(pick, replicas)}. {pick.caveat}".strip()
    return f"{need}, but it may miss the limits at any rate, so no number is sure to hold. {pick.caveat}".strip()


def _plan(pick: CapacityRow, replicas: Replicas) -> str:
    planned = replicas.planned or 0
    what = counted(planned, "replica")
    if pick.device or pick.cards_per_replica > 1:
        what = f"{counted(pick.cards or 0, 'card')} in {what}"
    opening = "plan for at least" if pick.basis == "floor" and pick.kind != "measured" else "plan for"
    return f"{opening} {what}{f', at {rounded(pick.cost_per_hour)} an hour' if pick.cost_per_hour else ''}"


def _one_replica(pick: CapacityRow) -> str:
    rate, low, high = map(rounded, (pick.max_rate_per_s, pick.max_rate_low_per_s, pick.max_rate_high_per_s))
    if pick.kind == "measured":
        claim = "one replica is measured to hold"
    elif pick.max_rate_per_s != pick.predicted_rate_per_s:
        claim = "by the prediction and the load tests together, one replica holds"
    else:
        claim = f"one replica {'could at the very most' if pick.basis == 'floor' else 'is predicted to'} hold"
    sentences = [f"{claim} {rate} requests/s ({low} to {high})."]
    if beyond := _BEYOND.get(pick.limited_by):
        cause = "" if pick.kind == "measured" else f", and {_BOTTLENECKS[pick.bottleneck]}"
        sentences.append(f"Above that, {beyond}{cause}.")
    if pick.cost_per_mtok:
        sentences.append(f"At that rate, a million output tokens cost {rounded(pick.cost_per_mtok)}.")
    return " ".join(filter(None, [*sentences, pick.extrapolation]))


def _contest(order: Sequence[CapacityRow]) -> str:
    first, second = order[:2]
    sentences = [f"it ranks first of {len(order)}, by {'cost' if first.price_per_hour else 'cards'}."]
    if first.price_per_hour and (unpriced := sum(not row.price_per_hour for row in order)):
        sentences.append(f"No price is known for {unpriced} of them, so those come later whatever cards they need.")
    if close := [row.case for row in order if row.is_close]:
        others = f" and {len(close) - _SHOWN_RIVALS} more" if len(close) > _SHOWN_RIVALS else ""
        sentences.append(f"It cannot be told apart from {'; '.join(close[:_SHOWN_RIVALS])}{others}.")
    elif second.cards:
        cost = f" at {rounded(second.cost_per_hour)} an hour" if second.cost_per_hour else ""
        sentences.append(f"The next is {second.case}, with {counted(second.cards, 'card')}{cost}.")
    if first.basis != "floor" and (floors := sum(row.basis == "floor" for row in order)):
        sentences.append(
            f"Only a roofline is known for {floors} of them, so those come last whatever they seem to cost."
        )
    return " ".join(sentences)


def _nearest_miss(options: Sequence[CapacityRow]) -> str:
    nearest = min(options, key=lambda row: (row.basis == "floor", row.idle_strain or math.inf))
    limits = nearest.slo.in_words() if nearest.slo.limits else "the traffic"
    cause = nearest.miss or "No rate that was load-tested held."
    return f"no candidate meets {limits}. The nearest is {nearest.case}. {cause}"
