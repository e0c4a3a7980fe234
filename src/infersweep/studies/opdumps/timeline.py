"""A dump in Chrome's trace format. The chips' clocks are not in step, so the ops are laid end to end."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.dump import KERNEL, Floats, Ints

_LONGEST_GAP_SHOWN_NS = 20_000
_FIRST_CHIP_TRACK = 2


def timeline(analysis: Analysis) -> str:
    lengths_us = np.nan_to_num(analysis.ops.slowest_ns) / 1e3
    ends_us = np.cumsum(np.clip(np.nan_to_num(analysis.ops.gap_ns), 0, _LONGEST_GAP_SHOWN_NS) / 1e3 + lengths_us)
    starts_us = ends_us - lengths_us
    outline = ",\n".join([*_titles(analysis), *_runs_and_layers(analysis, starts_us, ends_us)])
    return "".join(['{"traceEvents":[\n', outline, *_kernels(analysis, starts_us), "\n]}\n"])


def _event(name: str, track: int, **fields: object) -> str:
    return json.dumps({"name": name, "pid": 0, "tid": track, **fields})


def _titles(analysis: Analysis) -> Iterator[str]:
    title = analysis.entry.name + (" (synthetic)" if analysis.dump.is_synthetic else "")
    yield _event("process_name", 0, ph="M", args={"name": title})
    for track, name in enumerate(["runs", "layers", *(f"chip {each}" for each in analysis.dump.device.values)]):
        yield _event("thread_name", track, ph="M", args={"name": name})


def _runs_and_layers(analysis: Analysis, starts_us: Floats, ends_us: Floats) -> Iterator[str]:
    runs, layers = analysis.structure.runs, analysis.structure.layers
    layer_spans = [(f"layer {at}", 1, layers.edges[at], layers.edges[at + 1]) for at in range(layers.count)]
    for number, start in enumerate(runs.starts):
        for name, track, first, end in [(f"run {number}", 0, 0, runs.length), *layer_spans]:
            begin_us = starts_us[start + first]
            yield _event(name, track, ph="X", ts=round(begin_us, 3), dur=round(ends_us[start + end - 1] - begin_us, 3))


def _kernels(analysis: Analysis, starts_us: Floats) -> list[str]:
    """The pieces of an event for each row. A piece is formatted once, however many rows have it."""
    dump = analysis.dump
    timed = ~np.isnan(dump.numbers[KERNEL])
    lengths_us, length_codes = np.unique(dump.numbers[KERNEL][timed] / 1e3, return_inverse=True)
    tracks = range(_FIRST_CHIP_TRACK, _FIRST_CHIP_TRACK + len(dump.device.values))
    pieces = (
        _formatted(',\n{"name":%s', [*map(json.dumps, dump.op.values)], dump.op.codes[timed]),
        _formatted(',"pid":0,"tid":%d', tracks, dump.device.codes[timed]),
        _formatted(',"ph":"X","ts":%.3f', starts_us.tolist(), analysis.ops.of_row[timed]),
        _formatted(',"dur":%.3f}', lengths_us.tolist(), length_codes),
    )
    return list(np.stack(pieces, axis=1).ravel().tolist())


def _formatted(form: str, values: Sequence[Any], codes: Ints) -> Any:
    return np.array([form % value for value in values], dtype=object)[codes]
