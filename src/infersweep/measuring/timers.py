"""One timed run of a function on a device, from a cold or a warm cache."""

import time
from collections.abc import Callable, Sequence

import torch

from infersweep.execution.host import cpu_cache_bytes
from infersweep.measuring.devices import Device

Call = Callable[[], object]

_MIN_GPU_FLUSH_BYTES = 256 * 2**20


class HostTimer:
    """The host's clock, around work that has finished. For the CPU, MPS and XPU."""

    name = "host-clock"

    def __init__(self, device: Device, cold: bool) -> None:
        self.cold = cold
        self.synchronize: Call = getattr(torch, device.type).synchronize
        flush_bytes = 2 * cpu_cache_bytes() if device.type == "cpu" else _MIN_GPU_FLUSH_BYTES
        self._ballast = torch.ones(flush_bytes // 4 if cold else 0, device=str(device))

    def time_s(self, call: Call) -> float:
        if self.cold:
            self._ballast.sum()  # A read leaves no dirty lines for the timed call to write back.
        self.synchronize()
        start = time.perf_counter()
        call()
        self.synchronize()
        return time.perf_counter() - start


class CudaTimer:
    """Events on the device's own clock."""

    name = "cuda-events"

    def __init__(self, device: Device, cold: bool) -> None:
        self.cold = cold
        self.synchronize: Call = torch.cuda.synchronize
        flush_bytes = max(_MIN_GPU_FLUSH_BYTES, 2 * torch.cuda.get_device_properties(device.index).L2_cache_size)
        self._ballast = torch.ones(flush_bytes // 4 if cold else 0, device=str(device))
        self._start, self._end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def time_s(self, call: Call) -> float:
        # No sync between these steps: the host queues the call while the device is still busy, so the
        # device does not idle between the start event and the first kernel.
        if self.cold:
            self._ballast.sum()  # Zeroing, as do_bench does, would leave up to a whole L2 to be written back.
        else:
            torch.cuda._sleep(200_000)
        self._start.record()
        call()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1e3

    def launch_s(self, call: Call) -> float:
        """How long the host takes to queue the call."""
        self.synchronize()
        start = time.perf_counter()
        call()
        launch_s = time.perf_counter() - start
        self.synchronize()
        return launch_s

    def can_capture(self, call: Call) -> bool:
        """A call that waits for the device cannot be captured, and a failed capture can spoil the stream."""
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return True

    def capture(self, calls: Sequence[Call]) -> list[Call]:
        """Each call as a CUDA graph. The caller keeps the calls alive, since a graph holds only addresses."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        replays: list[Call] = []
        for call in calls:
            with torch.cuda.stream(stream):
                call()  # Libraries make their per-stream workspace on first use, which must precede capture.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                call()
            replays.append(graph.replay)
        self.synchronize()
        return replays


Timer = HostTimer | CudaTimer


def timer_for(device: Device, cold: bool) -> Timer:
    return CudaTimer(device, cold) if device.type == "cuda" else HostTimer(device, cold)
