"""A quantize case as the code reads it."""

from math import nan

from infersweep.recipes.plans import MIXED
from infersweep.records.results import CaseRow

LAYERS_FILE = "layers.csv"


class QuantizeRow(CaseRow):
    plan: str
    model: str
    max_kl: float
    minimize: str
    dtype: str = ""
    device_name: str = ""
    test_tokens: int = 0
    dense_bytes: int = 0
    weight_bytes: int = 0
    kl: float = nan
    kl_low: float = nan
    kl_high: float = nan
    chosen: str = "false"
    repeated_share: float = 0
    """Of the unseen text, what the search saw in other places."""
    shares: dict[str, float] = {}
    """For each recipe, the share of the weights that got it."""

    # Of the mixed plan.
    held_in_tuning: bool = False
    is_saved: bool = False
    speedup: float = nan
    speedup_low: float = nan
    speedup_high: float = nan
    timed: str = ""
    speed_kind: str = ""
    front: list[tuple[float, float]] = []
    """Each with its bytes or milliseconds, and its estimated KL."""
    products_ms: dict[str, float] = {}
    """Where time is minimized: for each plan, the sum of its products' times."""

    @property
    def title(self) -> str:
        """A recipe that some layers cannot take leaves them as they are."""
        left = self.shares.get("baseline", 0) if self.plan not in (MIXED, "baseline") else 0
        return f"{self.plan} ({left:.0%} unquantized)" if left else self.plan

    @property
    def size_in_words(self) -> str:
        unit, name = (1e9, "GB") if self.dense_bytes >= 1e10 else (1e6, "MB")
        return f"{self.weight_bytes / unit:,.1f} {name} ({self.weight_bytes / self.dense_bytes:.0%} of {self.dtype})"

    @property
    def kl_in_words(self) -> str:
        return f"{self.kl:.3g} ({self.kl_low:.3g} to {self.kl_high:.3g})" if self.kl else "0"
