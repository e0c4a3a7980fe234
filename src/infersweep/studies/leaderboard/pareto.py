"""The runs that no other run beats in speed, memory and quality at once."""

from typing import Any

import numpy as np
import pandas as pd

from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.frame import GROUP


def on_the_front(board: pd.DataFrame) -> Any:
    """None for a run that cannot be judged.

    Quality is the score and the KL divergence. A quantized run whose KL nobody measured counts as the worst in that, so
    it never displaces an unquantized one. A model without a score is compared only with itself, and KLs only
    on the same basis.
    """
    unmeasured = pd.Series(np.where(board["quantization"] == labels.UNQUANTIZED, 0, np.inf), board.index)
    costs = np.column_stack(
        [
            -board["decode_tokens_per_s"],
            -board["total_output_tokens_per_s"].fillna(0),
            board["ttft_s"].fillna(0),
            board["memory_mb"].fillna(0),
            -board["score"].fillna(0),
            board["kl"].fillna(unmeasured),
        ]
    )
    lacks_memory = board["memory_mb"].isna() & (board.groupby(GROUP)["memory_mb"].transform("count") > 0)
    judged = board["decode_tokens_per_s"].notna() & ~board["is_unfair"] & ~lacks_memory
    sets = board.assign(alone=board["model"].str.casefold().where(board["score"].isna(), ""), judged=judged)
    bases = board["kl_basis"].where(board["kl_basis"] != "").groupby([board[name] for name in [*GROUP, "model"]])
    sets["kl_basis"] = board["kl_basis"].where(bases.transform("nunique") > 1, "")
    verdicts = np.full(len(board), None)
    for (is_judged, *_), rows in sets.groupby(["judged", *GROUP, "memory_kind", "alone", "kl_basis"]).indices.items():
        if is_judged:
            verdicts[rows] = _undominated(costs[rows])
    return verdicts


def _undominated(costs: Any) -> Any:
    front = np.zeros(len(costs), bool)
    left = np.lexsort(costs.T[::-1])
    while len(left):  # Nothing can dominate the first in this order.
        best, others = costs[left[0]], costs[left]
        front[left[(others == best).all(axis=1)]] = True
        left = left[(others < best).any(axis=1)]
    return front
