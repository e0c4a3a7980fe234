"""tables/advice.csv: decisions from the serving and matmul studies' rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from infersweep.advice.answers import Answer
from infersweep.advice.config import Advise
from infersweep.advice.deployments import size_deployment
from infersweep.advice.recipes import best_recipe
from infersweep.outputs.tables import write_table
from infersweep.records.results import by_entry
from infersweep.studies.matmul.rows import MatmulRow
from infersweep.studies.serving.rows import ServingRow

_SHOWN_SHAPES = 6


def advise(wanted: Advise, serving: Sequence[ServingRow], matmul: Sequence[MatmulRow], output_dir: Path) -> list[str]:
    """Writes the table, and gives its gist in sentences."""
    sizes = [each for own in by_entry(serving).values() for each in size_deployment(own, wanted)]
    shapes: defaultdict[object, list[MatmulRow]] = defaultdict(list)
    for row in (row for row in matmul if row.m):
        shapes[row.name, row.shape_name, row.m, row.k, row.n, row.compiled].append(row)
    recipes = [best_recipe(own, wanted.min_sqnr_db) for own in shapes.values()]
    write_table(output_dir / "tables/advice.csv", [each.name for each in fields(Answer)], map(asdict, sizes + recipes))
    lines = [each.finding for each in sizes + recipes[:_SHOWN_SHAPES]]
    if len(recipes) > _SHOWN_SHAPES:
        lines.append(f"tables/advice.csv has {len(recipes) - _SHOWN_SHAPES:,} more shapes.")
    return lines
