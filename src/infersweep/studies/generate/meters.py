"""Peak memory, and the hardware's energy counters."""

import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import torch

from infersweep.execution.collector import return_freed_memory
from infersweep.measuring import nvml
from infersweep.measuring.devices import Device

RAPL = Path("/sys/class/powercap")
_POLL_S = 0.002


@dataclass(frozen=True)
class EnergyMeter:
    name: str
    read_j: Callable[[], float]
    """A total that only grows."""


def energy_meter(device: Device) -> EnergyMeter | None:
    """None where no counter can be read. Energy is never estimated."""
    if device.sm is not None:
        return _nvml(device)
    return _rapl() if device.type == "cpu" else None


def peak_memory_bytes(work: Callable[[], object], device: Device) -> tuple[int, str]:
    """The peak while the work runs, and what it is the peak of."""
    gc.collect()
    if device.index is not None:
        backend = getattr(torch, device.type)
        backend.reset_peak_memory_stats()
        work()
        return backend.max_memory_allocated(), "allocator peak"
    return_freed_memory()
    process, stop = psutil.Process(), threading.Event()
    read = torch.mps.driver_allocated_memory if device.type == "mps" else lambda: process.memory_info().rss
    readings = [read()]

    def poll() -> None:
        while not stop.wait(_POLL_S):
            readings.append(read())

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        work()
    finally:
        stop.set()
        thread.join()
    return max(*readings, read()), "allocator peak" if device.type == "mps" else "process RSS"


def _nvml(device: Device) -> EnergyMeter | None:
    with suppress(nvml.NvmlUnavailable), nvml.reading(device) as handles:
        read_mj = partial(handles.library.nvmlDeviceGetTotalEnergyConsumption, handles.own)  # A MIG slice has none.
        read_mj()
        return EnergyMeter("NVML, the GPU alone", lambda: read_mj() / 1e3)
    return None


def _rapl() -> EnergyMeter | None:
    def counts(name: str) -> list[int]:
        return [int((zone / name).read_text()) for zone in zones]

    try:
        # The other zones are parts of a package, or contain the packages.
        zones = [zone for zone in RAPL.glob("intel-rapl:*") if (zone / "name").read_text().startswith("package")]
        last, wraps, total_uj = counts("energy_uj"), counts("max_energy_range_uj"), 0
    except (OSError, ValueError):
        return None

    def read_j() -> float:
        nonlocal last, total_uj
        now = counts("energy_uj")
        total_uj += sum((new - old) % wrap for new, old, wrap in zip(now, last, wraps, strict=True))
        last = now
        return total_uj / 1e6

    return EnergyMeter("RAPL, the CPU packages", read_j) if zones else None
