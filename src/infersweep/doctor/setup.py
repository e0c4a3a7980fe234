"""Checks of the installation, the driver and the device's other users."""

import functools
import importlib
import os
import platform
import re
import shutil
import time

import torch

from infersweep.doctor.checks import seen
from infersweep.errors import CaseFailed
from infersweep.execution.gpus import gpu_names, nvidia_driver
from infersweep.execution.host import is_installed, this_host, version_of
from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.torch_devices import matching_devices
from infersweep.recipes.kernels import INSTALLING
from infersweep.records.record import Outcome
from infersweep.studies.matmul.cases import can_build_kernels

_OLDEST_TORCH, _TORCHAO = (2, 11), (0, 18)
# By CUDA's major version: the oldest driver, and the oldest compute capability that torch's builds have.
_NEEDS_OF_CUDA = {12: (525, 50), 13: (580, 75)}
_OLDEST_CUDA_FOR_BLACKWELL = (12, 8)
_OLDER_BUILD = "install torch's CUDA 12.6 build, as docs/gpu.md describes"
_WATCH_S = 1.0


def versions(device: Device) -> Outcome:
    optional = (f"{name} {version_of(name)}" for name in ("torchao", "triton", "mslk", "gemlite") if version_of(name))
    found = ", ".join([f"Python {platform.python_version()}", f"torch {torch.__version__}", *optional]) + "."
    cures = []
    if _release(torch.__version__) < _OLDEST_TORCH:
        cures.append("torch is too old. Install 2.11 or newer.")
    if _release(version_of("torchao") or "") != _TORCHAO:
        cures.append("The recipes are written for torchao 0.18. Run: pip install 'torchao==0.18.*'")
    elif torchao_error():
        cures.append(
            f"torchao cannot be imported ({torchao_error()}). Install it, and mslk if you use it, for this torch."
        )
    if cures:
        raise CaseFailed(" ".join([found, *cures]))
    if not can_build_kernels():
        cures.append("Compiled rows need a C++ compiler and Python's headers. Install g++ and python3-dev.")
    if (device.sm or 0) >= 90 and not is_installed("mslk"):
        cures.append(f"This card's fastest int4 and nvfp4 kernels need mslk. {INSTALLING['mslk']}")
    return seen(found, *cures)


@functools.cache
def torchao_error() -> str:
    try:
        importlib.import_module("torchao.quantization")
    except Exception as error:  # It runs its libraries' and mslk's code, which can raise anything.
        return f"{type(error).__name__}: {error}"
    return ""


def trouble_with(request: str) -> str:
    """Why the device that was asked for cannot be used, with the cure. Empty if it can."""
    wants_nvidia = request.startswith("cuda") or (request == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES") != "")
    driver = nvidia_driver() if wants_nvidia else ""
    if wants_nvidia and shutil.which("nvidia-smi") and not driver and not torch.cuda.is_available():
        return "nvidia-smi is installed, and fails. Run it to see why: a driver that was upgraded needs a reboot."
    try:
        sm, refusal = matching_devices(request)[0].sm, ""
    except CaseFailed as error:
        sm, refusal = None, str(error)
    if cure := driver and gpu_names() and driver_cure(driver, torch.version.cuda, sm):
        return f"{gpu_names()[0]} with driver {driver}. {cure}"
    return refusal


def described(device: Device) -> Outcome:
    if device.type == "cpu":
        return seen(f"{this_host().model_copy(update={'gpus': []})}, with {torch.backends.cpu.get_cpu_capability()}.")
    torch.ones(8, device=str(device)).sum().item()  # It fails if this torch has no code for the card.
    if not device.sm:
        return seen(f"{device.name} ({device}).")
    return seen(
        f"{device.name} ({device}), compute capability {device.sm / 10:.1f}, {device.multiprocessors} SMs, "
        f"driver {nvidia_driver() or 'unknown'}, CUDA {torch.version.cuda}."
    )


def driver_cure(driver: str, cuda: str | None, sm: int | None) -> str:
    """Empty if the driver, torch's CUDA and the card go together."""
    if not cuda:
        return "This torch is built without CUDA. Install a CUDA build, or pass --device cpu."
    oldest_driver, oldest_sm = _NEEDS_OF_CUDA.get(_release(cuda)[0], (0, 0))
    # With NVIDIA's forward-compatibility package an older driver serves too, and torch then finds the card.
    if sm is None and _release(driver)[0] < oldest_driver:
        alternative = f", or {_OLDER_BUILD}" if _release(driver)[0] >= _NEEDS_OF_CUDA[12][0] else ""
        return f"CUDA {cuda} needs driver {oldest_driver} or newer. Upgrade it{alternative}."
    if sm and sm < oldest_sm:
        return (
            f"CUDA {cuda} needs compute capability {oldest_sm / 10}, and this is {sm / 10}. To use it, {_OLDER_BUILD}."
        )
    if sm and sm >= 100 and _release(cuda) < _OLDEST_CUDA_FOR_BLACKWELL:
        return f"CUDA {cuda} has no code for this card. Install the pinned torch, and driver 580 or newer."
    return ""


def other_users(device: Device) -> Outcome:
    torch.ones(1, device=str(device))  # From here on, this process is one of the GPU's.
    with watch_conditions(device) as conditions:
        time.sleep(_WATCH_S)
    found = f"Other work takes {conditions.other_load_percent:.0f}% of the CPU."
    if limit_w := conditions.settings.get("power_limit_w"):
        found += f" The GPU's power limit is {limit_w:.0f} W."
    if count := conditions.other_gpu_processes:
        raise CaseFailed(f"Other processes on this GPU: {count}. nvidia-smi names them. End them, or choose another.")
    warnings = ["Times will be high and scattered until it has ended."] if conditions.is_host_busy else []
    if device.index is not None and count is None:
        warnings.append(f"Whether others use this GPU is unknown: {conditions.problem or 'it does not tell'}.")
    return seen(found + (" Nothing else uses the GPU." if count == 0 else ""), *warnings)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
