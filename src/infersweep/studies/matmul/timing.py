"""Times a case's converted model against its baseline."""

from torch import nn

from infersweep.measuring.devices import Device
from infersweep.measuring.pairing import Timing, time_pair
from infersweep.measuring.sampling import Budget
from infersweep.measuring.timers import Timer
from infersweep.measuring.torch_devices import free_memory_bytes
from infersweep.recipes.storage import separate_copy, weight_bytes
from infersweep.studies.matmul.spec import MatmulSpec
from infersweep.studies.matmul.workload import Workload

_MAX_COPIES_BYTES = {"cpu": 2**31, "mps": 2**31}
_MAX_GPU_COPIES_BYTES = 2**34


def time_against_baseline(
    spec: MatmulSpec, workload: Workload, candidate: nn.Module, device: Device, timer: Timer
) -> Timing:
    room_bytes = min(_MAX_COPIES_BYTES.get(device.type, _MAX_GPU_COPIES_BYTES), free_memory_bytes(device) // 4)
    # A CUDA graph keeps its output and its working memory, so a copy costs more than its weights.
    copy_bytes = 2 * spec.traffic_bytes(weight_bytes(workload.model))
    return time_pair(
        lambda: workload.call(separate_copy(candidate)),
        lambda: workload.call(separate_copy(workload.model)),
        device=device,
        timer=timer,
        budget=Budget(spec.precision, spec.max_time_s),
        max_copies=max(1, room_bytes // copy_bytes),
        as_graphs=spec.wants_graphs,
    )
