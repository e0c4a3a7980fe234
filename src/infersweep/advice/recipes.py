"""The fastest recipe for one shape that is accurate enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from infersweep.advice.answers import Answer
from infersweep.studies.handover import MatmulRow
from infersweep.studies.matmul.labels import shared_execution


@dataclass(frozen=True)
class _Option:
    recipe: str
    speedup: float = 1
    low: float = 1
    high: float = 1


def best_recipe(rows: Sequence[MatmulRow], min_sqnr_db: float | None) -> Answer:
    """By speed-up, since each row was timed beside the same baseline. The baseline is always an option."""
    first = rows[0]
    mode = shared_execution(row.execution for row in rows)
    shape = f"{first.shape_name} {first.m}x{first.k}x{first.n} {mode}"
    excluded = {row.recipe: why for row in rows if (why := _objection(row, mode, min_sqnr_db))}
    options = [
        _Option(row.recipe, row.speedup, row.speedup_low, row.speedup_high)
        for row in rows
        if row.recipe not in (*excluded, "baseline")
    ]
    left_out = "; ".join(f"{recipe} ({why})" for recipe, why in excluded.items())
    floor = "No SQNR floor is set." if min_sqnr_db is None else "SQNR is of random weights, and not a model's quality."
    assumptions = f"{floor} Left out: {left_out}." if left_out else floor
    answer = partial(Answer, study="matmul", name=first.name, shape=shape, question="recipe", assumptions=assumptions)
    subject = f"{first.name}, {shape}"
    if all(row.kind != "measured" for row in rows):
        return answer(answer="unknown", finding=f"{subject}: no recipe has a measured timing.")
    options += [] if "baseline" in excluded else [_Option("baseline")]
    if not options:
        return answer(answer="none", finding=f"{subject}: no measured recipe is accurate enough.")
    best = max(options, key=lambda option: option.speedup)
    if rivals := [option.recipe for option in options if option is not best and option.high >= best.low]:
        finding = f"{subject}: no clear winner among {', '.join([best.recipe, *rivals])}."
        return answer(answer="no clear winner", kind="measured", finding=finding)
    gain = "" if best.recipe == "baseline" else f", at {best.speedup:.2f}x ({best.low:.2f} to {best.high:.2f})"
    finding = f"{subject}: use {best.recipe}{gain}."
    return answer(answer=best.recipe, low=best.low, high=best.high, kind="measured", finding=finding)


def _objection(row: MatmulRow, mode: str, min_sqnr_db: float | None) -> str | None:
    if row.kind != "measured":
        return row.kind or row.status
    if row.execution != mode:
        return f"timed as {row.execution}"
    sqnr_db = min(row.sqnr_db, row.pruning_sqnr_db)
    return f"{sqnr_db:.1f} dB" if min_sqnr_db is not None and sqnr_db < min_sqnr_db else None
