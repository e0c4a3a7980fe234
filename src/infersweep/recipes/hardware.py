"""The kinds of device that kernels need."""

from collections.abc import Callable
from dataclasses import dataclass

from infersweep.execution.host import is_installed
from infersweep.measuring.devices import Device


@dataclass(frozen=True)
class Hardware:
    description: str
    matches: Callable[[Device], bool]


def _gpus(description: str, *, sm: range, gfx: tuple[str, ...] = (), xpu: bool = False) -> Hardware:
    return Hardware(description, lambda device: device.sm in sm or device.gfx in gfx or (xpu and device.type == "xpu"))


_MI300 = ("gfx942", "gfx950")

ANY = Hardware("any device", lambda device: True)
CPU = Hardware("a CPU", lambda device: device.type == "cpu")
XPU = Hardware("an Intel GPU", lambda device: device.type == "xpu")
CUDA = Hardware("a CUDA GPU", lambda device: device.type == "cuda")
NOT_MPS = Hardware("a CPU, CUDA or Intel GPU", lambda device: device.type != "mps")
AMPERE = _gpus("an NVIDIA GPU of compute capability 8.0 or newer", sm=range(80, 1000))
AMPERE_OR_AMD = _gpus(f"{AMPERE.description}, or an AMD MI200 or newer", sm=range(80, 1000), gfx=("gfx90a", *_MI300))
ADA = _gpus("an NVIDIA GPU of compute capability 8.9 or newer", sm=range(89, 1000))
FLOAT8 = _gpus(f"{ADA.description}, an AMD MI300 or newer, or an Intel GPU", sm=range(89, 1000), gfx=_MI300, xpu=True)
HOPPER = _gpus("an NVIDIA GPU of compute capability 9.0", sm=range(90, 91))
HOPPER_WITH_MSLK = Hardware("", lambda device: (device.sm or 0) >= 90 and is_installed("mslk"))
"""There torchao takes MSLK's kernel unasked. It is never what a device lacks, so it has no description."""
MI350 = _gpus("an AMD MI350", sm=range(0), gfx=("gfx950",))
BLACKWELL = _gpus("an NVIDIA GPU of compute capability 10.0 or newer", sm=range(100, 1000))
DATACENTRE_BLACKWELL = _gpus("an NVIDIA GPU of compute capability 10.x", sm=range(100, 110))
MXFP8 = _gpus(f"{BLACKWELL.description}, or an AMD MI350", sm=range(100, 1000), gfx=("gfx950",))
