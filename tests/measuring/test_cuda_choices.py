"""The CUDA path's decisions, against a stand-in for torch.cuda. They say nothing about speed."""

import sys
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pynvml
import pytest
import torch

from infersweep.errors import CaseFailed
from infersweep.measuring import pairing, timers, torch_devices
from infersweep.measuring.conditions import Conditions, watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.sampling import Budget

GPU = Device("cuda", "stand-in", 0)


class StandInCuda:
    """Keeps a log of calls, and a device clock that kernels advance."""

    def __init__(self):
        self.log, self.device_ms, self.capturing, self.sync_mode, self.flush_bytes = [], 0.0, None, "default", None

    def kernel(self, name, device_ms, launch_s=0.0, waits=False):
        def run():
            self.log.append(name)
            self.device_ms += device_ms

        def launch():
            if waits and (self.sync_mode == "error" or self.capturing is not None):
                raise RuntimeError("called a synchronizing CUDA operation")
            if launch_s:
                time.sleep(launch_s)
            if self.capturing is None:
                run()
            else:
                self.capturing.append(run)

        return launch

    def ones(self, size, **_):
        self.flush_bytes = 4 * size
        return SimpleNamespace(sum=self.kernel("flush", 5.0))

    def Event(self, enable_timing):
        def record():
            self.log.append("event")
            event.at_ms = self.device_ms

        event = SimpleNamespace(
            record=record, synchronize=self.synchronize, elapsed_time=lambda end: end.at_ms - event.at_ms
        )
        return event

    def CUDAGraph(self):
        kernels = []
        return SimpleNamespace(kernels=kernels, replay=lambda: [run() for run in kernels])

    @contextmanager
    def graph(self, graph, stream):
        self.capturing = graph.kernels
        yield
        self.capturing = None

    def synchronize(self):
        self.log.append("sync")

    def set_sync_debug_mode(self, mode):
        self.sync_mode = mode

    def _sleep(self, cycles):
        self.log.append("spin")

    def get_device_properties(self, index):
        return SimpleNamespace(L2_cache_size=200 * 2**20)

    def Stream(self):
        return SimpleNamespace(wait_stream=lambda other: None)

    current_stream = Stream

    def stream(self, stream):
        return nullcontext()


@pytest.fixture
def cuda(monkeypatch):
    cuda = StandInCuda()
    monkeypatch.setattr(timers, "torch", SimpleNamespace(cuda=cuda, ones=cuda.ones))
    monkeypatch.setattr(pairing, "_GPU_WARM_UP_S", 0.001)
    return cuda


def time_pair(candidate, baseline, graphs=True, cold=True):
    timer = timers.timer_for(GPU, cold)
    return pairing.time_pair(
        candidate, baseline, device=GPU, timer=timer, budget=Budget(0.01, 0.05), max_copies=100, as_graphs=graphs
    )


def test_the_stand_in_offers_only_what_torch_does():
    own = {"kernel", "ones"}
    assert [
        name for name in vars(StandInCuda) if "__" not in name and name not in own and not hasattr(torch.cuda, name)
    ] == []


def test_the_flush_precedes_the_start_event_and_the_only_sync_follows_the_end(cuda):
    seconds = timers.timer_for(GPU, cold=True).time_s(cuda.kernel("matmul", 2.0))
    assert cuda.log == ["flush", "event", "matmul", "event", "sync"]
    assert seconds == pytest.approx(0.002)
    assert cuda.flush_bytes == 400 * 2**20


def test_a_warm_cache_is_not_flushed(cuda):
    timers.timer_for(GPU, cold=False).time_s(cuda.kernel("matmul", 2.0))
    assert cuda.log == ["spin", "event", "matmul", "event", "sync"]


def test_graphs_leave_out_the_launches_of_both_arms(cuda):
    result = time_pair(lambda: cuda.kernel("short", 0.25, launch_s=0.001), lambda: cuda.kernel("long", 0.5))
    assert (result.details["timer"], result.details["calls_per_sample"]) == ("cuda-graph", 4)
    assert result.pairs.candidate_s[0] == pytest.approx(0.00025)
    assert result.pairs.speedup.value == pytest.approx(2)


def test_a_launch_bound_call_stays_eager_if_asked_and_says_what_would_help(cuda):
    result = time_pair(lambda: cuda.kernel("a", 0.25, launch_s=0.001), lambda: cuda.kernel("b", 0.5), graphs=False)
    assert result.details["timer"] == "cuda-events"
    assert "cuda_graphs: always" in result.notes[0]


