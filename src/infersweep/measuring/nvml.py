"""What NVIDIA's management library tells of one GPU."""

import os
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


def other_processes(device: Device, has_context: bool) -> int:
    """How many others compute on the GPU. `has_context` says whether this process has used it yet."""
    with reading(device) as nvml:
        pids = {each.pid for each in nvml.library.nvmlDeviceGetComputeRunningProcesses(nvml.own)}
    # In a container NVML gives the host's process ids, so ours cannot be told by its number.
    return max(0, len(pids) - 1) if has_context else len(pids - {os.getpid()})


def is_in_use(device: Device) -> bool:
    """By another process. False where that cannot be told."""
    with suppress(NvmlUnavailable):
        return device.sm is not None and other_processes(device, has_context=False) > 0
    return False


def settings_of(device: Device) -> dict[str, Any]:
    with reading(device) as nvml:
        settings = {"driver": nvml.library.nvmlSystemGetDriverVersion()}
        with suppress(nvml.library.NVMLError):  # Laptops and virtual GPUs do not tell.
            settings["power_limit_w"] = nvml.library.nvmlDeviceGetEnforcedPowerLimit(nvml.card) / 1e3
    return settings
