"""tables/advice.csv: decisions from the serving and matmul tables."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path

from infersweep.advice.answers import Answer
from infersweep.advice.config import Advise
from infersweep.advice.deployments import size_deployment
from infersweep.advice.recipes import best_recipe
from infersweep.outputs.tables import grouped, read_table, write_table

_SHAPE = ("name", "shape_name", "m", "k", "n", "compiled")
_SHOWN_SHAPES = 6


def advise(wanted: Advise, tables: Mapping[str, Path], output_dir: Path) -> list[str]:
    """Writes the table, and gives its gist in sentences."""
    rows = {study: read_table(tables[study]) if study in tables else [] for study in ("serving", "matmul")}
    sizes = [each for own in grouped(rows["serving"], "name").values() for each in size_deployment(own, wanted)]
    shapes = grouped((row for row in rows["matmul"] if row["m"]), *_SHAPE)
    recipes = [best_recipe(own, wanted.min_sqnr_db) for own in shapes.values()]
    write_table(output_dir / "tables/advice.csv", [each.name for each in fields(Answer)], map(asdict, sizes + recipes))
    lines = [each.finding for each in sizes + recipes[:_SHOWN_SHAPES]]
    if len(recipes) > _SHOWN_SHAPES:
        lines.append(f"tables/advice.csv has {len(recipes) - _SHOWN_SHAPES:,} more shapes.")
    return lines
