"""Reads ops_perf_results files into the device rows of a window, and marks the timings that cannot be trusted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infersweep.errors import InputError
from infersweep.inputs.schema import not_one_of
from infersweep.inputs.tables import Labels, Sheet, read_csv

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

KERNEL = "DEVICE KERNEL DURATION [ns]"
GAP = "OP TO OP LATENCY [ns]"
SPREAD = "DEVICE KERNEL FIRST TO LAST START [ns]"
CALL, DEVICE, TRACE, REPLAY = "GLOBAL CALL COUNT", "DEVICE ID", "METAL TRACE ID", "METAL TRACE REPLAY SESSION ID"
FW_START, FW_END, FW_NS = "DEVICE FW START CYCLE", "DEVICE FW END CYCLE", "DEVICE FW DURATION [ns]"
CORES, WORKERS = "CORE COUNT", "AVAILABLE WORKER CORE COUNT"
TENSORS = ("INPUT_0", "INPUT_1", "OUTPUT_0")
TRAITS = (
    "ATTRIBUTES",
    "MATH FIDELITY",
    *(f"{tensor}_{part}" for tensor in TENSORS for part in (*"WZYX", "DATATYPE", "MEMORY")),
)
SYNTHETIC = "SYNTHETIC"
CALLS_PER_OP = 1024

# A kernel that seems to start this long before the previous one ended has a stale start time.
_IMPOSSIBLE_OVERLAP_NS = 1e6


@dataclass(frozen=True)
class Dump:
    """One element for each device row, in file order. A timing that is blank or corrupt is NaN."""

    op: Labels
    device: Labels
    line: Ints
    """The row's place in its file."""
    numbers: dict[str, Floats]
    traits: dict[str, Labels]
    is_corrupt: NDArray[np.bool_]
    signposts: list[tuple[str, int]]
    """The first host's, with their places."""
    host_ops: Labels
    host_lines: Ints
    arch_names: list[str]
    is_synthetic: bool
    repeated_rows: int
    capture_rows: int
    hosts: int = 1


def read_dump(paths: Sequence[Path], start: str | None = None, end: str | None = None) -> Dump:
    hosts = [_read_host(path, f"{index}:" if len(paths) > 1 else "", start, end) for index, path in enumerate(paths)]
    return Dump(
        op=Labels.join([host.op for host in hosts]),
        device=Labels.join([host.device for host in hosts]),
        line=np.concatenate([host.line for host in hosts]),
        numbers={name: np.concatenate([host.numbers[name] for host in hosts]) for name in hosts[0].numbers},
        traits={name: Labels.join([host.traits[name] for host in hosts]) for name in TRAITS},
        is_corrupt=np.concatenate([host.is_corrupt for host in hosts]),
        signposts=hosts[0].signposts,
        host_ops=hosts[0].host_ops,
        host_lines=hosts[0].host_lines,
        arch_names=sorted({name for host in hosts for name in host.arch_names}),
        is_synthetic=any(host.is_synthetic for host in hosts),
        repeated_rows=sum(host.repeated_rows for host in hosts),
        capture_rows=sum(host.capture_rows for host in hosts),
        hosts=len(hosts),
    )


def _read_host(path: Path, prefix: str, start: str | None, end: str | None) -> Dump:
    sheet = read_csv(
        path,
        "a Tenstorrent ops_perf_results CSV",
        text=("OP CODE", "OP TYPE", "DEVICE ARCH", SYNTHETIC, *TRAITS),
        numbers=(KERNEL, GAP, SPREAD, CALL, DEVICE, TRACE, REPLAY, FW_START, FW_END, FW_NS, CORES, WORKERS),
        required=("OP CODE", "OP TYPE", DEVICE, KERNEL),
        ignored_suffix="_PAD[LOGICAL]",
    )
    names, types = sheet.text["OP CODE"], sheet.text["OP TYPE"].map(str.lower)
    marks = np.flatnonzero(types == "signpost")
    signposts = list(zip(names.take(marks).tolist(), marks.tolist(), strict=True))
    first, last = _window(path, signposts, start, end, sheet.rows)
    rows = first + np.flatnonzero(types[first:last] == "tt_dnn_device")
    if not len(rows):
        where = "between those signposts" if start or end else "in it. Was device profiling switched on?"
        raise InputError(f"{path}: there are no device ops (OP TYPE tt_dnn_device) {where}")
    is_repeat = _repeats_previous(sheet, rows)
    is_capture = _is_capture(sheet, rows)
    rows = rows[~is_repeat & ~is_capture]
    numbers = {name: column[rows] for name, column in sheet.numbers.items()}
    if (nameless := ~np.isfinite(numbers[DEVICE])).any():
        raise InputError(
            f"{path}: {nameless.sum()} device ops have no DEVICE ID, the first in data row {rows[nameless][0] + 1}."
        )
    if not names.take(rows).map(bool).any():
        raise InputError(f"{path}: the column OP CODE is empty, so the ops cannot be told apart.")
    host_lines = first + np.flatnonzero(np.isin(types[first:last], ("python_fallback", "tt_dnn_cpu")))
    ids, codes = np.unique(numbers[DEVICE], return_inverse=True)
    return Dump(
        op=names.take(rows),
        device=Labels(codes, [f"{prefix}{each:.0f}" for each in ids]),
        line=rows,
        numbers=numbers,
        traits={name: _trait(sheet, name).take(rows) for name in TRAITS},
        is_corrupt=_blank_out_corrupt(numbers, codes, sheet, rows),
        signposts=[(name, place) for name, place in signposts if first <= place < last],
        host_ops=names.take(host_lines),
        host_lines=host_lines,
        arch_names=[
            name for name, _ in Counter(filter(None, sheet.text["DEVICE ARCH"].take(rows).tolist())).most_common(1)
        ],
        is_synthetic=SYNTHETIC in sheet.present,
        repeated_rows=int(is_repeat.sum()),
        capture_rows=int(is_capture.sum()),
    )


