"""An analysed dump as the code reads it."""

from infersweep.records.results import CaseRow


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
