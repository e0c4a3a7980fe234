"""What NVIDIA's management library tells of one GPU."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from infersweep.measuring.devices import Device


class NvmlUnavailable(Exception):
    """Its message ends a sentence, and says why."""


@dataclass(frozen=True)
class Handles:
    library: Any
    own: Any
    """The card, or the MIG slice."""
    card: Any


@contextmanager
def reading(device: Device) -> Iterator[Handles]:
    try:
        import pynvml
    except ImportError:
        raise NvmlUnavailable("install infersweep with its [nvidia] extra") from None
    try:
        pynvml.nvmlInit()
        try:
            own = card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}")
        except pynvml.NVMLError:
            own = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{device.uuid}")
            card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(own)
        yield Handles(pynvml, own, card)
    except pynvml.NVMLError as error:
        raise NvmlUnavailable(f"NVML says '{error}'") from None


def process_count(device: Device) -> int:
    """Those that compute on the GPU, with this one once it has used it. A sandbox may hide them all.

    They are counted and not told apart, since a container sees the host's process ids.
    """
    with reading(device) as nvml:
        return len(nvml.library.nvmlDeviceGetComputeRunningProcesses(nvml.own))


def is_in_use(device: Device) -> bool:
    """Before this process has used it. False where that cannot be told."""
    with suppress(NvmlUnavailable):
        return device.sm is not None and process_count(device) > 0
    return False


def settings_of(device: Device) -> dict[str, Any]:
    with reading(device) as nvml:
        settings = {"driver": nvml.library.nvmlSystemGetDriverVersion()}
        with suppress(nvml.library.NVMLError):  # Laptops and virtual GPUs do not tell.
            settings["power_limit_w"] = nvml.library.nvmlDeviceGetEnforcedPowerLimit(nvml.card) / 1e3
    return settings
