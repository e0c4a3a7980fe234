"""A case's converted model: the kernel that suits it, the conversion, and the proof that it works."""

from dataclasses import dataclass

import torch
from torch import nn

from infersweep.errors import CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.recipes.calibration import input_peaks
from infersweep.recipes.convert import convert_, linears
from infersweep.recipes.kernels import Kernel, choose_kernel, require_fit, require_rows_fit
from infersweep.recipes.names import Recipe, Sparsity, parse_recipe, parse_sparsity
from infersweep.recipes.pruning import prune_
from infersweep.recipes.slow_paths import INT8_IN_FLOAT32, Use
from infersweep.recipes.storage import separate_copy, weight_bytes
from infersweep.records.record import Metric
from infersweep.studies.matmul import accuracy
from infersweep.studies.matmul.cases import can_build_kernels
from infersweep.studies.matmul.spec import HEADS, MatmulSpec
from infersweep.studies.matmul.workload import Workload


@dataclass(frozen=True)
class Candidate:
    model: nn.Module
    density: float
    metrics: dict[str, Metric]


def kernel_for(spec: MatmulSpec, device: Device) -> Kernel:
    recipe, sparsity = _names(spec)
    kernel = choose_kernel(
        recipe, sparsity, device, spec.dtype, training=spec.training, compiled=bool(spec.compile_mode)
    )
    require_fit(kernel, recipe, sparsity, spec.weights)
    require_rows_fit(kernel, sparsity, spec.tokens, device, spec.compile_mode)
    if spec.is_block and spec.k % HEADS:
        raise CaseSkipped(f"transformer_block has {HEADS} heads, so K must be a multiple of {HEADS}. It is {spec.k}.")
    if spec.compile_mode and not can_build_kernels():
        raise CaseSkipped("torch.compile needs a C++ compiler and Python's headers. Install g++ and python3-dev.")
    return kernel


def proven_candidate(spec: MatmulSpec, kernel: Kernel, workload: Workload) -> Candidate:
    reference = accuracy.reference_output(workload.model, workload.input)
    (model, density), metrics = pruned_copy(spec, workload), {}
    if spec.sparsity:
        unpruned, reference = reference, accuracy.reference_output(model, workload.input)
        metrics["pruning_sqnr_db"] = Metric(value=accuracy.sqnr_db(unpruned, reference), unit="dB")
    apply_recipe_(model, spec, kernel, workload, density)
    # The check runs on a copy, as the timing does.
    sqnr_db = accuracy.sqnr_db(reference, workload.output(separate_copy(model)))
    accuracy.require_plausible(sqnr_db, parse_recipe(spec.quantization), reference.numel())
    metrics["sqnr_db"] = Metric(value=sqnr_db, unit="dB")
    metrics["weight_bytes"] = Metric(value=weight_bytes(model), unit="bytes", kind="measured")
    return Candidate(model, density, metrics)


def pruned_copy(spec: MatmulSpec, workload: Workload) -> tuple[nn.Module, float]:
    """With the share of its weights that is left."""
    model, sparsity = separate_copy(workload.model), _names(spec)[1]
    if not sparsity:
        return model, 1.0
    density = max(prune_(layer.weight, sparsity, spec.block_sparsity_level or 0) for layer in linears(model))
    if density == 1:
        raise CaseSkipped(f"The weight has too few {sparsity.block}-wide blocks to prune any. Use a smaller block.")
    return model, density


def apply_recipe_(model: nn.Module, spec: MatmulSpec, kernel: Kernel, workload: Workload, density: float) -> None:
    peaks = input_peaks(linears(model), lambda: model(workload.other_input())) if kernel.is_static else None
    convert_(model, kernel, *_names(spec), density, peaks)


def caveats(spec: MatmulSpec, kernel: Kernel, device: Device) -> tuple[bool, list[str]]:
    """Whether the timing is emulated, and the notes on that or on a slow path."""
    rows = range(spec.tokens, spec.tokens + 1)
    use = Use(
        kernel=kernel, device=device, dtype=spec.dtype, rows=rows, is_compiled=bool(spec.compile_mode), can_compile=True
    )
    if (
        not use.emulation
        and kernel.arithmetic == "int8"
        and use.is_uncompiled_on_cuda
        and _cublas_refuses(spec, device)
    ):
        return True, [f"Emulated: {INT8_IN_FLOAT32}."]
    return bool(use.emulation), use.notes()


def _cublas_refuses(spec: MatmulSpec, device: Device) -> bool:
    """Beside too few rows, each version has shapes of its own that it does not take."""
    n, k = spec.weights[0]
    rows, weight = (torch.zeros(size, k, dtype=torch.int8, device=str(device)) for size in (spec.tokens, n))
    try:
        torch._int_mm(rows, weight.t().contiguous())
    except RuntimeError:
        return True
    return False


def _names(spec: MatmulSpec) -> tuple[Recipe, Sparsity | None]:
    return parse_recipe(spec.quantization), parse_sparsity(spec.sparsity) if spec.sparsity else None
