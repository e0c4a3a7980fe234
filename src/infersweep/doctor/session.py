"""Runs checks in the worker."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from infersweep.doctor import setup
from infersweep.doctor.checks import Check
from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.worker import RunCase
from infersweep.measuring.devices import Device
from infersweep.measuring.torch_devices import leased_device, use_threads
from infersweep.records.record import Outcome


@contextmanager
def open_session(request: str) -> Iterator[RunCase[Check]]:
    trouble = setup.trouble_with(request)
    with leased_device("cpu" if trouble else request) as device, torch.no_grad():
        use_threads(device)
        yield lambda check, folder: _run(check, device, trouble)


def _run(check: Check, device: Device, trouble: str) -> Outcome:
    match check.topic:
        case "versions":
            return setup.versions(device)
        case "device":
            if trouble:
                raise CaseFailed(f"{trouble} The other checks run on the CPU.")
            return setup.described(device)
        case "other users":
            return setup.other_users(device)
    if setup.torchao_error():
        raise CaseSkipped("It needs torchao. See versions.")
    from infersweep.doctor import recipes, timing

    if check.topic == "recipe":
        return recipes.recipe(check, device)
    return {"noise": timing.noise, "timer": timing.timer, "published time": timing.published_time}[check.topic](device)
