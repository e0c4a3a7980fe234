"""The device's measured ceilings: memory bandwidth, and matmul throughput for each type of arithmetic."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torchao.float8.config import e4m3_dtype

from infersweep.execution.host import cpu_cache_bytes
from infersweep.execution.worker import Workspace
from infersweep.inputs.fingerprints import digest
from infersweep.measuring.devices import Device
from infersweep.measuring.timers import Call, timer_for
from infersweep.outputs.files import write_atomically
from infersweep.studies.matmul.spec import METHOD

_SEARCH_S = 0.3
_LONG_ENOUGH_S = 0.005
_SIZES = (256, 512, 1024, 2048, 4096, 8192)


class Ceilings:
    """Each ceiling is measured when first needed and then stored, so that all rows share it."""

    def __init__(self, device: Device, workspace: Workspace) -> None:
        self._device, self._workspace = device, workspace
        self._timer = timer_for(device, cold=False)

    def bytes_per_s(self) -> float:
        return self._stored("bandwidth", self._measure_bandwidth)

    def flops_per_s(self, dtype: str, arithmetic: str | None) -> float | None:
        """The best of the types open to the kernel: most CPUs multiply 16-bit values fastest by widening them."""
        peaks = {
            each: self._stored(each, partial(self._measure_flops, each))
            for each in {dtype, "float32", arithmetic or dtype}
        }
        if arithmetic and not peaks[arithmetic] and self._device.type != "cpu":
            return None
        return max(peaks.values())

    def _stored(self, name: str, measure: Callable[[], float]) -> float:
        store = self._workspace.store
        key = digest([METHOD, name, self._device.name, torch.get_num_threads(), torch.__version__])
        path = store.folder / "ceilings" / f"{key}-{store.hardware}.json"
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            if stored["measured_at"] >= self._workspace.forced_at:
                return float(stored["value"])
        value = measure()
        write_atomically(path, json.dumps({"name": name, "value": value, "measured_at": time.time()}))
        return value

    def _measure_bandwidth(self) -> float:
        size_bytes = max(2**28, 8 * cpu_cache_bytes()) if self._device.type == "cpu" else 2**29
        source = torch.ones(size_bytes // 4, device=str(self._device))
        target = torch.zeros_like(source)
        return max(size_bytes / self._best_s(source.sum), 2 * size_bytes / self._best_s(lambda: target.copy_(source)))

    def _measure_flops(self, arithmetic: str) -> float:
        """Zero where torch has no such product on this device."""
        best = 0.0
        try:
            for size in _SIZES:
                best_s = self._best_s(_product(arithmetic, size, str(self._device)), _SEARCH_S / 3)
                best = max(best, 2 * size**3 / best_s)
                if best_s > _LONG_ENOUGH_S:  # The next size would take eight times as long.
                    break
        except (RuntimeError, ValueError) as error:
            if best or isinstance(error, torch.OutOfMemoryError):
                raise  # What the smaller sizes reached would be stored as the ceiling.
        return best

    def _best_s(self, call: Call, search_s: float = _SEARCH_S) -> float:
        call()
        end = time.monotonic() + search_s
        readings = [self._timer.time_s(call) for _ in range(3)]
        while time.monotonic() < end:
            readings.append(self._timer.time_s(call))
        return min(readings)


def _product(arithmetic: str, size: int, device: str) -> Call:
    values = torch.randn(size, size, device=device)
    if arithmetic == "int8":
        integers = (values * 30).to(torch.int8)
        return partial(torch._int_mm, integers, integers.t())
    if arithmetic == "float8":
        floats = values.to(e4m3_dtype)  # The MI300 has a type of its own.
        one = torch.ones((), device=device)
        return partial(torch._scaled_mm, floats, floats.t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    if arithmetic == "float4":
        pairs = torch.randint(256, (size, size // 2), dtype=torch.uint8, device=device).view(torch.float4_e2m1fn_x2)
        scales = torch.ones(size * size // 16, device=device).to(torch.float8_e4m3fn)
        return partial(torch._scaled_mm, pairs, pairs.t(), scales, scales, out_dtype=torch.bfloat16)
    values = values.to(getattr(torch, arithmetic))
    return partial(torch.mm, values, values.t())
