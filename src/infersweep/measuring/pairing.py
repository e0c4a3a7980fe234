"""Times a candidate against a baseline on a device: warm-up, copies, CUDA graphs, then paired sampling."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import scipy.special  # noqa: F401  Loaded now, or the first interval would spend the timing's budget on it.

from infersweep.execution.host import OtherLoad
from infersweep.measuring.devices import Device
from infersweep.measuring.gpu_clocks import watch_clocks
from infersweep.measuring.sampling import Budget, Pairs, sample_pairs
from infersweep.measuring.timers import Call, CudaTimer, Timer

NewCopy = Callable[[], Call]
"""Makes a call that has its own copy of the weights."""
Graphs = Literal["auto", "always", "never"]

_WARM_UP_S = {"cpu": 0.05}
_GPU_WARM_UP_S = 0.25  # A GPU needs this long to reach its working clocks.
_SHORTEST_SAMPLE_S = 1e-3
_LONGEST_SAMPLE_S = 20e-3
_MAX_CALLS = 32
# Where a copy lands in physical memory can change its time by a few percent, so each arm rotates through many.
_MIN_COPIES = 48
_MIN_BATCHES = 9
_SETUP_SHARE = 0.15
_LAUNCH_BOUND_SHARE = 0.5
_BUSY_HOST_PERCENT = 10


@dataclass(frozen=True)
class Timing:
    pairs: Pairs
    details: dict[str, Any]
    notes: list[str]


def time_pair(
    candidate: NewCopy,
    baseline: NewCopy,
    *,
    device: Device,
    timer: Timer,
    budget: Budget,
    max_copies: int,
    graphs: Graphs,
) -> Timing:
    firsts = [candidate(), baseline()]
    rough_s = [_warm_up(call, timer, _WARM_UP_S.get(device.type, _GPU_WARM_UP_S)) for call in firsts]
    use_graphs, notes = _decide_on_graphs(firsts, rough_s, timer, graphs)

    # Short calls are timed in batches. From a cold cache, every call of a batch needs its own copy.
    calls = min(math.ceil(_SHORTEST_SAMPLE_S / min(rough_s)), int(_LONGEST_SAMPLE_S / max(rough_s)), _MAX_CALLS)
    calls = max(1, min(calls, max_copies // _MIN_BATCHES) if timer.cold else calls)
    batches = 1
    if timer.cold:
        affordable = int(_SETUP_SHARE * budget.max_time_s / (calls * sum(rough_s)))
        batches = max(1, min(max(_MIN_BATCHES, _MIN_COPIES // calls), max_copies // calls, affordable))
        copies = _interleaved_copies(firsts, (candidate, baseline), calls * batches)
    else:
        copies = [[first] * calls for first in firsts]
    arms: list[list[Call]] = [
        [partial(_run_all, own[start : start + calls]) for start in range(0, len(own), calls)] for own in copies
    ]
    runnable = [timer.capture(arm) for arm in arms] if use_graphs and isinstance(timer, CudaTimer) else arms
    if calls * batches > 1 or use_graphs:
        _run_all([batch for arm in runnable for batch in arm])

    candidates, baselines = (itertools.cycle(arm) for arm in runnable)
    load = OtherLoad()
    with watch_clocks(device) as clocks:
        pairs = sample_pairs(
            lambda: timer.time_s(next(candidates)) / calls,
            lambda: timer.time_s(next(baselines)) / calls,
            budget,
            batches,
        )
        other_load_percent = load.percent()
    notes += load_notes(other_load_percent, device)
    details = {
        "samples": len(pairs.candidate_s),
        "stopped_by": pairs.stopped_by,
        "calls_per_sample": calls,
        "copies": calls * batches if timer.cold else 1,
        "timer": "cuda-graph" if use_graphs else timer.name,
        "other_load_percent": round(other_load_percent, 1),
        **clocks.details(),
    }
    return Timing(pairs, details, notes + clocks.notes())


def load_notes(other_load_percent: float, device: Device) -> list[str]:
    if other_load_percent > _BUSY_HOST_PERCENT and device.type == "cpu":
        return [f"Other work took {other_load_percent:.0f}% of the CPU, so the times may be high."]
    return []


def _warm_up(call: Call, timer: Timer, duration_s: float) -> float:
    """Gives the call's rough time."""
    call()  # The first call compiles, tunes and allocates.
    end = time.monotonic() + duration_s
    readings = [timer.time_s(call)]
    while time.monotonic() < end:
        readings.append(timer.time_s(call))
    return statistics.median(readings)


def _decide_on_graphs(calls: list[Call], rough_s: list[float], timer: Timer, graphs: Graphs) -> tuple[bool, list[str]]:
    """Both arms are graphs or neither is, since a mixed pair would credit the recipe with the launch overhead."""
    if not isinstance(timer, CudaTimer):
        return False, []
    is_launch_bound = any(
        min(timer.launch_s(call) for _ in range(3)) > _LAUNCH_BOUND_SHARE * call_s
        for call, call_s in zip(calls, rough_s, strict=True)
    )
    if graphs == "never" or (graphs == "auto" and not is_launch_bound):
        return False, ["Kernel launches take much of this time."] if is_launch_bound else []
    if all(timer.can_capture(call) for call in calls):
        return True, []
    return False, ["The call waits for the GPU, so it cannot be a CUDA graph. The times include launch overhead."]


def _interleaved_copies(firsts: list[Call], makers: Sequence[NewCopy], count: int) -> list[list[Call]]:
    """Made in random turns, so that neither arm gets the better part of the heap."""
    copies = [[first] for first in firsts]
    for _ in range(count - 1):
        for arm in random.sample(range(len(makers)), len(makers)):
            copies[arm].append(makers[arm]())
    return copies


def _run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