def _trait(sheet: Sheet, name: str) -> Labels:
    """A size is text, such as 32[1], but a spreadsheet may have grouped a bare one."""
    cells = sheet.text[name]
    if sheet.decimal_mark == "," and name.endswith(("_W", "_Z", "_Y", "_X")):
        return Labels(cells.codes, [size.replace(".", "").replace(",", ".") for size in cells.values])
    return cells


def _repeats_previous(sheet: Sheet, rows: Ints) -> NDArray[np.bool_]:
    """No chip starts the same call twice on one cycle."""
    order = np.argsort(sheet.numbers[DEVICE][rows], kind="stable")
    columns = [sheet.numbers[name][rows][order] for name in (DEVICE, CALL, FW_START, KERNEL)]
    columns.append(np.nan_to_num(sheet.numbers[REPLAY][rows][order]))
    is_repeat = np.zeros(len(rows), bool)
    is_repeat[order[1:]] = np.all([column[1:] == column[:-1] for column in columns], axis=0)
    return is_repeat


def _is_capture(sheet: Sheet, rows: Ints) -> NDArray[np.bool_]:
    """While a trace is captured nothing runs. Its rows have no time and no trace id, and the replays' call counts."""
    kernel, trace, call = (sheet.numbers[name][rows] for name in (KERNEL, TRACE, CALL))
    is_traced = ~np.isnan(trace)
    is_blank = np.isnan(kernel) & ~sheet.unreadable[KERNEL][rows] & ~is_traced
    if not (is_blank.any() and is_traced.any()):
        return np.zeros(len(rows), bool)
    return np.asarray(is_blank & (np.isnan(call) | np.isin(call // CALLS_PER_OP, call[is_traced] // CALLS_PER_OP)))


def _window(
    path: Path, signposts: list[tuple[str, int]], start: str | None, end: str | None, rows: int
) -> tuple[int, int]:
    known = list(dict.fromkeys(name for name, _ in signposts))
    for name in (start, end):
        if name is not None and name not in known:
            cause = not_one_of("signpost", name, known) if known else f"there is no signpost {name!r}, nor any other"
            raise InputError(f"{path}: {cause}.")
    first = next((place + 1 for name, place in signposts if name == start), 0)
    last = next((place for name, place in signposts if name == end and place >= first), None if end else rows)
    if last is None:
        raise InputError(f"{path}: no signpost {end!r} follows {start!r}. Swap them, or leave the end out.")
    return first, last


def _blank_out_corrupt(numbers: dict[str, Floats], devices: Ints, sheet: Sheet, rows: Ints) -> NDArray[Any]:
    kernel, gap = numbers[KERNEL], numbers[GAP]
    corrupt = sheet.unreadable[KERNEL][rows] | np.isinf(kernel) | (kernel < 0)
    corrupt |= gap < -np.maximum(_IMPOSSIBLE_OVERLAP_NS, kernel / 2)
    # A gap is measured from the previous op on the same chip, so it inherits that op's corruption.
    by_device = np.argsort(devices, kind="stable")
    follows_corrupt = np.zeros_like(corrupt)
    follows_corrupt[by_device[1:]] = corrupt[by_device[:-1]] & (np.diff(devices[by_device]) == 0)
    kernel[corrupt] = np.nan
    numbers[SPREAD][corrupt | np.isinf(numbers[SPREAD])] = np.nan
    gap[corrupt | follows_corrupt | np.isinf(gap)] = np.nan
    return corrupt
