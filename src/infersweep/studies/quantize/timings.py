"""What a layer would take under each recipe, from the matmul study's rows."""

import json
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from infersweep.studies.handover import MatmulRow

Shape = tuple[int, int]
"""N and K."""
_FEWEST_PREFILL_ROWS = 16


def how_to_time(model: str, recipes: Sequence[str], device: str, dtype: str) -> str:
    return (
        f"Add to matmul.model_params: {{name: shapes, device: {device}, high_precision_dtype: {dtype}, "
        f"quantization_config_recipe_names: [{', '.join(recipes)}], "
        f"matrix_shapes: [{{name: model, model: {json.dumps(model)}, tokens: [1, 256]}}]}}"
    )


@dataclass(frozen=True)
class Timings:
    rows: int
    """M."""
    execution: str
    times_ms: dict[tuple[Shape, str], float]
    """By shape and recipe."""


def timings_for(
    rows: Sequence[MatmulRow], shapes: Collection[Shape], is_prefill: bool, device_name: str, dtype: str
) -> Timings | None:
    """Decoding takes the fewest rows that were timed, and prefill the most. An emulated timing never counts.

    All come from one way of execution, the one that has the most. A time is the shape's baseline over the paired
    speed-up, so that the host's drift between two cases does not choose a recipe.
    """
    usable = [
        row
        for row in rows
        if (row.kind, row.mode, row.model_type, row.sparsity) == ("measured", "inference", "linear", None)
        and (row.device_name, row.dtype) == (device_name, dtype)
        and (row.n, row.k) in shapes
        and (row.m >= _FEWEST_PREFILL_ROWS or not is_prefill)
    ]
    if not usable:
        return None
    m = (max if is_prefill else min)(row.m for row in usable)
    counts = Counter(row.execution for row in usable if row.m == m)
    execution = max(counts, key=lambda each: (counts[each], "compiled" not in each))
    chosen = [row for row in usable if (row.m, row.execution) == (m, execution)]
    times_ms: dict[tuple[Shape, str], float] = {}
    for shape in {(row.n, row.k) for row in chosen}:
        own = [row for row in chosen if (row.n, row.k) == shape]
        baseline_ms = statistics.median(row.baseline_ms for row in own)
        times_ms |= {(shape, row.quantization): baseline_ms / row.speedup for row in own}
        times_ms[shape, "baseline"] = baseline_ms
    return Timings(m, execution, times_ms)
