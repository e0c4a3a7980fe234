"""The GPUs that this process can see, found without torch. Two of one name are taken to be equally fast."""

import functools
import os
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from infersweep.execution.system import command_output, system_file

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
# By PCI vendor: the maker, and the mark in the version of a torch that is built for it.
_OTHER_MAKERS = {"0x1002": ("AMD", "+rocm"), "0x8086": ("Intel", "+xpu")}
_DISPLAY_CLASS = "0x03"
_AMD_INSTINCT_CLASSES = ("0x0380", "0x1200")
_CHOOSING_VARIABLES = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


@functools.cache
def gpu_names() -> list[str]:
    """One for each GPU or slice. NVIDIA's are those that CUDA_VISIBLE_DEVICES leaves, in its order."""
    return _nvidia_names() or list(_other_names())


def gpu_identity() -> list[str]:
    """What a timing on `cuda` or `cuda:N` depends on. Among unlike cards, that includes which is which."""
    if not (names := gpu_names()):
        # CUDA may work where nvidia-smi is absent or broken. The driver's own files still name the cards.
        cards = (system_file(path) for path in sorted(NVIDIA_CARDS.glob("*/information")))
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
        return [] if is_hidden else [card.partition("\n")[0] for card in cards]
    if len(set(names)) == 1:
        return names[:1]
    return [*names, *(os.environ.get(name, "") for name in ("CUDA_DEVICE_ORDER", *_CHOOSING_VARIABLES))]


def nvidia_driver() -> str:
    return command_output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").partition("\n")[0]


def _nvidia_names() -> list[str]:
    listed = command_output("nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader")
    cards = [line.split(", ", 2) for line in listed.splitlines() if line.count(", ") >= 2]
    slices = list(_mig_slices()) if cards else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    wanted = [index for index, _, _ in cards] if visible is None else [each.strip() for each in visible.split(",")]
    names = []
    for part in filter(None, wanted):
        if part.startswith("MIG-") and cards:
            # A slice whose size is not listed stands for itself alone.
            names.append(next((name for _, uuid, name in slices if uuid.startswith(part)), f"{cards[0][2]} ({part})"))
        for index, uuid, name in cards:
            if part == index or uuid.startswith(part):  # Of a card that is sliced, CUDA takes the first slice.
                names.append(next((own for card, _, own in slices if card == index), name))
    return names


def _mig_slices() -> Iterator[tuple[str, str, str]]:
    """For each: its card's index, its own UUID, and a name that has its size."""
    index = card = ""
    for line in command_output("nvidia-smi", "-L").splitlines():
        if found := re.match(r"GPU (\d+): (.+) \(UUID", line):
            index, card = found.groups()
        elif found := re.match(r"\s+MIG (\S+)\s+Device.*UUID: (\S+)\)", line):
            yield index, found[2], f"{card} (MIG {found[1]})"


def _other_names() -> Iterator[str]:
    """A desktop's graphics count only if torch is built for them."""
    torch_version = next((each.version for each in metadata.distributions(name="torch")), "")
    for device in sorted(PCI_DEVICES.glob("*")):
        if not (known := _OTHER_MAKERS.get(system_file(device / "vendor"))):
            continue
        (maker, mark), kind = known, system_file(device / "class")
        is_instinct = maker == "AMD" and kind.startswith(_AMD_INSTINCT_CLASSES) and (device / "product_name").exists()
        if is_instinct or (mark in torch_version and kind.startswith(_DISPLAY_CLASS)):
            name = system_file(device / "product_name") or f"{maker} GPU {system_file(device / 'device')}"
            partition = system_file(device / "current_compute_partition")
            yield f"{name} ({partition})" if partition else name
