"""Finds the runs of a dump in which one has gained or lost an op, or is cut short, so that none repeats exactly."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from infersweep.studies.opdumps.alignment import ABSENT, Side, align
from infersweep.studies.opdumps.dump import Ints
from infersweep.studies.opdumps.repeats import OpSequence

_MOST_RUNS = 8
_FEWEST_OPS = 50
_MOST_EDITS = 3


def whole_runs_among_damaged(ops: OpSequence) -> tuple[list[int], int, int] | None:
    """The starts and length of the whole runs, and how many others there are."""
    for count in range(_MOST_RUNS, 1, -1):
        for edges in _likely_edges(ops, count):
            pieces = np.split(ops.codes, edges)[1:]
            if len(pieces[-1]) > len(pieces[-2]) + _MOST_EDITS:
                pieces[-1] = pieces[-1][: len(pieces[-2])]  # Other ops follow the runs.
            uncut = pieces[:-1] if _is_cut(pieces) else pieces
            # Of two kinds that are equally common, the later.
            patterns = Counter(piece.tobytes() for piece in reversed(uncut))
            usual = np.frombuffer(patterns.most_common(1)[0][0], ops.codes.dtype)
            if all(_are_few_edits_apart(usual, piece) for piece in uncut):
                starts = [int(edges[at]) for at, piece in enumerate(pieces) if np.array_equal(piece, usual)]
                return starts, len(usual), count - len(starts)
    return None


def _likely_edges(ops: OpSequence, count: int) -> Iterator[Ints]:
    """From ops that occur once in each run. The first run starts where it begins to agree with another, or else the
    last ends with the dump.
    """
    tried = set()
    for anchors in ops.places_of_pieces(count):
        spacings = np.diff(anchors)
        period = int(np.median(spacings))
        if period < _FEWEST_OPS or np.ptp(spacings) > _MOST_EDITS or (count + 0.5) * period < len(ops):
            continue
        agreeing = ops.agreement(np.full(count - 1, anchors[0]), anchors[1:], backwards=True).max()
        ending_with_a_run = min(anchors[0], period - (len(ops) - anchors[-1]))
        for offset in (min(agreeing, period - 1), ending_with_a_run):
            if offset < 0 or (edges := tuple(anchors - offset)) in tried:
                continue
            tried.add(edges)
            yield np.array(edges)


def _is_cut(pieces: list[Ints]) -> bool:
    before, last = pieces[-2:]
    return len(before) // 2 <= len(last) < len(before) and np.array_equal(before[: len(last)], last)


def _are_few_edits_apart(one: Ints, other: Ints) -> bool:
    # Aligning unrelated stretches takes seconds, and their counts of each op already tell them apart.
    surplus = Counter(one.tolist())
    surplus.subtract(other.tolist())
    if sum(map(abs, surplus.values())) > _MOST_EDITS:
        return False
    places = align(*(Side(names=codes, kernel_ns=np.ones(len(codes))) for codes in (one, other)))
    return int(sum((each == ABSENT).sum() for each in places)) <= _MOST_EDITS