def test_a_call_that_syncs_is_never_captured_and_says_so(cuda):
    result = time_pair(lambda: cuda.kernel("a", 0.25, launch_s=0.001, waits=True), lambda: cuda.kernel("b", 0.5))
    assert result.details["timer"] == "cuda-events"
    assert "not ranked with graph replays" in result.notes[0]
    assert cuda.sync_mode == "default"


def test_no_copy_runs_twice_between_two_flushes(cuda):
    numbers = iter(range(1000))
    result = time_pair(*[lambda: cuda.kernel(next(numbers), 0.125)] * 2, graphs=False)
    last_flush = len(cuda.log) - cuda.log[::-1].index("flush")
    copies = [entry for entry in cuda.log[last_flush:] if isinstance(entry, int)]
    assert len(set(copies)) == len(copies) == result.details["calls_per_sample"] == 8


@pytest.fixture
def two_gpus(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(
        torch.cuda,
        "get_device_properties",
        lambda index: SimpleNamespace(name="L40S", major=8, minor=9, uuid=f"id{index}"),
    )
    return chosen


def test_a_second_job_takes_the_other_gpu(two_gpus):
    with torch_devices.leased_device("cuda:0") as first, torch_devices.leased_device("auto") as second:
        assert (str(first), str(second), second.sm) == ("cuda:0", "cuda:1", 89)
    assert two_gpus == [0, 1]


def test_an_index_past_the_last_gpu_fails(two_gpus):
    with pytest.raises(CaseFailed, match="only 2 are visible"):
        torch_devices.matching_devices("cuda:2")


def test_cuda_means_only_the_cards_that_are_like_the_first(two_gpus, monkeypatch):
    cards = [SimpleNamespace(name=name, major=8, minor=9, uuid=name) for name in ("L40S", "L4")]
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
    assert [device.name for device in torch_devices.matching_devices("cuda")] == ["L40S"]


@pytest.fixture
def nvml(monkeypatch):
    """Gives the process ids on each card, to be filled in."""
    reasons = pynvml.nvmlClocksEventReasonSwPowerCap | pynvml.nvmlClocksEventReasonGpuIdle
    pids = {"GPU-id0": [], "GPU-id1": []}
    answers = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.65.06",
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid,
        "nvmlDeviceGetEnforcedPowerLimit": lambda handle: 350_000,
        "nvmlDeviceGetComputeRunningProcesses": lambda handle: [SimpleNamespace(pid=pid) for pid in pids[handle]],
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda handle: reasons,
        "nvmlDeviceGetClockInfo": lambda handle, clock: 1400 if clock == pynvml.NVML_CLOCK_SM else 2600,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    return pids


def conditions_on_a_gpu():
    with watch_conditions(Device("cuda", "H100", 0, sm=90, uuid="id0")) as conditions:
        pass
    conditions.other_load_percent = 0
    return conditions


def test_the_driver_the_power_limit_and_throttling_are_recorded_and_idling_is_not(nvml):
    nvml["GPU-id0"].append(4_000_001)  # This process, by the number that it has outside its container.
    conditions = conditions_on_a_gpu()
    assert conditions.details() == {
        "other_load_percent": 0,
        "driver": "580.65.06",
        "power_limit_w": 350,
        "other_gpu_processes": 0,
        "sm_clock_mhz": 1400,
        "sm_clock_min_mhz": 1400,
        "memory_clock_mhz": 2600,
        "throttled": "power cap",
    }
    assert conditions.notes() == ["The GPU throttled (power cap), down to 1400 MHz."]


def test_another_process_on_the_gpu_is_a_note(nvml):
    nvml["GPU-id0"] += [4_000_001, 4_000_002]
    assert conditions_on_a_gpu().notes()[0].startswith("Another process was using this GPU")


def test_a_list_of_processes_without_our_own_says_nothing(nvml):
    assert conditions_on_a_gpu().other_gpu_processes is None


def test_a_free_gpu_is_taken_before_one_that_someone_else_uses(two_gpus, nvml):
    nvml["GPU-id0"].append(4_000_002)
    with torch_devices.leased_device("cuda") as device:
        assert device.index == 1


def test_a_busy_host_is_a_note_unless_graphs_are_replayed():
    busy = Conditions(other_load_percent=60)
    assert (len(busy.notes()), busy.notes(depends_on_host=False)) == (1, [])


def test_missing_nvml_is_a_note(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "[nvidia] extra" in conditions_on_a_gpu().notes()[0]


def test_auto_never_settles_for_the_cpu_beside_a_gpu_that_torch_cannot_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch_devices, "gpu_names", lambda: ["H100"])
    with pytest.raises(CaseFailed, match=r"finds a H100, which torch .* cannot use"):
        torch_devices.matching_devices("auto")
