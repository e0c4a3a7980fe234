"""Where a kernel is known to run far below what its recipe can do, and what to use instead."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from infersweep.execution.host import is_installed
from infersweep.measuring.devices import Device
from infersweep.recipes.kernels import FEWEST_INT8_ROWS, INSTALLING, Kernel

INT8_IN_FLOAT32 = "the GPU's int8 product does not take this shape, so torchao multiplies in float32"
_MOST_ROWS_FOR_TINYGEMM = 16
_WIDENING = ("int8-weight", "float8-weight", "nvfp4-weight", "nf4")
_CASTING = (
    "float8-row",
    "float8-tensor",
    "float8-block",
    "float8-static",
    "float8-training",
    "mx",
    "mx-training",
    "nvfp4",
)


@dataclass(frozen=True, kw_only=True)
class Use:
    """A kernel, and how it is called."""

    kernel: Kernel
    device: Device
    dtype: str
    rows: range
    """From the fewest of a call to the most."""
    is_compiled: bool = False
    can_compile: bool = False
    """Whether the study has a setting for it."""

    @property
    def is_uncompiled_on_cuda(self) -> bool:
        return self.device.type == "cuda" and not self.is_compiled

    @property
    def emulation(self) -> str | None:
        is_refused = self.kernel.arithmetic == "int8" and self.is_uncompiled_on_cuda and self.rows[0] < FEWEST_INT8_ROWS
        return INT8_IN_FLOAT32 if is_refused else self.kernel.emulation

    def notes(self) -> list[str]:
        if self.emulation:
            cure = " Use int8wo for so few rows." if self.emulation == INT8_IN_FLOAT32 else ""
            return [f"Emulated: {self.emulation}.{cure}"]
        compiling = "Compile it." if self.can_compile else "The matmul study can time it compiled."
        words = {"better": _for_many_rows(self.device), "compiling": compiling}
        return [note.format_map(words) for applies, note in _SLOW_PATHS if applies(self)]


def notes_on(uses: Iterable[Use]) -> list[str]:
    """For a model whose layers have several kernels."""
    return list(dict.fromkeys(note for use in uses for note in use.notes()))


def _for_many_rows(device: Device) -> str:
    sm = device.sm or 0
    if sm == 90:
        return "float8dq-int4, which needs mslk, or float8dq-row"
    return "nvfp4" if sm >= 100 else "float8dq-row" if sm == 89 else "int8dq, compiled"


_SLOW_PATHS: tuple[tuple[Callable[[Use], bool], str], ...] = (
    (
        lambda use: use.kernel.arithmetic == "int8" and use.is_uncompiled_on_cuda,
        "Uncompiled, torchao's int8 product waits for the GPU and copies the weight in every call. {compiling}",
    ),
    (
        lambda use: use.kernel.name in _WIDENING and use.is_uncompiled_on_cuda,
        "Uncompiled, this widens the whole weight in every call, so it cannot beat the baseline. {compiling}",
    ),
    (
        lambda use: use.kernel.name in _CASTING and use.is_uncompiled_on_cuda,
        "Uncompiled, quantizing the activations takes many small kernels. {compiling}",
    ),
    (
        lambda use: use.kernel.name == "float8-weight" and use.is_compiled and (use.device.sm or 89) < 89,
        "Below compute capability 8.9 Triton has no such float8 type, so the weight is widened in a step of its own. "
        "Use int8wo.",
    ),
    (
        lambda use: use.kernel.name == "int4-tinygemm" and use.rows[-1] > _MOST_ROWS_FOR_TINYGEMM,
        f"tinygemm is made for up to {_MOST_ROWS_FOR_TINYGEMM} rows, and is many times slower than the baseline for "
        "a long prompt. There, use {better}.",
    ),
    (
        lambda use: use.kernel.name == "nvfp4" and not is_installed("mslk"),
        f"Without mslk, nvfp4 quantizes the activations slowly. {INSTALLING['mslk']}",
    ),
    (
        lambda use: use.kernel.name == "int4-cpu" and use.dtype != "bfloat16",
        "The CPU's int4 kernel is several times faster in bfloat16. Set the dtype to that.",
    ),
)
