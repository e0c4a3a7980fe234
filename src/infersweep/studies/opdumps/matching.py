"""Finds which rows, on different chips, are the same op. A lost row must not shift the others."""

import itertools

import numpy as np

from infersweep.studies.opdumps.dump import CALL, CALLS_PER_OP, REPLAY, TRACE, Dump, Ints

_MOST_LOST_IN_A_ROW = 64
_CONFIRMING_OPS = 8


def match_rows(dump: Dump) -> tuple[Ints, str]:
    """Each row's op, numbered in order of execution, and how that was found."""
    devices, calls = dump.device.codes, dump.numbers[CALL]
    if len(dump.device.values) == 1:
        return np.arange(len(devices)), "one chip"
    if np.isfinite(calls).all():
        whole = calls.astype(np.int64)
        # Since 2025 a call count is 1024 x the op's number + the chip's id.
        encodes_chip = _count(devices, whole % CALLS_PER_OP) == len(dump.device.values)
        ops = _by_number(dump, whole // CALLS_PER_OP if encodes_chip else whole)
        # One host's chips may run different ops, as in a pipeline. Two hosts may merely count differently.
        is_trusted = encodes_chip and dump.hosts == 1 and _count(devices, whole, *replay_ids(dump)) == len(ops)
        is_shared = is_trusted or ops.max() + 1 < min(len(ops), 1.5 * np.bincount(devices).max())
        if is_shared and _count(ops, dump.op.codes) == ops.max() + 1:
            return ops, "call counts"
    return _by_name(dump), "op names"


def ids_of(*columns: Ints) -> Ints:
    """Numbers the distinct combinations, in sorted order."""
    ids = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = _ranks(column)
        ids = _ranks(ids * (codes.max() + 1) + codes)
    return ids


def _ranks(numbers: Ints) -> Ints:
    """Each one's place among the distinct ones. Counting is several times faster than sorting, where they are dense."""
    offsets = numbers - numbers.min()
    if not 0 <= offsets.min() <= offsets.max() <= 4 * len(numbers):
        return np.unique(numbers, return_inverse=True)[1]
    return np.asarray((np.cumsum(np.bincount(offsets) > 0) - 1)[offsets])


def replay_ids(dump: Dump) -> tuple[Ints, Ints]:
    """Each row's trace and replay, or -1."""
    trace, replay = (
        np.where(np.isfinite(dump.numbers[name]), dump.numbers[name], -1).astype(np.int64) for name in (TRACE, REPLAY)
    )
    return trace, replay


def _count(*columns: Ints) -> int:
    return int(ids_of(*columns).max()) + 1


def _by_number(dump: Dump, numbers: Ints) -> Ints:
    devices = dump.device.codes
    trace, replay = replay_ids(dump)
    stretch = ids_of(trace, replay)
    if _count(stretch, numbers, devices) < len(numbers):
        # Numbers start over without new replay ids, as in dumps joined end to end.
        lanes = ids_of(stretch, devices)
        order = np.argsort(lanes, kind="stable")
        restarts = np.concatenate([[0], np.cumsum(np.diff(numbers[order]) <= 0)])
        laps = np.empty_like(restarts)
        laps[order] = restarts - restarts[np.searchsorted(lanes[order], lanes[order])]
        stretch = ids_of(stretch, laps)
    ops = ids_of(stretch, numbers)
    # Ops go by their stretch's place in the file, then by number. Untraced ops can lie between two replays.
    first_line, stretch_of, number_of = (np.full(ops.max() + 1, np.iinfo(np.int64).max) for _ in range(3))
    np.minimum.at(first_line, ops, dump.line)
    stretch_of[ops], number_of[ops] = stretch, numbers
    starts = np.full(stretch.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(starts, stretch, dump.line)
    place = starts[stretch_of]
    if (trace >= 0).any():
        is_untraced = np.zeros(len(place), bool)
        is_untraced[ops[trace < 0]] = True
        edges = np.sort(np.append(place[~is_untraced], -1))
        place = np.where(is_untraced, edges[np.searchsorted(edges, first_line) - 1] + 1, place)
    return ids_of(place, stretch_of, number_of)[ops]


def _by_name(dump: Dump) -> Ints:
    """Aligns each chip's sequence of names with the longest, which grows by whatever it lacks."""
    chips = sorted(
        (np.flatnonzero(dump.device.codes == code) for code in range(len(dump.device.values))), key=len, reverse=True
    )
    ops, known = np.zeros(len(dump.line), np.int64), np.empty(0, np.int64)
    for done, rows in enumerate(chips):
        known_places, own_places = _align(known, dump.op.codes[rows])
        merged = np.empty(max(known_places.max(initial=-1), own_places.max()) + 1, np.int64)
        merged[known_places], merged[own_places] = known, dump.op.codes[rows]
        for earlier in chips[:done]:
            ops[earlier] = known_places[ops[earlier]]
        ops[rows], known = own_places, merged
    return ops


def _align(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Each element's place in a common sequence. It loops once for each mismatch."""
    places = np.empty(len(left), np.int64), np.empty(len(right), np.int64)
    i = j = place = 0
    while i < len(left) or j < len(right):
        span = min(len(left) - i, len(right) - j, 4096)
        differences = np.flatnonzero(left[i : i + span] != right[j : j + span])
        same = int(differences[0]) if len(differences) else span
        if same:
            places[0][i : i + same] = places[1][j : j + same] = np.arange(place, place + same)
            i, j, place = i + same, j + same, place + same
            continue
        skip_left, skip_right = _skips(left[i:], right[j:])
        places[0][i : i + skip_left] = np.arange(place, place + skip_left)
        places[1][j : j + skip_right] = np.arange(place + skip_left, place + skip_left + skip_right)
        i, j, place = i + skip_left, j + skip_right, place + skip_left + skip_right
    return places


def _skips(left: Ints, right: Ints) -> tuple[int, int]:
    """The fewest ops to pass over so that the two sequences agree again."""
    if not len(left) or not len(right):
        return len(left), len(right)
    heads = left[: 2 * _MOST_LOST_IN_A_ROW].tolist(), right[: 2 * _MOST_LOST_IN_A_ROW].tolist()
    for needed, most in ((_CONFIRMING_OPS, _MOST_LOST_IN_A_ROW), (1, _CONFIRMING_OPS)):
        for a, b in sorted(itertools.product(range(most, -1, -1), range(most + 1)), key=sum)[1:]:
            ahead = heads[0][a : a + needed], heads[1][b : b + needed]
            if ahead[0] and ahead[0] == ahead[1]:
                return a, b
    return 1, 1
