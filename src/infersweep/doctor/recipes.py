"""Whether a recipe converts, runs and gives the right numbers, by the matmul study's own steps."""

from contextlib import suppress

import torch

from infersweep.doctor.checks import Check, seen
from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.records.record import Outcome
from infersweep.studies.matmul.candidate import kernel_for, proven_candidate
from infersweep.studies.matmul.spec import MatmulSpec
from infersweep.studies.matmul.workload import Workload

_ROWS, _WIDTH = 128, 1024


def spec_for(check: Check, device: Device, shape: tuple[int, int, int]) -> MatmulSpec:
    """In bfloat16, unless only another dtype can do."""
    is_float32 = (device.type, check.sparsity) == ("cpu", "block")
    return MatmulSpec(
        m=shape[0],
        k=shape[1],
        n=shape[2],
        quantization=check.recipe or "baseline",
        sparsity=check.sparsity,
        block_sparsity_level=0.5,
        model_type="linear",
        dtype="float32" if is_float32 else "float16" if (device.sm or 80) < 80 else "bfloat16",
        device=str(device),
        mode="training" if check.is_training else "inference",
        compile_mode="default" if check.is_compiled else None,
        profile=False,
        profile_memory=False,
        precision=0.01,
        max_time_s=3,
        cache="cold",
        cuda_graphs="auto",
        threads=None,
    )


def recipe(check: Check, device: Device) -> Outcome:
    found = _prove(spec_for(check, device, (_ROWS, _WIDTH, _WIDTH)), device)
    if not (check.is_training or check.is_compiled):
        with suppress(CaseSkipped):  # Decoding takes other paths through several kernels.
            _prove(spec_for(check, device, (1, _WIDTH, _WIDTH)), device)
    return seen(found)


def _prove(spec: MatmulSpec, device: Device) -> str:
    kernel = kernel_for(spec, device)
    workload = Workload(spec, device)
    candidate = proven_candidate(spec, kernel, workload)
    if spec.training:
        with torch.enable_grad():
            gradients = workload.call(candidate.model)()
        if not (isinstance(gradients, tuple) and all(each.isfinite().all() and each.any() for each in gradients)):
            raise CaseFailed("Its gradients are zero or not finite. Check that torch and torchao are the pinned ones.")
    bits = 8 * candidate.metrics["weight_bytes"].value / spec.parameters
    emulated = ", emulated" if kernel.emulation else ""
    return (
        f"{kernel.name} kernel{emulated}: SQNR {candidate.metrics['sqnr_db'].value:.0f} dB, {bits:.1f} bits a weight."
    )
