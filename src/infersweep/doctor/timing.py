"""Checks of the timer: against itself, against another timer, and against published times."""

from dataclasses import replace

import torch
from torch.utils import benchmark

from infersweep.doctor.checks import Check, seen, undecided
from infersweep.doctor.recipes import spec_for
from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.host import is_installed
from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.stats import median_of, median_of_series
from infersweep.measuring.timers import Call, timer_for
from infersweep.records.record import Outcome
from infersweep.studies.matmul.spec import MatmulSpec
from infersweep.studies.matmul.timing import time_against_baseline
from infersweep.studies.matmul.workload import Workload

# The least and the most that NVIDIA's aiconfigurator 0.12 lists for bfloat16 at K 4096 and N 6144, in us, by M.
PUBLISHED_US = {
    "NVIDIA A100-SXM4-80GB": {1: (35.1, 38.6), 256: (56.4, 58.6), 4096: (810, 853)},
    "NVIDIA L40S": {1: (54.5, 70.0), 256: (72.7, 92.3), 4096: (954, 1266)},
    "NVIDIA H100 80GB HBM3": {1: (19.9, 24.5), 256: (24.3, 26.4), 4096: (259, 269)},
    "NVIDIA H200": {1: (16.1, 17.3), 256: (22.0, 25.8), 4096: (248, 268)},
    "NVIDIA B200": {1: (10.9, 11.4), 256: (13.5, 14.1), 4096: (133, 144)},
    "NVIDIA GB200": {1: (11.0, 11.3), 256: (13.1, 13.9), 4096: (105, 138)},
    "NVIDIA B300 SXM6 AC": {1: (11.3, 11.7), 256: (13.5, 14.1), 4096: (121, 144)},
    "NVIDIA GB300": {1: (10.6, 11.4), 256: (12.8, 13.4), 4096: (109, 123)},
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": {1: (34.2, 36.4), 256: (53.9, 55.8), 4096: (563, 569)},
}
_K, _N = 4096, 6144
_PUBLISHED_MARGIN = 0.25
_NOISE_MARGIN, _LOOSE, _VERY_LOOSE = 0.03, 0.1, 0.5
_TIMER_MARGIN = 0.05
_ROUNDS, _ROUND_S = 11, 0.15


def noise(device: Device) -> Outcome:
    shape = (32, 1024, 1024) if device.type == "cpu" else (32, _K, _N)
    spec = spec_for(Check("noise"), device, shape)
    workload = Workload(spec, device)
    timing = time_against_baseline(spec, workload, workload.model, device, timer_for(device, cold=True))
    ratio = timing.pairs.speedup
    found = f"The baseline against its own copy: {ratio.value:.3f}x ({ratio.low:.3f} to {ratio.high:.3f})."
    if ratio.low > 1 + _NOISE_MARGIN or ratio.high < 1 - _NOISE_MARGIN:
        raise CaseFailed(f"{found} It should be 1, so speed-ups are biased here. Run again when idle, then report it.")
    if ratio.relative_error > _LOOSE:
        return undecided(found, "That is loose. Stop other work, or raise timing.max_time_s.")
    return seen(found)


def timer(device: Device) -> Outcome:
    """In turns with the other timer, so that a change of clocks or load reaches both."""
    is_cuda = device.type == "cuda"
    if device.type != "cpu" and not (is_cuda and is_installed("triton")):
        raise CaseSkipped("On a GPU this needs CUDA or ROCm, and the triton package.")
    spec = spec_for(Check("timer"), device, (4096, _K, _N) if is_cuda else (256, 512, 512))
    # Each as the other timer does it: do_bench flushes the cache, and torch's timer does not.
    spec = replace(spec, max_time_s=_ROUND_S, cuda_graphs="never")
    spec = spec if is_cuda else replace(spec, dtype="float32", cache="warm")
    workload, ratios = Workload(spec, device), []
    with watch_conditions(device) as conditions:
        for _ in range(_ROUNDS):
            ours_s = _time_s(spec, workload, device)
            ratios.append(ours_s / (_do_bench_s if is_cuda else _torch_timer_s)(workload.call(workload.model)))
    ratio, peer = median_of(ratios), "triton's do_bench" if is_cuda else "torch.utils.benchmark"
    found = (
        f"Our time is {ratio.value:.3f}x that of {peer} ({ratio.low:.3f} to {ratio.high:.3f}), "
        f"on a kernel of {ours_s * 1e6:,.0f} us."
    )
    if ratio.low > 1 + _TIMER_MARGIN or ratio.high < 1 - _TIMER_MARGIN:
        raise CaseFailed(f"{found} They should agree within 5%. Trust no time from this machine, and report it.")
    if abs(ratio.value - 1) > _TIMER_MARGIN or ratio.relative_error > _VERY_LOOSE:
        return undecided(
            found, "The machine is too noisy to show that they agree within 5%. Run again when it is idle."
        )
    # Any large card meets its power cap in so long a product. The other causes are faults.
    if throttles := sorted(conditions.throttles - {"power cap"}):
        slowest = f"{', '.join(throttles)}, down to {min(conditions.sm_mhz)} MHz"
        return seen(found, f"The GPU throttled meanwhile ({slowest}). Check its cooling and its power supply.")
    return seen(found + (f" The SM clock was at least {min(conditions.sm_mhz)} MHz." if conditions.sm_mhz else ""))


def published_time(device: Device) -> Outcome:
    if not (published := PUBLISHED_US.get(device.name)):
        raise CaseSkipped(f"There is no published time for {device.name}.")
    times_us = {}
    for m in published:
        spec = spec_for(Check("published time"), device, (m, _K, _N))
        times_us[m] = 1e6 * _time_s(spec, Workload(spec, device), device)
    return against_published(times_us, device.name)


def against_published(times_us: dict[int, float], card: str) -> Outcome:
    rows = [(m, time_us, *PUBLISHED_US[card][m]) for m, time_us in times_us.items()]
    figures = "; ".join(f"M {m}: {time_us:,.1f} us (published {low:g} to {high:g})" for m, time_us, low, high in rows)
    found = f"bfloat16 at K {_K} and N {_N}. {figures}."
    if any(time_us > high * (1 + _PUBLISHED_MARGIN) for _, time_us, _, high in rows):
        raise CaseFailed(f"{found} That is slow. Look at the power limit, clocks, cooling and other users.")
    if any(time_us < low * (1 - _PUBLISHED_MARGIN) for _, time_us, low, _ in rows):
        raise CaseFailed(f"{found} That is too fast to be right. Trust no time from this machine, and report it.")
    return seen(found)


def _time_s(spec: MatmulSpec, workload: Workload, device: Device) -> float:
    own_timer = timer_for(device, cold=spec.cache == "cold")
    timing = time_against_baseline(spec, workload, workload.model, device, own_timer)
    return median_of_series(timing.pairs.candidate_s).value


def _do_bench_s(call: Call) -> float:
    from triton.testing import do_bench

    return float(do_bench(call, warmup=250, rep=1e3 * _ROUND_S, return_mode="median")) / 1e3


def _torch_timer_s(call: Call) -> float:
    peer = benchmark.Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    return float(peer.blocked_autorange(min_run_time=_ROUND_S).median)
