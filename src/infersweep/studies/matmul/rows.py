"""A matmul case as the code reads it."""

from math import inf, nan

from infersweep.records.results import CaseRow


def recipe_label(quantization: str, sparsity: str | None) -> str:
    return f"{quantization}+{sparsity}" if sparsity else quantization


def execution_label(is_compiled: bool, timer: str | None) -> str:
    """How the calls reached the device. Only rows that share it are compared."""
    if timer == "cuda-graph":
        return "compiled graph replay" if is_compiled else "graph replay"
    return "compiled" if is_compiled else "eager"


class MatmulRow(CaseRow):
    """The row of a model whose shapes could not be listed has no shape, and `m` is 0."""

    shape_name: str
    m: int = 0
    k: int = 0
    n: int = 0
    quantization: str = ""
    sparsity: str | None = None
    compiled: bool = False
    execution: str = ""
    kernel: str = ""
    dtype: str = ""
    device_name: str = ""
    time_ms: float = nan
    speedup: float = nan
    speedup_low: float = nan
    speedup_high: float = nan
    sqnr_db: float = nan
    pruning_sqnr_db: float = inf

    @property
    def recipe(self) -> str:
        return recipe_label(self.quantization, self.sparsity)
