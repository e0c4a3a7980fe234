"""Runs matmul cases in the worker: convert, prove, check the accuracy, time, profile."""

import gc
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.host import usable_cores
from infersweep.execution.worker import RunCase, Workspace
from infersweep.measuring.devices import Device
from infersweep.measuring.pairing import Timing, time_pair
from infersweep.measuring.sampling import Budget
from infersweep.measuring.stats import Estimate, median_of_series
from infersweep.measuring.timers import Call, Timer, timer_for
from infersweep.measuring.torch_devices import free_memory_bytes, leased_device
from infersweep.models.loading import load_inventory
from infersweep.models.sharding import projections
from infersweep.recipes.convert import convert_, linears
from infersweep.recipes.kernels import Kernel, choose_kernel, require_fit, require_rows_fit
from infersweep.recipes.names import parse_recipe, parse_sparsity
from infersweep.recipes.pruning import prune_
from infersweep.recipes.storage import separate_copy, weight_bytes
from infersweep.records.record import Metric, Outcome
from infersweep.studies.matmul import accuracy, profiling
from infersweep.studies.matmul.cases import can_build_kernels
from infersweep.studies.matmul.ceilings import Ceilings
from infersweep.studies.matmul.spec import HEADS, MatmulSpec, ModelShapesSpec
from infersweep.studies.matmul.workload import Workload

_MAX_COPIES_BYTES = {"cpu": 2**31, "mps": 2**31}
_MAX_GPU_COPIES_BYTES = 2**34


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[MatmulSpec | ModelShapesSpec]]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would add two lines to the log for each case.
    with leased_device(workspace.setup["device"]) as device:
        torch.set_num_threads(workspace.setup["threads"] or (usable_cores() if device.type == "cpu" else 1))
        if device.type == "cpu":
            # Otherwise Inductor starts a pool of processes, whose imports run on into the timing.
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            torch._inductor.config.compile_threads = 1
        gc.freeze()  # Keeps torch's own objects out of the collection that follows each case.
        yield _Session(device, workspace).run


@dataclass(frozen=True)
class _Candidate:
    model: nn.Module
    density: float
    metrics: dict[str, Metric]


