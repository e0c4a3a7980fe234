"""One dump, from its rows to every figure."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.outputs.tables import Row
from infersweep.outputs.wording import counted
from infersweep.studies.opdumps import figures, gate
from infersweep.studies.opdumps.alignment import numbered
from infersweep.studies.opdumps.architectures import ROUNDED_CYCLES, identify
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.dump import KERNEL, Dump
from infersweep.studies.opdumps.efficiency import IMPOSSIBLE, assess
from infersweep.studies.opdumps.layers import infer_layers, layer_of_size, layers_as_told
from infersweep.studies.opdumps.merge import merge
from infersweep.studies.opdumps.op_kinds import category
from infersweep.studies.opdumps.repeats import OpSequence
from infersweep.studies.opdumps.runs import find_runs, with_like_shapes
from infersweep.studies.opdumps.samples import Samples
from infersweep.studies.opdumps.sections import Structure, total
from infersweep.studies.opdumps.targets import Targets, read_targets


@dataclass(frozen=True)
class Projection:
    latency_ms: float
    tokens_per_s: float


class Analysis:
    def __init__(self, dump: Dump, entry: DumpEntry) -> None:
        self.dump, self.entry = dump, entry
        self.ops = ops = merge(dump)
        self.arch, self.arch_source = identify(dump, entry.arch)
        self.efficiency = assess(dump, ops, self.arch, entry.active_experts)
        self.targets = read_targets(entry.targets) if entry.targets else Targets({})
        self._window = OpSequence(ops.name.codes)
        self.structure = self._find_structure()

    def _find_structure(self) -> Structure:
        ops, entry, lines = self.ops, self.entry, np.sort(self.ops.line)
        signposts = [(name, int(np.searchsorted(lines, line))) for name, line in self.dump.signposts]
        runs = find_runs(self._window, ops.trace, ops.replay, signposts, entry.num_runs, entry.num_layers)
        shapes = numbered(self.efficiency["tensors"].tolist(), [])[0]
        runs = with_like_shapes(runs, shapes * len(ops.name.values) + ops.name.codes)
        last = slice(runs.starts[-1], runs.starts[-1] + runs.length)
        one_run = self._window if runs.length == len(ops) else OpSequence(ops.name.codes[last])
        if entry.num_layers:
            layers = layers_as_told(one_run, entry.num_layers, entry.head_ops, entry.tail_ops)
        else:
            marks = [place - last.start for _, place in signposts]
            layers = infer_layers(one_run, ops.kernel_ns[last], marks, entry.head_ops)
        size = self.targets.flat_size
        if size and not entry.num_layers and (layers.count == 1 or layers.ops_per_layer < size):
            layers = layer_of_size(one_run, entry.head_ops or 0, size)
        return Structure(ops, runs, layers)

    @cached_property
    def instances(self) -> list[Row]:
        return self.structure.instances()

    @cached_property
    def stray_layers(self) -> list[int]:
        return self.structure.stray_layers(self._window)

    @cached_property
    def samples(self) -> Samples:
        samples, runs = Samples.of(self.columns), self.structure.runs
        doubts = [*samples.doubts, *(runs.notes[:1] if runs.damaged else self._notes_on_strays())]
        return replace(samples, host_ops=self.host_ops, doubts=tuple(doubts))

    @property
    def host_ops(self) -> int:
        """Those of one run, which fell back to the host."""
        runs, lines = self.structure.runs, np.sort(self.ops.line)
        first, last = lines[runs.starts[-1]], lines[runs.starts[-1] + runs.length - 1]
        return int(((self.dump.host_lines > first) & (self.dump.host_lines < last)).sum())

    @cached_property
    def figures(self) -> figures.Figures:
        return figures.from_all_samples(self.samples, self.structure)

    @cached_property
    def checks(self) -> list[Row]:
        if not self.targets.sections:
            return []
        measured = self.figures if self.targets.fail_on else figures.as_in_tt_metal(self.instances)
        checks = gate.check(measured, self.targets, self.entry.tolerance_ns)
        return checks + [gate.unfit(detail) for detail in self._misfits_of_the_targets()]

    def _misfits_of_the_targets(self) -> Iterator[str]:
        targets, layers = self.targets, self.structure.layers.count
        if self._has_late_strays:
            yield "Layers follow the last whole run, so the latest run is damaged. Profile again, or set end_signpost."
        if targets.layers not in (None, layers):
            yield (
                f"The targets are for {counted(targets.layers, 'layer')}, and the dump has {layers}. Generate them "
                'again, or take "layers" out of the file to compare a layer with a layer.'
            )
        if targets.host_ops is not None and self.host_ops > targets.host_ops:
            yield f"{counted(self.host_ops, 'op')} of a run fell back to the host, against {targets.host_ops}."

    @cached_property
    def columns(self) -> dict[str, NDArray[Any]]:
        """Of ops.csv."""
        ops, runs, layers = self.ops, self.structure.runs, self.structure.layers
        inside = (np.array(runs.starts)[:, None] + np.arange(runs.length)).ravel()
        titles = np.array(["head", *map(str, range(layers.count)), "tail"], dtype=object)
        run, layer, stage = np.full(len(ops), np.nan), np.full(len(ops), "", object), np.full(len(ops), "", object)
        run[inside] = np.repeat(np.arange(len(runs.starts)), runs.length)
        stage[inside] = np.repeat(self.structure.stages(), runs.length)
        layer[inside] = np.tile(
            titles[np.searchsorted(layers.edges, np.arange(runs.length), "right")], len(runs.starts)
        )
        is_corrupt = np.bincount(ops.of_row, self.dump.is_corrupt) > 0
        return {
            "index": np.arange(len(ops)),
            "op": ops.name.map(str),
            "category": ops.name.map(category),
            "run": run,
            "layer": layer,
            "timing": np.where(~np.isnan(ops.kernel_ns), "ok", np.where(is_corrupt, "corrupt", "blank")),
            "kernel_ns": ops.kernel_ns,
            "op_to_op_ns": ops.gap_ns,
            "first_to_last_ns": ops.spread_ns,
            "chips": ops.chips,
            "fastest_chip_ns": ops.fastest_ns,
            "slowest_chip_ns": ops.slowest_ns,
            **self.efficiency,
            "stage": stage,
        }

    @property
    def _has_late_strays(self) -> bool:
        runs = self.structure.runs
        return any(place >= runs.starts[-1] + runs.length for place in self.stray_layers)

    @property
    def _has_strays_inside(self) -> bool:
        runs = self.structure.runs
        return any(runs.starts[-1] <= place < runs.starts[-1] + runs.length for place in self.stray_layers)

    @property
    def _doubt(self) -> str:
        if self.structure.runs.damaged >= len(self.structure.runs.starts):
            return "the runs differ, and nothing shows which is whole"
        return "the head or tail holds layers" if self._has_strays_inside else self.structure.layers.doubt

    @property
    def misses(self) -> list[Row]:
        return [row for row in self.checks if row["fails"]]

    @property
    def invalid_ops(self) -> int:
        return int(np.isnan(self.ops.kernel_ns).sum())

    @property
    def corrupt_rows(self) -> int:
        return int(self.dump.is_corrupt.sum())

    @property
    def blank_rows(self) -> int:
        return int(np.isnan(self.dump.numbers[KERNEL]).sum()) - self.corrupt_rows

    @property
    def gap_ns(self) -> float | None:
        """Without overlaps, and without the wait before the first op."""
        return total(np.maximum(self.ops.gap_ns[1:], 0))

    @cached_property
    def projection(self) -> Projection | None:
        if not self.entry.full_layers or self._doubt:
            return None
        latency_ms = self.structure.project_ns(self.entry.full_layers) / 1e6 + self.entry.overhead_us / 1e3
        return Projection(latency_ms, self.entry.batch_size * 1e3 / latency_ms) if latency_ms > 0 else None

    def totals(self, key: str) -> list[Row]:
        """By `op`, `category` or `input_memory`, largest first."""
        labels: NDArray[Any] = (
            self.efficiency[key]
            if key in self.efficiency
            else self.ops.name.map(category if key == "category" else str)
        )
        values, groups = np.unique(labels.astype(str), return_inverse=True)
        kernel, whole = self.ops.kernel_ns, np.nansum(self.ops.kernel_ns)
        sums, counts, invalid = (np.bincount(groups, each) for each in (np.nan_to_num(kernel), None, np.isnan(kernel)))
        waits = np.bincount(groups, np.nan_to_num(self.ops.slowest_ns - self.ops.fastest_ns))
        rows = [
            {
                key: str(values[at]),
                "category": category(str(values[at])) if key == "op" else str(values[at]),
                "count": int(counts[at]),
                "invalid_ops": int(invalid[at]),
                "kernel_ns": float(sums[at]) if invalid[at] < counts[at] else None,
                "share": float(sums[at] / whole) if whole and invalid[at] < counts[at] else None,
                "imbalance_ns": float(waits[at]),
            }
            for at in np.argsort(-sums, kind="stable")
        ]
        if key == "input_memory":
            return rows
        hosts = Counter(name if key == "op" else "Host" for name in self.dump.host_ops.tolist())
        return rows + [{key: name, "category": "Host", "count": count} for name, count in hosts.most_common()]

    def chips(self) -> list[Row]:
        kernel, codes = self.dump.numbers[KERNEL], self.dump.device.codes
        return [
            {"device": name, "rows": int((codes == code).sum()), "kernel_ns": total(kernel[codes == code])}
            for code, name in enumerate(self.dump.device.values)
        ]

    def _notes_on_strays(self) -> Iterator[str]:
        if self.stray_layers:
            yield (
                f"{len(self.stray_layers)} more copies of the layer lie outside the layers found: a run is cut short, "
                "has lost a row, or differs from the others. Signposts can select a whole one."
            )

    def notes(self) -> Iterator[str]:
        dump, ops, structure = self.dump, self.ops, self.structure
        if dump.is_synthetic:
            yield "Synthetic: these timings are made up, and no chip ran."
        if self.blank_rows or self.corrupt_rows:
            yield (
                f"Timings left out: {self.blank_rows:,} blank and {self.corrupt_rows:,} corrupt. "
                f"Ops with none, which are missing from every sum: {self.invalid_ops:,}."
            )
        if dump.capture_rows:
            yield f"{dump.capture_rows:,} rows are from capturing the trace, when nothing runs, and are left out."
        if dump.repeated_rows:
            yield f"{dump.repeated_rows:,} rows that repeat the one before them on their chip are left out."
        if partial := int((ops.chips < len(dump.device.values)).sum()):
            yield f"{partial:,} ops have no row on some of the chips."
        if ops.matched_by == "op names":
            yield "The call counts do not match rows across chips, so their order and names were used."
        if self.arch_source == ROUNDED_CYCLES:
            yield (
                "The architecture is unknown, so there are no peaks or bounds: a spreadsheet has rounded the cycle "
                "counts (as in 1.23457E+11), which tell it. Use the profiler's original file, or set arch."
            )
        elif not self.arch:
            yield "The architecture is unknown, so there are no peaks or bounds. Set arch."
        if impossible := int((self.efficiency["bound"] == IMPOSSIBLE).sum()):
            yield (
                f"{IMPOSSIBLE} marks {counted(impossible, 'op')} that would need more than the chip's peak. Such an op "
                "does less than its shapes suggest, or its time or the architecture is wrong."
            )
        if self.targets.sections and not self.targets.fail_on:
            yield gate.OLD_RULES_WARNING
        yield from structure.runs.notes
        yield from structure.layers.notes
        yield from self._notes_on_strays()
        last_gaps = ops.gap_ns[structure.runs.starts[-1] + 1 : structure.runs.starts[-1] + structure.runs.length]
        if not structure.gaps_are_the_devices:
            yield (
                "The last run's gaps dwarf its kernels, so they are the host's time, which may be compiling or idling. "
                "They stay out of the projection and the written targets."
            )
        elif self.projection and (unknown := int(np.isnan(last_gaps).sum())):
            yield f"The projection lacks {unknown:,} gaps between ops that the dump does not give."
        if self.entry.full_layers and not self.projection:
            yield f"There is no projection, because {self._doubt or 'an op has no valid timing'}."
        elif self.projection and structure.layers.count == 1 and self.entry.tail_ops is None:
            yield "The projection repeats the whole run, with any head and tail that it has."
