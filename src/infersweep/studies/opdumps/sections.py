"""Figures for each op instance of the head, first layer, middle layers and tail, and a projection from them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infersweep.outputs.tables import Row
from infersweep.studies.opdumps.dump import Floats, Ints
from infersweep.studies.opdumps.edited_layers import slots_of
from infersweep.studies.opdumps.layers import Layers
from infersweep.studies.opdumps.merge import Ops
from infersweep.studies.opdumps.repeats import OpSequence
from infersweep.studies.opdumps.runs import Runs
from infersweep.studies.opdumps.samples import LONGEST_DEVICE_GAP_NS

_LONGEST_TRACED_GAPS = 20  # Times the kernels.
SECTIONS = ("head", "first", "mid", "tail")
METRICS = ("kernel", "op_to_op", "first_to_last")
COLUMNS = (
    "run",
    "section",
    "op",
    "layers",
    "timed",
    *(f"{m}_{stat}_ns" for m in METRICS for stat in ("avg", "min", "max")),
)


@dataclass(frozen=True)
class Structure:
    ops: Ops
    runs: Runs
    layers: Layers

    def places(self, run: int, section: str) -> Ints:
        """The ops of a section, with a row for each of its layers. Where a layer lacks an op, its place is -1."""
        if section == "mid":
            return np.where(self._mid_places < 0, -1, self.runs.starts[run] + self._mid_places)
        edges = self.runs.starts[run] + np.array([0, *self.layers.edges, self.runs.length])
        return np.arange(*{"head": edges[:2], "first": edges[1:3], "tail": edges[-2:]}[section]).reshape(1, -1)

    @cached_property
    def _mid_places(self) -> Ints:
        edges = self.layers.edges[1:]
        if len(edges) < 2:
            return np.empty((0, self.layers.ops_per_layer), np.int64)
        slots = slots_of(self.ops.name.codes[self.runs.starts[0] :], edges)
        places = np.full((len(edges) - 1, slots.max() + 1), -1)
        places[np.repeat(np.arange(len(places)), np.diff(edges)), slots] = np.arange(edges[0], edges[-1])
        return places

    def names(self, section: str) -> list[str]:
        """Each op with which of that name it is, as in Matmul_2."""
        return instance_names(self.ops.name.take(self.places(-1, section).max(axis=0)).tolist())

    @cached_property
    def device_gaps_ns(self) -> Floats:
        """Of the last run's ops, without overlaps. The wait before the run, and any other wait for the host, is NaN."""
        gaps_ns = np.maximum(self.ops.gap_ns[self.runs.starts[-1] :][: self.runs.length], 0)
        gaps_ns[0] = np.nan
        return np.where(gaps_ns > LONGEST_DEVICE_GAP_NS, np.nan, gaps_ns)

    def stages(self) -> list[str]:
        """For each run. The first of several compiles the kernels, unless it is a replay."""
        stages = ["replay" if self.ops.trace[start] >= 0 else "run" for start in self.runs.starts]
        return ["warm-up", *stages[1:]] if len(stages) > 1 and stages[0] == "run" else stages

    def project_ns(self, full_layers: int) -> float:
        """From the last run. NaN if an op has no time in any layer."""
        start, times_ns = self.runs.starts[-1], {}
        gaps_ns = np.append(np.full(start, np.nan), self.device_gaps_ns)
        for section in (section for section in SECTIONS if self.places(-1, section).size):
            places = self.places(-1, section)
            each_ns = np.array(over_layers(at_places(self.ops.kernel_ns, places))["avg"])
            each_ns += self.gaps_are_the_devices * np.nan_to_num(over_layers(at_places(gaps_ns, places))["avg"])
            times_ns[section] = float(each_ns @ (places >= 0).mean(axis=0))
        return (
            sum(times_ns.values()) - times_ns.get("mid", 0) + (full_layers - 1) * times_ns.get("mid", times_ns["first"])
        )

    @property
    def gaps_are_the_devices(self) -> bool:
        """Without a trace, the gaps between ops are mostly the host's time, often thousands of times the kernels'."""
        last = slice(self.runs.starts[-1] + 1, self.runs.starts[-1] + self.runs.length)
        most = _LONGEST_TRACED_GAPS if self.ops.trace[self.runs.starts[-1]] >= 0 else 1
        return bool(np.nansum(self.ops.gap_ns[last]) <= most * np.nansum(self.ops.kernel_ns[last]))

    def stray_layers(self, window: OpSequence) -> list[int]:
        """Where the layer's ops also occur, apart from the runs' own layers."""
        if self.layers.count < 2:
            return []
        edges, size = self.layers.edges, self.layers.ops_per_layer
        usual = next(start for start, end in zip(edges[-2::-1], edges[::-1], strict=False) if end - start == size)
        places = np.array(window.occurrences(self.runs.starts[0] + usual, size))
        starts = np.array(self.runs.starts) + edges[0]
        nearest = starts[np.maximum(np.searchsorted(starts, places + size) - 1, 0)]
        return list(places[(places + size <= nearest) | (places >= nearest + edges[-1] - edges[0])].tolist())

    def instances(self) -> list[Row]:
        """For the compile run, which is the first, and the trace run, which is the last."""
        rows = []
        for run, index in (("compile", 0), ("trace", -1)):
            for section in SECTIONS:
                places = self.places(index, section)
                if not places.size:
                    continue
                figures = dict(zip(METRICS, (self.ops.kernel_ns, self.ops.gap_ns, self.ops.spread_ns), strict=True))
                columns = {
                    f"{name}_{stat}_ns": values
                    for name, each in figures.items()
                    for stat, values in over_layers(at_places(each, places)).items()
                }
                columns["timed"] = (~np.isnan(at_places(self.ops.kernel_ns, places))).sum(axis=0).tolist()
                columns["layers"] = (places >= 0).sum(axis=0).tolist()
                rows += [
                    {"run": run, "section": section, "op": op} | {key: values[at] for key, values in columns.items()}
                    for at, op in enumerate(self.names(section))
                ]
        return rows

    def layer_times(self) -> list[Row]:
        """Of the trace run. A part with an untimed op has a sum that is too low, and says how many it lacks."""
        edges = self.runs.starts[-1] + np.array([0, *self.layers.edges, self.runs.length])
        titles = ["head", *map(str, range(self.layers.count)), "tail"]
        gaps = np.append(np.full(edges[0], np.nan), self.device_gaps_ns)
        return [
            {
                "layer": title,
                "ops": int(end - start),
                "kernel_ns": total(self.ops.kernel_ns[start:end]),
                "op_to_op_ns": total(gaps[start:end]),
                "invalid_ops": int(np.isnan(self.ops.kernel_ns[start:end]).sum()),
            }
            for title, start, end in zip(titles, edges, edges[1:], strict=False)
            if end > start
        ]


def at_places(values: Floats, places: Ints) -> Floats:
    """Along the last axis, and NaN where a place is -1."""
    return np.where(places < 0, np.nan, values[..., places])


def instance_names(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append(f"{name}_{seen[name]}")
        seen[name] += 1
    return numbered


def over_layers(values: Floats) -> dict[str, list[float]]:
    """Each column's average, minimum and maximum over the rows that have a value."""
    counts = (~np.isnan(values)).sum(axis=0)
    average = np.nansum(values, axis=0) / np.where(counts, counts, np.nan)
    return {"avg": average.tolist(), "min": np.fmin.reduce(values).tolist(), "max": np.fmax.reduce(values).tolist()}


def total(values: Floats) -> float | None:
    """None where there is no value at all, which is not zero."""
    return None if np.isnan(values).all() else float(np.nansum(values))
