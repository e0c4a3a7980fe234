"""Runs checks in the worker."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from infersweep.doctor import setup
from infersweep.doctor.checks import Check
from infersweep.errors import CaseFailed
from infersweep.execution.worker import RunCase
from infersweep.measuring.devices import Device
from infersweep.measuring.torch_devices import leased_device, matching_devices, use_threads
from infersweep.records.record import Outcome


@contextmanager
def open_session(request: str) -> Iterator[RunCase[Check]]:
    try:
        matching_devices(request)
        usable = request
    except CaseFailed:
        usable = "cpu"  # The check of the device says why.
    with leased_device(usable) as device, torch.no_grad():
        use_threads(device)
        yield lambda check, folder: _run(check, device, request)


def _run(check: Check, device: Device, request: str) -> Outcome:
    match check.topic:
        case "versions":
            return setup.versions(device)
        case "device":
            return setup.usable_device(device, request)
        case "other users":
            return setup.other_users(device)
    # These import torchao. If that is broken, the checks above can still say so.
    from infersweep.doctor import recipes, timing

    if check.topic == "recipe":
        return recipes.recipe(check, device)
    return {"noise": timing.noise, "timer": timing.timer, "published time": timing.published_time}[check.topic](device)
