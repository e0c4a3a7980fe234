"""tables/advice.csv: decisions from the studies' rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from infersweep.advice.answers import Answer
from infersweep.advice.config import Advise
from infersweep.advice.deployments import size_deployment
from infersweep.advice.models import best_plan, best_whole_recipe
from infersweep.advice.recipes import best_recipe
from infersweep.outputs.tables import write_table
from infersweep.outputs.wording import counted
from infersweep.recipes.plans import MIXED
from infersweep.records.results import by_entry
from infersweep.studies.decisions import DEPLOYMENT, MODEL, Decision
from infersweep.studies.handover import GenerateRow, MatmulRow
from infersweep.studies.quantize.rows import QuantizeRow
from infersweep.studies.registry import STUDIES

_SHOWN_SHAPES = 6


def advise(
    wanted: Advise, rows_of: Callable[[str], Sequence[Any]], output_dir: Path
) -> tuple[list[str], list[Decision]]:
    """Writes the table, and gives its gist in sentences and its decisions. `rows_of` gives a study's rows."""
    matmul: Sequence[MatmulRow] = rows_of("matmul")
    answers = [each for own in by_entry(rows_of("serving")).values() for each in size_deployment(own, wanted)]
    answers += _for_whole_models(wanted.max_kl, rows_of("quantize"), rows_of("generate")) if wanted.max_kl else []
    shapes: defaultdict[object, list[MatmulRow]] = defaultdict(list)
    for row in (row for row in matmul if row.m):
        shapes[row.name, row.shape_name, row.m, row.k, row.n, row.compiled].append(row)
    recipes = [best_recipe(own, wanted.min_sqnr_db) for own in shapes.values()]
    write_table(
        output_dir / "tables/advice.csv", [each.name for each in fields(Answer)], map(asdict, answers + recipes)
    )
    lines = [each.finding for each in answers + recipes[:_SHOWN_SHAPES]]
    if len(recipes) > _SHOWN_SHAPES:
        lines.append(f"tables/advice.csv has {counted(len(recipes) - _SHOWN_SHAPES, 'more shape')}.")
    return lines, [*_decisions(answers, has_capacity=bool(rows_of("capacity"))), *_largest_gain(recipes)]


def _largest_gain(recipes: Sequence[Answer]) -> list[Decision]:
    """Unlike the matmul study's own answer, it keeps to the floor of SQNR."""
    if not (best := max((each for each in recipes if each.low), key=lambda each: each.low or 0, default=None)):
        return []
    study = STUDIES["matmul"]
    return [
        Decision(
            question=study.question, finding=best.finding, names=[best.name], pictures=study.pictures_of(best.name)
        )
    ]


def _decisions(answers: Sequence[Answer], has_capacity: bool) -> list[Decision]:
    """Where the capacity and quantize studies do not give them. A measured answer comes before an estimate."""
    questions = {"generate": ("model", MODEL), "quantize": ("model", MODEL)}
    questions |= {} if has_capacity else {"serving": ("gpus", DEPLOYMENT)}
    return [
        Decision(
            question=question, finding=each.finding, names=[each.name], pictures=STUDIES[study].pictures_of(each.name)
        )
        for each in sorted(answers, key=lambda each: each.kind != "measured")
        for study, (asked, question) in questions.items()
        if (each.study, each.question) == (study, asked) and each.answer not in ("unknown", MIXED)
    ]


def _for_whole_models(max_kl: float, plans: Sequence[QuantizeRow], runs: Sequence[GenerateRow]) -> list[Answer]:
    """A model that was searched gets that answer alone."""
    plans = [row for row in plans if row.status == "ok"]
    runs = [row for row in runs if row.status == "ok" and row.model not in {each.model for each in plans}]
    return [
        *(best_plan(own, max_kl) for own in by_entry(plans).values()),
        *(best_whole_recipe(own, max_kl) for own in by_entry(runs).values()),
    ]
