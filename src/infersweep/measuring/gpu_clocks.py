"""An NVIDIA GPU's clocks and throttling while it is timed."""

import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from infersweep.measuring.devices import Device

_PERIOD_S = 0.05
# NVML's clock event reasons, less those that do not slow a busy GPU (idle, and clocks set by the user).
_THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


@dataclass
class Clocks:
    sm_mhz: list[int] = field(default_factory=list)
    memory_mhz: list[int] = field(default_factory=list)
    throttles: set[str] = field(default_factory=set)
    problem: str = ""

    def details(self) -> dict[str, Any]:
        if not self.sm_mhz:
            return {}
        return {
            "sm_clock_mhz": statistics.median(self.sm_mhz),
            "sm_clock_min_mhz": min(self.sm_mhz),
            "memory_clock_mhz": statistics.median(self.memory_mhz),
            "throttled": ", ".join(sorted(self.throttles)) or "no",
        }

    def notes(self) -> list[str]:
        notes = [f"The GPU's clocks were not recorded: {self.problem}."] if self.problem else []
        if self.throttles:
            notes.append(f"The GPU throttled ({self.details()['throttled']}), down to {min(self.sm_mhz)} MHz.")
        return notes


@contextmanager
def watch_clocks(device: Device) -> Iterator[Clocks]:
    """Polls from a thread: a reading between samples would see an idle GPU."""
    clocks, stop = Clocks(), threading.Event()
    if device.sm is None:
        yield clocks
        return
    thread = threading.Thread(target=_poll, args=(device, clocks, stop), daemon=True)
    thread.start()
    try:
        yield clocks
    finally:
        stop.set()
        thread.join()


def _poll(device: Device, clocks: Clocks, stop: threading.Event) -> None:
    try:
        import pynvml
    except ImportError:
        clocks.problem = "install infersweep with its [nvidia] extra"
        return
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}")
        while True:
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            clocks.memory_mhz.append(pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM))
            clocks.sm_mhz.append(pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM))
            clocks.throttles.update(name for bit, name in _THROTTLES.items() if reasons & bit)
            if stop.wait(_PERIOD_S):
                return
    except pynvml.NVMLError as error:
        clocks.problem = f"NVML says '{error}'"
