"""Facts about this host that cost no heavy import."""

import functools
import importlib.util
import math
import os
import platform
import re
import time
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import psutil

from infersweep.execution.gpus import gpu_identity, gpu_names
from infersweep.execution.system import command_output, system_file
from infersweep.inputs.fingerprints import digest
from infersweep.records.record import Host

_CPUS = Path("/sys/devices/system/cpu")


@functools.cache
def this_host() -> Host:
    return Host(cpu=_cpu_name(), cores=usable_cores(), gpus=sorted(set(gpu_names())))


def hardware_behind(device: str | None) -> str:
    """A digest of what can change a timing on the device. Hiding a GPU leaves a CPU's timings valid."""
    if device is None:
        return "any"
    host = this_host()
    return digest([host.cpu, (device != "cpu" and gpu_identity()) or host.cores])[:8]


def is_on_cpu(device: str) -> bool:
    """As far as this host can tell without torch."""
    return device == "cpu" or (device == "auto" and not gpu_names())


@functools.cache
def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def is_installed(package: str) -> bool:
    """By its module, since PyPI's mslk is a version number and nothing else."""
    return importlib.util.find_spec(package) is not None


def versions_of(packages: Iterable[str]) -> dict[str, str | None]:
    return {package: version_of(package) for package in packages}


def usable_cores() -> int:
    """Physical cores, within this process's affinity mask and its container's CPU quota."""
    siblings = {system_file(_CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in _allowed_cpus()}
    cores = min(len(siblings), psutil.cpu_count(logical=False) or len(siblings))
    quota = re.fullmatch(r"(\d+) (\d+)", system_file(Path("/sys/fs/cgroup/cpu.max")))
    return min(cores, math.ceil(int(quota[1]) / int(quota[2]))) if quota else cores


def cpu_cache_bytes() -> int:
    """All the cache that the usable cores reach, or a generous guess where the system does not say."""
    sizes = {
        (index.name, system_file(index / "shared_cpu_list")): system_file(index / "size")
        for cpu in _allowed_cpus()
        for index in (_CPUS / f"cpu{cpu}/cache").glob("index*")
    }
    return sum(int(size[:-1]) * 1024 for size in sizes.values() if size.endswith("K")) or 128 * 2**20


class OtherLoad:
    """The share of the host's CPU time that went to other processes, or to other guests, since construction."""

    def __init__(self) -> None:
        self._start = self._totals()

    def percent(self) -> float:
        wall_s, busy_s, own_s = (now - then for now, then in zip(self._totals(), self._start, strict=True))
        return min(100.0, max(0.0, 100 * (busy_s - own_s) / (wall_s * (psutil.cpu_count() or 1))))

    @staticmethod
    def _totals() -> tuple[float, float, float]:
        times = psutil.cpu_times()
        busy_s = times.user + times.nice + times.system + getattr(times, "steal", 0.0)
        return time.monotonic(), busy_s, time.process_time()


def _allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _cpu_name() -> str:
    first_cpu = system_file(Path("/proc/cpuinfo")).partition("\n\n")[0]
    fields = dict(re.findall(r"^(.+?)\s*: *(.*)$", first_cpu, re.MULTILINE))
    name = fields.get("model name") or command_output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    # Virtual machines give whole generations one name. The numbers tell them apart.
    numbers = [fields[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields]
    return f"{name} [{'/'.join(numbers)}]" if numbers else name
