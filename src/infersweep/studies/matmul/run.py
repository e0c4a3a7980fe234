"""Runs matmul cases in the worker: convert, prove, check the accuracy, time, profile."""

import gc
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from infersweep.errors import CaseFailed
from infersweep.execution.worker import RunCase, Workspace
from infersweep.measuring.devices import Device
from infersweep.measuring.pairing import Timing
from infersweep.measuring.stats import Estimate, median_of_series
from infersweep.measuring.timers import Call, Timer, timer_for
from infersweep.measuring.torch_devices import free_memory_bytes, leased_device, use_threads
from infersweep.models.loading import load_inventory
from infersweep.models.sharding import projections
from infersweep.recipes.convert import linears
from infersweep.recipes.storage import weight_bytes
from infersweep.records.record import Metric, Outcome
from infersweep.studies.matmul import profiling
from infersweep.studies.matmul.candidate import apply_recipe_, caveats, kernel_for, proven_candidate, pruned_copy
from infersweep.studies.matmul.ceilings import Ceilings
from infersweep.studies.matmul.spec import AnySpec, MatmulSpec, ModelShapesSpec, ProfileSpec
from infersweep.studies.matmul.timing import time_against_baseline
from infersweep.studies.matmul.workload import Workload

PROFILED_AFTERWARDS = ("cuda", "xpu")
"""Their profilers stay attached to the process, and slow every later launch."""


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[AnySpec]]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would add two lines to the log for each case.
    with leased_device(workspace.setup["device"]) as device:
        use_threads(device, workspace.setup["threads"])
        gc.freeze()  # Keeps torch's own objects out of the collection that follows each case.
        yield _Session(device, workspace).run


class _Session:
    def __init__(self, device: Device, workspace: Workspace) -> None:
        self._device = device
        self._ceilings = Ceilings(device, workspace)
        self._timers: dict[str, Timer] = {}

    def run(self, spec: AnySpec, attachments: Path) -> Outcome:
        if isinstance(spec, ModelShapesSpec):
            found = projections(load_inventory(spec.model), spec.tp)
            return Outcome(kind="computed", details={"projections": [list(each) for each in found]})
        if isinstance(spec, ProfileSpec):
            return self._profile_again(spec.timed, attachments)
        return self._measure(spec, attachments)

    def _measure(self, spec: MatmulSpec, attachments: Path) -> Outcome:
        device = self._device
        kernel = kernel_for(spec, device)
        gc.collect()
        _require_memory(spec, device)
        bytes_per_s = self._ceilings.bytes_per_s()
        flops_per_s = self._ceilings.flops_per_s(spec.dtype, kernel.arithmetic)
        workload = Workload(spec, device)
        candidate = proven_candidate(spec, kernel, workload)
        with torch.set_grad_enabled(spec.training):
            timing = self._time(spec, workload, candidate.model)
            profile = Outcome(details={"awaits_profile": True})
            if device.type not in PROFILED_AFTERWARDS:
                profile = _profile(spec, workload.call(candidate.model), device, attachments)
        time_s = median_of_series(timing.pairs.candidate_s)
        baseline_ms = median_of_series(timing.pairs.baseline_s).times(1e3).metric("ms")
        traffic_bytes = spec.traffic_bytes(weight_bytes(candidate.model))
        is_emulated, notes = caveats(spec, kernel, device)
        return Outcome(
            kind="emulated" if is_emulated else "measured",
            notes=notes + timing.notes,
            metrics={
                "time_ms": time_s.times(1e3).metric("ms"),
                "speedup": timing.pairs.speedup.metric("x"),
                "baseline_ms": baseline_ms.model_copy(update={"kind": "measured"}),
                "tflops": time_s.into(spec.flops() / 1e12).metric("TFLOP/s"),
                "gbps": time_s.into(traffic_bytes / 1e9).metric("GB/s"),
                **_roofline_share(time_s, spec.flops(candidate.density), traffic_bytes, flops_per_s, bytes_per_s),
                **candidate.metrics,
                **profile.metrics,
            },
            details={
                "device": str(device),
                "device_name": device.name,
                "kernel": kernel.name,
                **profile.details,
                "weight_type": type(linears(candidate.model)[0].weight).__name__,
                "density": candidate.density,
                "flops_per_byte": spec.flops(candidate.density) / traffic_bytes,
                "peak_tflops": flops_per_s and flops_per_s / 1e12,
                "peak_gbps": bytes_per_s / 1e9,
                "threads": torch.get_num_threads(),
                "compile_options": workload.options,
                **timing.details,
            },
            samples={"candidate_s": timing.pairs.candidate_s, "baseline_s": timing.pairs.baseline_s},
        )

    def _profile_again(self, spec: MatmulSpec, attachments: Path) -> Outcome:
        gc.collect()
        workload = Workload(spec, self._device)
        model, density = pruned_copy(spec, workload)
        apply_recipe_(model, spec, kernel_for(spec, self._device), workload, density)
        with torch.set_grad_enabled(spec.training):
            call = workload.call(model)
            call()  # It compiles, from the cache that the timing left.
            return _profile(spec, call, self._device, attachments)

    def _time(self, spec: MatmulSpec, workload: Workload, candidate: nn.Module) -> Timing:
        if spec.cache not in self._timers:
            self._timers[spec.cache] = timer_for(self._device, cold=spec.cache == "cold")
        return time_against_baseline(spec, workload, candidate, self._device, self._timers[spec.cache])


def _require_memory(spec: MatmulSpec, device: Device) -> None:
    """A lower bound only. It spares a host the minutes of swapping that come before the kernel steps in."""
    widest = max(n for n, _ in spec.weights)
    needed_bytes = spec.parameters * (2 * spec.element_bytes + 4) + spec.tokens * (spec.k + widest) * spec.element_bytes
    if needed_bytes > (free_bytes := free_memory_bytes(device)):
        raise CaseFailed(
            f"Out of memory: the case needs at least {needed_bytes / 2**30:,.1f} GiB, and {device} has "
            f"{free_bytes / 2**30:,.1f} GiB free. Use a smaller shape or a larger device."
        )


def _roofline_share(
    time_s: Estimate, flops: float, traffic_bytes: int, flops_per_s: float | None, bytes_per_s: float
) -> dict[str, Metric]:
    if not flops_per_s:
        return {}
    return {"roofline_share": time_s.into(max(flops / flops_per_s, traffic_bytes / bytes_per_s)).metric("share")}


def _profile(spec: MatmulSpec, call: Call, device: Device, folder: Path) -> Outcome:
    shutil.rmtree(folder, ignore_errors=True)
    details, metrics = {"kernels": profiling.kernel_names(call, device)}, {}
    if spec.profile:
        profiling.save_trace(call, device, folder)
    if spec.profile_memory:
        metrics["peak_memory_bytes"] = Metric(value=profiling.save_memory_profile(call, device, folder), unit="bytes")
    return Outcome(details=details, metrics=metrics)
