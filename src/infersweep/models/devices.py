"""Accelerators' memory, with the source of each figure. Figures that could not be verified are left out."""

import re
from dataclasses import dataclass

from infersweep.core.schema import not_one_of


@dataclass(frozen=True)
class Accelerator:
    name: str
    memory_gib: float
    """Of one chip."""
    source: str
    is_visible: bool = True
    """What software sees. Otherwise it is the nominal size, which is up to 9% more."""
    aliases: tuple[str, ...] = ()

    @property
    def is_ascend(self) -> bool:
        return self.name.startswith("Ascend")


_AIC = "NVIDIA aiconfigurator's system file"
_MSMODELING = "Ascend msmodeling's tensor_cast/device.py"
_TENSTORRENT = "Tenstorrent's specification page"

CATALOGUE = (
    Accelerator(
        "H100-SXM", 79.19, "vLLM 0.19 start-up logs, published by llm-d-planner", aliases=("H100", "H100-80GB")
    ),
    Accelerator("H100-PCIe", 80, _AIC, False),
    Accelerator("H200-SXM", 141, _AIC, False, ("H200",)),
    Accelerator("B200-SXM", 180, _AIC, False, ("B200",)),
    Accelerator("A100-SXM-80GB", 80, _AIC, False, ("A100-80GB",)),
    Accelerator("A100-PCIe-80GB", 80, _AIC, False),
    Accelerator("L40S", 44.99, _AIC),
    Accelerator("L4", 21.95, "a log in llama.cpp pull request 22546"),
    Accelerator("T4", 16, "hmc-tech.com's specification table", False),
    Accelerator("MI300X", 192, "the MI300X-vs-H200 study's methodology page", False),
    Accelerator(
        "Ascend-910B-64GB", 60.96, "logs in vllm-ascend issues 4037 and 4594", aliases=("910B", "910B1", "A2-64G")
    ),
    Accelerator("Ascend-910B-32GB", 32, _MSMODELING, False, ("A2-32G",)),
    Accelerator("Ascend-A3-die", 64, _MSMODELING, False, ("A3",)),
    Accelerator(
        "Ascend-310P3",
        42.67,
        "npu-smi output for an Atlas 300I Duo, published by gpustack",
        aliases=("310P", "300I-Duo"),
    ),
    Accelerator("Tenstorrent-n150", 12, _TENSTORRENT, False),
    Accelerator("Tenstorrent-n300", 12, _TENSTORRENT, False),
    Accelerator("Tenstorrent-p150", 32, _TENSTORRENT, False),
)


def find_accelerator(name: str) -> Accelerator:
    """Case, punctuation and the maker's name do not matter."""
    for accelerator in CATALOGUE:
        if _plain(name) in map(_plain, (accelerator.name, *accelerator.aliases)):
            return accelerator
    raise ValueError(
        not_one_of("device", name, [*(each.name for each in CATALOGUE), "auto"]) + ". Or give device_memory_mb"
    )


def _plain(name: str) -> str:
    return re.sub(r"nvidia|ascend|atlas|amd|tenstorrent|[\W_]", "", name.lower())
