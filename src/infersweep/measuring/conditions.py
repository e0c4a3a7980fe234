"""What else could have slowed a timing: other work on the host or the GPU, and the GPU's clocks."""

import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from infersweep.execution.host import OtherLoad
from infersweep.measuring import nvml
from infersweep.measuring.devices import Device

_BUSY_HOST_PERCENT = 10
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
class Conditions:
    other_load_percent: float = 0.0
    other_gpu_processes: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    sm_mhz: list[int] = field(default_factory=list)
    memory_mhz: list[int] = field(default_factory=list)
    throttles: set[str] = field(default_factory=set)
    problem: str = ""

    @property
    def is_host_busy(self) -> bool:
        return self.other_load_percent > _BUSY_HOST_PERCENT

    def details(self) -> dict[str, Any]:
        details = {"other_load_percent": round(self.other_load_percent, 1), **self.settings}
        if self.other_gpu_processes is not None:
            details["other_gpu_processes"] = self.other_gpu_processes
        if not self.sm_mhz:
            return details
        return details | {
            "sm_clock_mhz": statistics.median(self.sm_mhz),
            "sm_clock_min_mhz": min(self.sm_mhz),
            "memory_clock_mhz": statistics.median(self.memory_mhz),
            "throttled": ", ".join(sorted(self.throttles)) or "no",
        }

    def notes(self, depends_on_host: bool = True) -> list[str]:
        """Only the replay of a CUDA graph does not depend on the host."""
        notes = []
        if depends_on_host and self.is_host_busy:
            notes.append(f"Other work took {self.other_load_percent:.0f}% of the CPU, so the times may be high.")
        if count := self.other_gpu_processes:
            notes.append(
                f"{'Another process was' if count == 1 else f'{count} other processes were'} using this GPU, so the "
                "times may be high. Free it or choose another, and measure again with --again."
            )
        if self.problem:
            notes.append(f"The GPU's clocks and other users were not recorded: {self.problem}.")
        if self.throttles:
            notes.append(f"The GPU throttled ({self.details()['throttled']}), down to {min(self.sm_mhz)} MHz.")
        return notes


@contextmanager
def watch_conditions(device: Device) -> Iterator[Conditions]:
    """They are complete when the block has ended. A thread reads the clocks: between samples the GPU is idle."""
    conditions, stop, load = Conditions(), threading.Event(), OtherLoad()
    thread = threading.Thread(target=_poll, args=(device, conditions, stop), daemon=True)
    thread.start()
    try:
        yield conditions
    finally:
        conditions.other_load_percent = load.percent()
        stop.set()
        thread.join()


def _poll(device: Device, conditions: Conditions, stop: threading.Event) -> None:
    if device.sm is None:
        return
    try:
        conditions.settings = nvml.settings_of(device)
        _count_others(device, conditions)
        with nvml.reading(device) as handles:
            _read_clocks(handles, conditions)
            while not stop.wait(_PERIOD_S):
                _read_clocks(handles, conditions)
        _count_others(device, conditions)
    except nvml.NvmlUnavailable as error:
        conditions.problem = str(error)


def _count_others(device: Device, conditions: Conditions) -> None:
    with suppress(nvml.NvmlUnavailable):  # Some containers may read the clocks but not the processes.
        if count := nvml.process_count(device):  # A list without this process shows nothing.
            conditions.other_gpu_processes = max(count - 1, conditions.other_gpu_processes or 0)


def _read_clocks(handles: nvml.Handles, conditions: Conditions) -> None:
    library, card = handles.library, handles.card
    reasons = library.nvmlDeviceGetCurrentClocksThrottleReasons(card)
    conditions.memory_mhz.append(library.nvmlDeviceGetClockInfo(card, library.NVML_CLOCK_MEM))
    conditions.sm_mhz.append(library.nvmlDeviceGetClockInfo(card, library.NVML_CLOCK_SM))
    conditions.throttles.update(name for bit, name in _THROTTLES.items() if reasons & bit)
