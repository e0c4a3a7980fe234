"""From a config's `device` to a leased device that torch can use."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from infersweep.errors import CaseFailed
from infersweep.execution import leases
from infersweep.execution.gpus import gpu_names
from infersweep.execution.host import this_host, usable_cores
from infersweep.measuring import nvml
from infersweep.measuring.devices import Device


@contextmanager
def leased_device(request: str) -> Iterator[Device]:
    """Waits until one matching device is free, and makes it torch's current one."""
    devices = matching_devices(request)
    if devices[0].type in ("cpu", "mps"):  # Apple's GPU shares the CPU's memory.
        with leases.whole_host():
            yield devices[0]
        return
    devices.sort(key=nvml.is_in_use)  # A lease keeps off infersweep's other jobs, and no one else.
    with leases.one_device([device.uuid for device in devices]) as position:
        device = devices[position]
        getattr(torch, device.type).set_device(device.index)
        yield device


def use_threads(device: Device, threads: int | None = None) -> None:
    """By default, one for each core of a CPU, and one beside a GPU."""
    torch.set_num_threads(threads or (usable_cores() if device.type == "cpu" else 1))
    if device.type == "cpu":
        # Otherwise Inductor starts a pool of processes, whose imports run on into the timing.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        importlib.import_module("torch._inductor.config").compile_threads = 1  # type: ignore[attr-defined]


def matching_devices(request: str) -> list[Device]:
    """Never another type than the one asked for: a missing GPU is a failure."""
    kind, _, index = request.partition(":")
    if kind == "auto":
        kind = next((each for each in ("cuda", "xpu", "mps") if getattr(torch, each).is_available()), "cpu")
        if kind == "cpu" and gpu_names():
            raise CaseFailed(
                f"device: auto finds a {gpu_names()[0]}, which torch {torch.__version__} cannot use. "
                "`infersweep doctor` says which torch or driver it needs. Or set device: cpu."
            )
    if kind == "cpu":
        return [Device("cpu", this_host().cpu)]
    backend = getattr(torch, kind)
    if not backend.is_available():
        raise CaseFailed(
            f"device: {request} was asked for, but torch {torch.__version__} finds no {kind.upper()} device. "
            f"Run on a machine with one and a {kind.upper()} build of torch, or set device: cpu."
        )
    if kind == "mps":
        return [Device("mps", f"{this_host().cpu} GPU")]
    count = backend.device_count()
    if index and int(index) >= count:
        raise CaseFailed(f"device: {request} was asked for, but only {count} are visible. Use {kind}:0, or {kind}.")
    if index:
        return [_describe(kind, int(index))]
    # Only cards like the first, or one entry's rows would come from different hardware.
    devices = [_describe(kind, each) for each in range(count)]
    return [device for device in devices if device.name == devices[0].name]


def free_memory_bytes(device: Device) -> int:
    if device.index is None:
        return psutil.virtual_memory().available
    backend = getattr(torch, device.type)
    backend.empty_cache()
    return int(backend.mem_get_info(device.index)[0])


def _describe(kind: str, index: int) -> Device:
    properties = getattr(torch, kind).get_device_properties(index)
    is_amd = kind == "cuda" and bool(torch.version.hip)
    return Device(
        kind,
        properties.name,
        index,
        sm=10 * properties.major + properties.minor if kind == "cuda" and not is_amd else None,
        gfx=properties.gcnArchName.partition(":")[0] if is_amd else None,
        # An index depends on CUDA_VISIBLE_DEVICES. The UUID is the same for every process.
        uuid=str(getattr(properties, "uuid", f"{kind}-{index}")),
        multiprocessors=getattr(properties, "multi_processor_count", 0),
    )
