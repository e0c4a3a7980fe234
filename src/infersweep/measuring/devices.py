"""A compute device as plain facts, so that choices about it can be made and tested without it."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from infersweep.inputs.schema import not_one_of


@dataclass(frozen=True)
class Device:
    type: str
    """As torch names it. AMD GPUs are `cuda` too."""
    name: str
    index: int | None = None
    sm: int | None = None
    """NVIDIA's compute capability: 90 for 9.0."""
    gfx: str | None = None
    """AMD's architecture, such as gfx942."""
    uuid: str = ""
    multiprocessors: int = 0

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


def check_request(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|(cuda|xpu)(:\d{1,3})?", value):
        if value.lower().startswith(("gpu", "rocm", "hip", "nvidia")):
            raise ValueError(f"unknown device {value!r}. Did you mean 'cuda'? It stands for NVIDIA and AMD GPUs")
        raise ValueError(not_one_of("device", value, ["auto", "cpu", "cuda", "cuda:1", "mps", "xpu"]))
    return value


DeviceRequest = Annotated[str, AfterValidator(check_request)]
