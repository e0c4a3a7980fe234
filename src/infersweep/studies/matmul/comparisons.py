"""Speed-ups compared three ways: across shapes, across recipes and across model types."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from infersweep.outputs.tables import Row
from infersweep.studies.matmul.labels import shared_execution

_SHAPE = ("m", "k", "n")
_RECIPE = ("quantization", "sparsity")
_SETTING = ("dtype", "device", "compiled", "compile_mode")
_FIGURES = ("speedup", "speedup_low", "speedup_high", "time_ms", "sqnr_db", "kind", "timer", "rank", "verdict", "name")

# For each comparison: the columns that are held fixed, and those that vary.
WAYS = {
    "shape": (("model_type", *_RECIPE, *_SETTING), ("shape_name", *_SHAPE)),
    "recipe": (("model_type", *_SHAPE, *_SETTING), _RECIPE),
    "model_type": ((*_RECIPE, *_SHAPE, *_SETTING), ("model_type",)),
}


def columns(way: str) -> tuple[str, ...]:
    fixed, varying = WAYS[way]
    return (*fixed, *varying, *_FIGURES, "execution")


def compare(rows: Sequence[Row], way: str) -> Iterator[Row]:
    """Each group's rows, largest speed-up first. One that is emulated, or could not be a graph like the others,
    comes last and gets no rank.
    """
    groups: defaultdict[tuple[object, ...], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        if row["status"] == "ok":
            groups[tuple(row[column] for column in WAYS[way][0])].setdefault(row["record"], row)
    for group in groups.values():
        # Shapes differ in whether they are graphs by design, and each has its own baseline anyway.
        shared = shared_execution(row["execution"] for row in group.values())
        alike = (row for row in group.values() if way != "recipe" or row["execution"] == shared)
        ranked = sorted((row for row in alike if row["kind"] == "measured"), key=lambda row: -row["speedup"])
        tied = [row for row in ranked if row["speedup_high"] >= ranked[0]["speedup_low"]]
        top = "only one" if len(ranked) == 1 else "best" if len(tied) == 1 else "tied for best"
        for rank, row in enumerate(ranked, 1):
            is_top = row["speedup_high"] >= ranked[0]["speedup_low"]
            yield row | {"rank": rank, "verdict": top if is_top else "behind"}
        records = {row["record"] for row in ranked}
        yield from (row | {"verdict": "not ranked"} for record, row in group.items() if record not in records)
