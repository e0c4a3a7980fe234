"""What a call really ran: its kernels' names, a Chrome trace, and its memory. All of it follows the timing."""

import itertools
import json
import pickle
from pathlib import Path

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from infersweep.measuring.devices import Device
from infersweep.measuring.timers import Call
from infersweep.outputs.files import write_atomically

_TRACED_CALLS = 3
_NAMED_KERNELS = 3


def kernel_names(call: Call, device: Device) -> str:
    """The kernels that took the most time, so that a slow row can be traced to its cause."""
    try:
        events = _profile(call, device, calls=1).key_averages()
    except RuntimeError as error:  # Clusters often forbid profiling, and that must not cost the timing.
        return f"unknown: the profiler failed ({error})"
    on_device = [(each.self_device_time_total, each.key) for each in events if each.device_type != DeviceType.CPU]
    spent = on_device or [(each.self_cpu_time_total, each.key) for each in events if "::" in each.key]
    return " | ".join(name[:100] for _, name in sorted(spent, reverse=True)[:_NAMED_KERNELS])


def save_trace(call: Call, device: Device, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _profile(call, device, _TRACED_CALLS, record_shapes=True).export_chrome_trace(str(folder / "profile.json"))


def save_memory_profile(call: Call, device: Device, folder: Path) -> int:
    """Gives the most that one call holds at once, beyond its weights and input."""
    if device.type == "cuda":
        return _save_cuda_snapshot(call, folder)
    trace = folder / "memory_profile.json"
    folder.mkdir(parents=True, exist_ok=True)
    _profile(call, device, calls=1, profile_memory=True).export_chrome_trace(str(trace))
    events = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event.get("name") == "[memory]"]
    changes = [event["args"]["Bytes"] for event in sorted(events, key=lambda event: event["ts"])]
    return int(max(itertools.accumulate(changes, initial=0)))


def _save_cuda_snapshot(call: Call, folder: Path) -> int:
    from torch.cuda._memory_viz import trace_plot

    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before_bytes = torch.cuda.memory_allocated()
    torch.cuda.memory._record_memory_history(max_entries=100_000)
    try:
        call()
        torch.cuda.synchronize()
        snapshot = torch.cuda.memory._snapshot()
    finally:
        torch.cuda.memory._record_memory_history(enabled=None)
    write_atomically(folder / "memory_profile.pickle", pickle.dumps(snapshot))
    write_atomically(folder / "memory_profile.html", trace_plot(snapshot))
    return torch.cuda.max_memory_allocated() - before_bytes


def _profile(
    call: Call, device: Device, calls: int, record_shapes: bool = False, profile_memory: bool = False
) -> profile:
    activities = [ProfilerActivity.CPU]
    if device.type in ("cuda", "xpu"):
        activities.append(getattr(ProfilerActivity, device.type.upper()))
    profiler = profile(activities=activities, record_shapes=record_shapes, profile_memory=profile_memory)
    with profiler:
        for _ in range(calls):
            call()
        getattr(torch, device.type).synchronize()
    return profiler