class _Session:
    def __init__(self, device: Device, workspace: Workspace) -> None:
        self._device = device
        self._ceilings = Ceilings(device, workspace)
        self._timers: dict[str, Timer] = {}

    def run(self, spec: MatmulSpec | ModelShapesSpec, attachments: Path) -> Outcome:
        if isinstance(spec, ModelShapesSpec):
            found = projections(load_inventory(spec.model), spec.tp)
            return Outcome(kind="computed", details={"projections": [list(each) for each in found]})
        device = self._device
        kernel = _choose(spec, device)
        gc.collect()
        _require_memory(spec, device)
        bytes_per_s = self._ceilings.bytes_per_s()
        flops_per_s = self._ceilings.flops_per_s(spec.dtype, kernel.arithmetic)
        workload = Workload(spec, device)
        candidate = _convert(spec, kernel, workload)
        with torch.set_grad_enabled(spec.training):
            timing = self._time(spec, workload, candidate.model)
            call = workload.call(candidate.model)
            kernels = profiling.kernel_names(call, device)
            profiled = _profile(spec, call, device, attachments)
        time_s = median_of_series(timing.pairs.candidate_s)
        baseline_ms = median_of_series(timing.pairs.baseline_s).times(1e3).metric("ms")
        traffic_bytes = spec.traffic_bytes(weight_bytes(candidate.model))
        emulation = kernel.emulation or _int8_fallback(spec, kernel, device)
        return Outcome(
            kind="emulated" if emulation else "measured",
            notes=([f"Emulated: {emulation}."] if emulation else []) + timing.notes,
            metrics={
                "time_ms": time_s.times(1e3).metric("ms"),
                "speedup": timing.pairs.speedup.metric("x"),
                "baseline_ms": baseline_ms.model_copy(update={"kind": "measured"}),
                "tflops": time_s.into(spec.flops() / 1e12).metric("TFLOP/s"),
                "gbps": time_s.into(traffic_bytes / 1e9).metric("GB/s"),
                **_roofline_share(time_s, spec.flops(candidate.density), traffic_bytes, flops_per_s, bytes_per_s),
                **candidate.metrics,
                **profiled,
            },
            details={
                "device": str(device),
                "device_name": device.name,
                "kernel": kernel.name,
                "kernels": kernels,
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

    def _time(self, spec: MatmulSpec, workload: Workload, candidate: nn.Module) -> Timing:
        if spec.cache not in self._timers:
            self._timers[spec.cache] = timer_for(self._device, cold=spec.cache == "cold")
        room_bytes = min(
            _MAX_COPIES_BYTES.get(self._device.type, _MAX_GPU_COPIES_BYTES), free_memory_bytes(self._device) // 4
        )
        # A CUDA graph keeps its output and its working memory, so a copy costs more than its weights.
        copy_bytes = 2 * spec.traffic_bytes(weight_bytes(workload.model))
        return time_pair(
            lambda: workload.call(separate_copy(candidate)),
            lambda: workload.call(separate_copy(workload.model)),
            device=self._device,
            timer=self._timers[spec.cache],
            budget=Budget(spec.precision, spec.max_time_s),
            max_copies=max(1, room_bytes // copy_bytes),
            graphs="always" if spec.cuda_graphs == "auto" and workload.asks_for_graphs else spec.cuda_graphs,
        )


def _choose(spec: MatmulSpec, device: Device) -> Kernel:
    recipe, sparsity = parse_recipe(spec.quantization), parse_sparsity(spec.sparsity) if spec.sparsity else None
    kernel = choose_kernel(
        recipe, sparsity, device, spec.dtype, training=spec.training, compiled=bool(spec.compile_mode)
    )
    require_fit(kernel, recipe, sparsity, spec.weights)
    require_rows_fit(kernel, sparsity, spec.tokens)
    if spec.is_block and spec.k % HEADS:
        raise CaseSkipped(f"transformer_block has {HEADS} heads, so K must be a multiple of {HEADS}. It is {spec.k}.")
    if spec.compile_mode and not can_build_kernels():
        raise CaseSkipped("torch.compile needs a C++ compiler and Python's headers. Install g++ and python3-dev.")
    return kernel


def _require_memory(spec: MatmulSpec, device: Device) -> None:
    """A lower bound only. It spares a host the minutes of swapping that come before the kernel steps in."""
    widest = max(n for n, _ in spec.weights)
    needed_bytes = spec.parameters * (2 * spec.element_bytes + 4) + spec.tokens * (spec.k + widest) * spec.element_bytes
    if needed_bytes > (free_bytes := free_memory_bytes(device)):
        raise CaseFailed(
            f"Out of memory: the case needs at least {needed_bytes / 2**30:,.1f} GiB, and {device} has "
            f"{free_bytes / 2**30:,.1f} GiB free. Use a smaller shape or a larger device."
        )


def _convert(spec: MatmulSpec, kernel: Kernel, workload: Workload) -> _Candidate:
    recipe, sparsity = parse_recipe(spec.quantization), parse_sparsity(spec.sparsity) if spec.sparsity else None
    reference = accuracy.reference_output(workload.model, workload.input)
    model, density, metrics = separate_copy(workload.model), 1.0, {}
    if sparsity:
        density = max(prune_(layer.weight, sparsity, spec.block_sparsity_level or 0) for layer in linears(model))
        if density == 1:
            raise CaseSkipped(f"The weight has too few {sparsity.block}-wide blocks to prune any. Use a smaller block.")
        unpruned, reference = reference, accuracy.reference_output(model, workload.input)
        metrics["pruning_sqnr_db"] = Metric(value=accuracy.sqnr_db(unpruned, reference), unit="dB")
    convert_(model, kernel, recipe, sparsity, density)
    # The check runs on a copy, as the timing does.
    sqnr_db = accuracy.sqnr_db(reference, workload.output(separate_copy(model)))
    accuracy.require_plausible(sqnr_db, recipe, reference.numel())
    metrics["sqnr_db"] = Metric(value=sqnr_db, unit="dB")
    metrics["weight_bytes"] = Metric(value=weight_bytes(model), unit="bytes", kind="measured")
    return _Candidate(model, density, metrics)


def _int8_fallback(spec: MatmulSpec, kernel: Kernel, device: Device) -> str | None:
    """Where cuBLAS refuses an int8 product, as it does for few rows, eager torchao multiplies in float32 unasked."""
    if kernel.arithmetic != "int8" or device.type != "cuda" or spec.compile_mode:
        return None
    n, k = spec.weights[0]
    rows, weight = (torch.zeros(size, k, dtype=torch.int8, device=str(device)) for size in (spec.tokens, n))
    try:
        torch._int_mm(rows, weight.t().contiguous())
    except RuntimeError:
        return "the GPU's int8 product does not take this shape, so torchao multiplies in float32"
    return None


def _roofline_share(
    time_s: Estimate, flops: float, traffic_bytes: int, flops_per_s: float | None, bytes_per_s: float
) -> dict[str, Metric]:
    if not flops_per_s:
        return {}
    return {"roofline_share": time_s.into(max(flops / flops_per_s, traffic_bytes / bytes_per_s)).metric("share")}


def _profile(spec: MatmulSpec, call: Call, device: Device, folder: Path) -> dict[str, Metric]:
    shutil.rmtree(folder, ignore_errors=True)
    if spec.profile:
        profiling.save_trace(call, device, folder)
    if not spec.profile_memory:
        return {}
    return {"peak_memory_bytes": Metric(value=profiling.save_memory_profile(call, device, folder), unit="bytes")}
