"""Figures for each op instance of the head, first layer, middle layers and tail, and a projection from them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from infersweep.outputs.tables import Row
from infersweep.studies.opdumps.dump import Floats, Ints
from infersweep.studies.opdumps.layers import Layers
from infersweep.studies.opdumps.merge import Ops
from infersweep.studies.opdumps.op_kinds import is_collective
from infersweep.studies.opdumps.repeats import Sequence
from infersweep.studies.opdumps.runs import Runs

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
        """The ops of a section, with a row for each of its layers."""
        edges = self.runs.starts[run] + np.array([0, *self.layers.edges, self.runs.length])
        start, end = {"head": edges[:2], "first": edges[1:3], "mid": edges[[2, -2]], "tail": edges[-2:]}[section]
        return np.arange(start, end).reshape((-1, self.layers.ops_per_layer) if section == "mid" else (1, -1))

    @property
    def gaps_are_the_devices(self) -> bool:
        """Without a trace, the gaps between ops are mostly the host's time, often thousands of times the kernels'."""
        last = slice(self.runs.starts[-1] + 1, self.runs.starts[-1] + self.runs.length)
        most = _LONGEST_TRACED_GAPS if self.ops.trace[self.runs.starts[-1]] >= 0 else 1
        return bool(np.nansum(self.ops.gap_ns[last]) <= most * np.nansum(self.ops.kernel_ns[last]))

    def stray_layers(self, window: Sequence) -> list[int]:
        """Where the layer's ops also occur, apart from the runs' own layers."""
        if self.layers.count < 2:
            return []
        edges, size = self.layers.edges, self.layers.ops_per_layer
        places = np.array(window.occurrences(self.runs.starts[0] + edges[1], size))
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
                    for stat, values in over_layers(each[places]).items()
                }
                columns["timed"] = (~np.isnan(self.ops.kernel_ns[places])).sum(axis=0).tolist()
                rows += [
                    {"run": run, "section": section, "op": op, "layers": len(places)}
                    | {key: values[at] for key, values in columns.items()}
                    for at, op in enumerate(instance_names(self.ops.name.take(places[0]).tolist()))
                ]
        return rows

    def layer_times(self) -> list[Row]:
        """Of the trace run. A part with an untimed op has a sum that is too low, and says how many it lacks."""
        edges = self.runs.starts[-1] + np.array([0, *self.layers.edges, self.runs.length])
        titles = ["head", *map(str, range(self.layers.count)), "tail"]
        gaps = np.maximum(self.ops.gap_ns, 0)
        gaps[edges[0]] = np.nan  # It is the wait before the run.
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


def gated_figures(instances: list[Row]) -> dict[str, dict[str, dict[str, float]]]:
    """By section, op and metric, each from the run that tt-metal takes it from.

    A collective's kernel time in the compile run is mostly waiting for chips that the host has not reached yet.
    """

    def kernel_ns(row: Row) -> float:
        """An average over less than half of the layers does not stand for them."""
        return float(row["kernel_avg_ns"]) if 2 * row["timed"] >= row["layers"] else np.nan

    compiled = {(row["section"], row["op"]): row for row in instances if row["run"] == "compile"}
    figures: dict[str, dict[str, dict[str, float]]] = {}
    for row in instances:
        if row["run"] == "trace":
            source = row if is_collective(row["op"].rpartition("_")[0]) else compiled[row["section"], row["op"]]
            own = {metric: row[f"{metric}_avg_ns"] for metric in METRICS} | {"kernel": kernel_ns(source)}
            figures.setdefault(row["section"], {})[row["op"]] = own
    return figures


def project_ns(instances: list[Row], full_layers: int, with_gaps: bool) -> float:
    """From the last run. NaN if an op has no time. The gap before a run's first op is left out."""
    times_ns: dict[str, float] = {}
    for row in (each for each in instances if each["run"] == "trace"):
        gap_ns = max(0, np.nan_to_num(row["op_to_op_avg_ns"])) if with_gaps and times_ns else 0
        times_ns[row["section"]] = times_ns.get(row["section"], 0) + row["kernel_avg_ns"] + float(gap_ns)
    later_layers_ns = (full_layers - 1) * times_ns.get("mid", times_ns["first"])
    return times_ns.get("head", 0) + times_ns["first"] + later_layers_ns + times_ns.get("tail", 0)
