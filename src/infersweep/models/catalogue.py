"""Accelerators' memory and peak speeds, with the source of each figure."""

import re
from dataclasses import dataclass

from infersweep.inputs.schema import not_one_of


@dataclass(frozen=True)
class Peaks:
    """Of one chip, without sparsity."""

    gbps: float
    tflops: dict[int, float]
    """By the operands' bits."""
    source: str

    def flops_per_s(self, bits: float) -> float:
        """The best that operands of this width can reach. Scales may add up to a bit to a weight."""
        return 1e12 * max(tflops for width, tflops in self.tflops.items() if width + 1 >= min(bits, 16))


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

    @property
    def peaks(self) -> Peaks:
        return _PEAKS[self.name]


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

_PEAKS = {
    "H100-SXM": Peaks(3350, {16: 989, 8: 1978}, _AIC),
    "H100-PCIe": Peaks(2000, {16: 756.5, 8: 1513}, _AIC),
    "H200-SXM": Peaks(4800, {16: 989, 8: 1978}, _AIC),
    "B200-SXM": Peaks(7700, {16: 2250, 8: 4500, 4: 9000}, _AIC),
    "A100-SXM-80GB": Peaks(2039, {16: 312, 8: 624}, _AIC),
    "A100-PCIe-80GB": Peaks(1935, {16: 312, 8: 624}, _AIC),
    "L40S": Peaks(864, {16: 362.05, 8: 733}, _AIC),
    "L4": Peaks(300, {16: 121, 8: 242}, _AIC),
    "T4": Peaks(320, {16: 65, 8: 130}, "hmc-tech.com's specification table"),
    "MI300X": Peaks(5300, {16: 1307.4, 8: 2614.9}, "the MI300X-vs-H200 study's methodology page"),
    "Ascend-910B-64GB": Peaks(1759, {16: 376, 8: 752}, f"{_MSMODELING}, for the fastest of the 64 GB chips"),
    "Ascend-910B-32GB": Peaks(880, {16: 280, 8: 560}, _MSMODELING),
    "Ascend-A3-die": Peaks(1759, {16: 376, 8: 752}, _MSMODELING),
    "Ascend-310P3": Peaks(
        204, {16: 70, 8: 140}, "press reports of the Atlas 300I Duo; the 16-bit figure is unverified"
    ),
    "Tenstorrent-n150": Peaks(288, {16: 74, 8: 148, 4: 262}, _TENSTORRENT),
    "Tenstorrent-n300": Peaks(288, {16: 65.5, 8: 131, 4: 233}, _TENSTORRENT),
    "Tenstorrent-p150": Peaks(512, {16: 332, 8: 664}, "awesomeagents.ai's hardware page, unverified"),
}


def find_accelerator(name: str, otherwise: str = "") -> Accelerator:
    """Case, punctuation and the maker's name do not matter."""
    for accelerator in CATALOGUE:
        if _plain(name) in map(_plain, (accelerator.name, *accelerator.aliases)):
            return accelerator
    raise ValueError(f"{not_one_of('device', name, [each.name for each in CATALOGUE])}{otherwise}")


def _plain(name: str) -> str:
    return re.sub(r"nvidia|ascend|atlas|amd|tenstorrent|[\W_]", "", name.lower())
