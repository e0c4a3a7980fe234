"""Runs a plan in the worker: one recipe alone, or the search for a mix."""

import gc
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import transformers

from infersweep.execution.worker import RunCase, Workspace
from infersweep.measuring.devices import Device
from infersweep.measuring.torch_devices import leased_device, use_threads
from infersweep.recipes.plans import MIXED
from infersweep.records.record import Metric, Outcome
from infersweep.studies.quantize.bench import Bench
from infersweep.studies.quantize.search import search
from infersweep.studies.quantize.spec import QuantizeSpec


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[QuantizeSpec]]:
    transformers.logging.disable_progress_bar()
    with leased_device(workspace.setup["device"]) as device, tempfile.TemporaryDirectory() as scratch:
        use_threads(device)
        yield _Session(device, workspace, Path(scratch)).run


class _Session:
    """A shard is one entry, so its cases share one bench."""

    def __init__(self, device: Device, workspace: Workspace, scratch: Path) -> None:
        self._device, self._workspace, self._scratch = device, workspace, scratch
        self._bench: Bench | None = None

    def run(self, spec: QuantizeSpec, attachments: Path) -> Outcome:
        gc.collect()
        bench = self._bench = self._bench or Bench(spec.subject, self._device, self._workspace, self._scratch)
        if spec.plan == MIXED:
            self._bench = None  # A search uses it up.
            shutil.rmtree(attachments, ignore_errors=True)
            outcome = search(bench, spec, self._device, self._workspace.handed, attachments)
        else:
            outcome = _uniform(bench, spec.plan)
        details = {
            "dtype": bench.dtype,
            "revision": bench.source.revision,
            "device": str(self._device),
            "device_name": self._device.name,
            "dense_bytes": bench.dense_bytes,
            "test_tokens": sum(map(len, bench.parts.testing)),
            "repeated_share": round(bench.parts.repeated_share, 3),
        }
        return outcome.model_copy(update={"details": details | outcome.details})


def _uniform(bench: Bench, recipe: str) -> Outcome:
    plan = {unit.name: unit.recipes_among([recipe])[0] for unit in bench.units}
    left = [name for name, own in plan.items() if own != recipe]
    more = f" and {len(left) - 1} more" if len(left) > 1 else ""
    return Outcome(
        kind="measured",
        details={"shares": bench.shares_under(plan)},
        notes=[f"{name}{more} cannot be stored in {recipe}, and stayed unquantized." for name in left[:1]],
        metrics={"weight_bytes": Metric(value=bench.bytes_under(plan), unit="bytes", kind="computed")}
        | bench.quality_of(plan, "testing"),
    )
