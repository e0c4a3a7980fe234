"""One run's ops, with a time from each run that can stand for it. It is all that a diff needs of a dump."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.inputs.tables import read_csv
from infersweep.outputs.tables import plain
from infersweep.outputs.wording import counted
from infersweep.studies.opdumps.alignment import numbered
from infersweep.studies.opdumps.dump import Floats, Ints
from infersweep.studies.opdumps.edited_layers import slots_of
from infersweep.studies.opdumps.matching import ids_of
from infersweep.studies.opdumps.op_kinds import is_collective, stem
from infersweep.studies.opdumps.runs import Runs, with_like_shapes

TRAITS = {"tensors": "shape", "dtypes": "dtype", "fidelity": "fidelity", "cores": "cores", "memory": "memory"}
"""The columns of ops.csv that say what an op is, and what a reader calls them."""
LONGEST_DEVICE_GAP_NS = 100_000
"""The device has then run out of work, and waits for the host."""
_LIKE_SIZE = 0.2
_SPIKE, _MOST_SPIKES = 3, 0.005

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Samples:
    names: list[str]
    traits: dict[str, list[str]]
    """A trait that the dump does not record is left out."""
    parts: list[str]
    """`head`, `tail`, or the layer's number."""
    shapes: list[str]
    """A matmul's or convolution's sizes, and else the tensors'."""
    kernel_ns: Floats
    """A row for each run."""
    gap_ns: Floats
    spread_ns: Floats
    is_traced: bool
    long_waits_ns: float = 0
    """In one run: the gaps that are taken for the host's."""
    host_ops: int = 0
    """In one run: those that did not run on a chip."""
    doubts: tuple[str, ...] = ()
    """Why these may not stand for a whole, usual run."""

    @classmethod
    def of(cls, columns: Columns) -> "Samples":
        """From the columns of ops.csv. Replays are used if there are any, since they are what is deployed."""
        run = columns["run"]
        places = np.flatnonzero(~np.isnan(run)).reshape(int(np.nanmax(run)) + 1, -1)
        last, stages = places[-1], columns["stage"][places[:, 0]]
        is_used = (columns["tensors"][places] == columns["tensors"][last]).mean(axis=1) > 0.5
        is_used &= (stages == "replay") == (stages[-1] == "replay")
        kernel_ns, gap_ns, spread_ns = (
            columns[name][places[is_used]] for name in ("kernel_ns", "op_to_op_ns", "first_to_last_ns")
        )
        names = columns["op"][last].tolist()
        if stages[is_used][0] == "warm-up" and len(kernel_ns) > 1:
            # There, a collective mostly waits for chips that the host has not reached yet.
            kernel_ns[0, _are_collectives(names)] = np.nan
        gap_ns[:, 0] = np.nan  # It is the wait before the run.
        spikes = _spikes(kernel_ns)
        kernel_ns[spikes] = np.nan
        traits = {word: _as_text(columns[name][last]) for name, word in TRAITS.items()}
        return cls(
            names=names,
            traits={word: texts for word, texts in traits.items() if any(texts)},
            parts=columns["layer"][last].tolist(),
            shapes=[own or tensors for own, tensors in zip(columns["shape"][last], traits["shape"], strict=True)],
            kernel_ns=kernel_ns,
            gap_ns=np.where(gap_ns > LONGEST_DEVICE_GAP_NS, np.nan, gap_ns),
            spread_ns=spread_ns,
            is_traced=stages[-1] == "replay",
            long_waits_ns=float(gap_ns[gap_ns > LONGEST_DEVICE_GAP_NS].sum()) / len(gap_ns),
            doubts=(f"Left out as lone spikes: {counted(int(spikes.sum()), 'time')}.",) if spikes.any() else (),
        )

    @classmethod
    def read(cls, path: Path) -> "Samples":
        text = ("op", "layer", "stage", "shape", *(name for name in TRAITS if name != "cores"))
        numbers = ("run", "kernel_ns", "op_to_op_ns", "first_to_last_ns", "cores")
        sheet = read_csv(path, "infersweep's ops.csv", text=text, numbers=numbers, required=("op", "run", "kernel_ns"))
        return cls.of({name: cells.map(plain) for name, cells in sheet.text.items()} | sheet.numbers)

    def cut_like(self, other: "Samples") -> "Samples":
        """Equal blocks between a few other ops may be runs or layers. Two dumps must be read the same way."""
        sizes = np.diff(self.edges)
        is_like_its_run = abs(sizes[0] / len(other.names) - 1) < _LIKE_SIZE and not np.ptp(sizes)
        if not (is_like_its_run and len(self.kernel_ns) == other.layer_count == 1 < self.layer_count):
            return self
        starts = with_like_shapes(Runs(self.edges[:-1], sizes[0], "repetition"), self.kinds).starts
        layers, last = (slice(start, starts[-1] + sizes[0]) for start in (starts[0], starts[-1]))
        return replace(
            self,
            names=self.names[last],
            traits={word: texts[last] for word, texts in self.traits.items()},
            parts=["0"] * sizes[0],
            shapes=self.shapes[last],
            kernel_ns=self.kernel_ns[0, layers].reshape(len(sizes), -1),
            gap_ns=self.gap_ns[0, layers].reshape(len(sizes), -1),
            spread_ns=self.spread_ns[0, layers].reshape(len(sizes), -1),
        )

    @cached_property
    def kinds(self) -> Ints:
        """A number that ops share if they have the same name and traits."""
        return ids_of(*(numbered(texts, [])[0] for texts in (self.names, *self.traits.values())))

    @cached_property
    def stems(self) -> list[str]:
        stems = {name: stem(name) for name in set(self.names)}
        return [stems[name] for name in self.names]

    @cached_property
    def is_collective(self) -> NDArray[np.bool_]:
        return _are_collectives(self.names)

    @cached_property
    def edges(self) -> list[int]:
        """Where each layer starts, and where the last ends."""
        parts = np.array(self.parts)
        inside = np.flatnonzero((parts != "head") & (parts != "tail"))
        return [*inside[np.append(True, parts[inside[1:]] != parts[inside[:-1]])].tolist(), int(inside[-1]) + 1]

    @property
    def layer_count(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def slots(self) -> Ints:
        """A number that an op shares with the same op of the other layers. They count up through the run."""
        start, end = self.edges[0], self.edges[-1]
        inside = start + slots_of(numbered(self.names, [])[0], self.edges)
        return np.concatenate([np.arange(start), inside, inside.max() + 1 + np.arange(len(self.names) - end)])


def _spikes(kernel_ns: Floats) -> NDArray[np.bool_]:
    """Times far above the same op's in the other runs. A run that has many was slow, and keeps them."""
    if len(kernel_ns) < 3:
        return np.zeros(kernel_ns.shape, bool)
    is_high = kernel_ns > _SPIKE * np.median(kernel_ns, axis=0)
    return np.asarray(is_high & (is_high.mean(axis=1, keepdims=True) <= _MOST_SPIKES))


def _are_collectives(names: list[str]) -> NDArray[np.bool_]:
    return np.isin(names, list(filter(is_collective, set(names))))


def _as_text(cells: NDArray[Any]) -> list[str]:
    if cells.dtype.kind != "f":
        return list(cells.tolist())
    return [f"{cell:.0f}" if cell == cell else "" for cell in cells.tolist()]
