"""A decode sweep's KV capacity, from the memory study."""

import math
from collections.abc import Sequence
from pathlib import Path

from infersweep.errors import CaseFailed
from infersweep.models.loading import is_same_model
from infersweep.outputs.tables import read_table
from infersweep.records.cases import Case
from infersweep.studies.serving.config import ServingEntry


def matching_deployments(entry: ServingEntry, memory: Sequence[Case]) -> list[Case]:
    """The memory study's cases that could be this entry's server."""
    if not entry.decode or entry.decode.max_kv_tokens:
        return []
    wanted: dict[str, object] = {"tp": entry.gpus}
    if estimate := entry.estimate:
        # aiconfigurator has a figure of its own, and the memory study knows no recipes.
        if estimate.backend == "aiconfigurator" or estimate.recipe not in (None, "baseline"):
            return []
        device = estimate.device if estimate.backend == "roofline" else "auto"
        wanted |= {"device": device, "dtype": estimate.dtype, "kv_dtype": estimate.kv_dtype or "auto"}
    specs = ((case, case.spec | {"dtype": case.spec["settings"].get("dtype")}) for case in memory)
    matching = (case for case, spec in specs if wanted.items() <= spec.items())
    return list({case.key: case for case in matching if is_same_model(case.spec["model"], entry.model)}.values())


def capacity_from_table(table: Path, deployment: dict[str, str]) -> dict[str, int]:
    """`state_tokens` is what a stream's recurrent state takes of the cache, whatever its length."""
    wanted = (deployment["name"], deployment["case"])
    row = next(row for row in read_table(table) if (row["name"], row["case"]) == wanted)
    if not int(row["kv_tokens"] or 0):
        cause = row["reason"] or "It has no KV cache, or no room for one."
        raise CaseFailed(f"The memory entry {row['name']!r} gives no max_kv_tokens: {cause} Or give that under decode.")
    state_tokens = int(row["state_bytes_per_sequence_per_card"]) / int(row["kv_bytes_per_token_per_card"])
    return {"max_kv_tokens": int(row["kv_tokens"]), "state_tokens": math.ceil(state_tokens)}
