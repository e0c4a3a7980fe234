"""Times a candidate against a baseline on a device: warm-up, copies, CUDA graphs, then paired sampling."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import scipy.special  # noqa: F401  Loaded now, or the first interval would spend the timing's budget on it.

from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.sampling import Budget, Pairs, sample_pairs
from infersweep.measuring.timers import Call, CudaTimer, Timer

NewCopy = Callable[[], Call]
"""Makes a call that has its own copy of the weights."""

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
    as_graphs: bool,
) -> Timing:
    firsts = [candidate(), baseline()]
    rough_s = [_warm_up(call, timer, _WARM_UP_S.get(device.type, _GPU_WARM_UP_S)) for call in firsts]
    use_graphs, notes = _decide_on_graphs(firsts, rough_s, timer, as_graphs)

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
    with watch_conditions(device) as conditions:
        pairs = sample_pairs(
            lambda: timer.time_s(next(candidates)) / calls,
            lambda: timer.time_s(next(baselines)) / calls,
            budget,
            batches,
        )
    details = {
        "samples": len(pairs.candidate_s),
        "stopped_by": pairs.stopped_by,
        "calls_per_sample": calls,
        "copies": calls * batches if timer.cold else 1,
        "timer": "cuda-graph" if use_graphs else timer.name,
        **conditions.details(),
    }
    return Timing(pairs, details, notes + conditions.notes(depends_on_host=not use_graphs))


def _warm_up(call: Call, timer: Timer, duration_s: float) -> float:
    """Gives the call's rough time."""
    call()  # The first call compiles, tunes and allocates.
    end = time.monotonic() + duration_s
    readings = [timer.time_s(call)]
    while time.monotonic() < end:
        readings.append(timer.time_s(call))
    return statistics.median(readings)


def _decide_on_graphs(calls: list[Call], rough_s: list[float], timer: Timer, wanted: bool) -> tuple[bool, list[str]]:
    """Both arms are graphs or neither is, since a mixed pair would credit the recipe with the launch overhead."""
    if not isinstance(timer, CudaTimer):
        return False, []
    if wanted and all(timer.can_capture(call) for call in calls):
        return True, []
    if wanted:
        return False, [
            "The call waits for the GPU, so it cannot be a CUDA graph. Its times and its baseline's include launch "
            "overhead, and it is not ranked with graph replays. To compare them, set timing.cuda_graphs: never."
        ]
    is_launch_bound = any(
        min(timer.launch_s(call) for _ in range(3)) > _LAUNCH_BOUND_SHARE * call_s
        for call, call_s in zip(calls, rough_s, strict=True)
    )
    note = "Kernel launches take much of this time. timing.cuda_graphs: always leaves them out, as engines do."
    return False, [note] if is_launch_bound else []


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
