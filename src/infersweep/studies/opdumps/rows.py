"""An analysed dump as the code reads it."""

from typing import Literal

from infersweep.records.results import CaseRow

DIFF_COLUMNS = ("section", "op", "shape", "old_ns", "new_ns", "delta_ns", "change", "verdict", "layers", "differs")
# fmt: off
TOP_OPS_COLUMNS = (
    "op", "shape", "count", "kernel_ns", "share", "median_ns", "flops_percent", "dram_percent", "bound", "advice",
    "category", "cores", "fidelity", "dtypes", "memory",
)
# fmt: on


class DumpRow(CaseRow):
    synthetic: bool = False
    arch: str | None = None
    kernel_ns: float | None = None
    invalid_ops: int = 0
    gaps_are_the_devices: bool = False
    headline: str = ""
    gate_misses: int | None = None
    """None without a gate."""
    misses: list[str] = []
    """The first few, in words."""
    gate_warning: str = ""
    gate_change: str = ""
    """Of the whole run against its targets, if it is faster."""

    # Against a baseline.
    diff: Literal["slower", "not slower"] | None = None
    diff_verdict: str = ""
    baseline_ns: float = 0
    delta_ns: float = 0
    noise: float = 0
    """As a share of `baseline_ns`."""
    findings: list[tuple[str, str, float]] = []
    """The largest, each with its label, its sentence and its nanoseconds."""

    @property
    def title(self) -> str:
        return self.name + (" (synthetic)" if self.synthetic else "")
