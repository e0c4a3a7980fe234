"""Merges the chips' rows into one for each op."""

from dataclasses import dataclass

import numpy as np

from infersweep.inputs.tables import Labels
from infersweep.studies.opdumps.dump import GAP, KERNEL, SPREAD, Dump, Floats, Ints
from infersweep.studies.opdumps.matching import match_rows, replay_ids
from infersweep.studies.opdumps.op_kinds import is_collective


@dataclass(frozen=True)
class Ops:
    """One element for each op, in order of execution. A timing that no chip has is NaN."""

    name: Labels
    kernel_ns: Floats
    gap_ns: Floats
    spread_ns: Floats
    fastest_ns: Floats
    slowest_ns: Floats
    chips: Ints
    row: Ints
    """The dump's row that stands for the op."""
    line: Ints
    """Where its first row is in its file."""
    trace: Ints
    replay: Ints
    of_row: Ints
    """For each row of the dump, its op."""
    matched_by: str

    def __len__(self) -> int:
        return len(self.row)


def merge(dump: Dump) -> Ops:
    """A collective takes the chips' mean, since each also waits for the others. Any other op takes the slowest."""
    ops, matched_by = match_rows(dump)
    kernel = dump.numbers[KERNEL]
    is_timed, is_shared = ~np.isnan(kernel), dump.op.map(is_collective)
    # Within an op, the row that stands for it sorts first: the slowest, or a collective's lowest chip.
    order = np.lexsort((dump.device.codes, np.where(is_shared | ~is_timed, 0, -kernel), ~is_timed, ops))
    starts = np.flatnonzero(np.diff(ops[order], prepend=-1))
    rows = order[starts]
    timed = np.bincount(ops, is_timed)
    mean = np.bincount(ops, np.nan_to_num(kernel)) / np.where(timed, timed, np.nan)
    trace, replay = replay_ids(dump)
    return Ops(
        name=dump.op.take(rows),
        kernel_ns=np.where(is_shared[rows], mean, kernel[rows]),
        gap_ns=dump.numbers[GAP][rows],
        spread_ns=dump.numbers[SPREAD][rows],
        fastest_ns=np.fmin.reduceat(kernel[order], starts),
        slowest_ns=np.fmax.reduceat(kernel[order], starts),
        chips=np.bincount(ops),
        row=rows,
        line=np.minimum.reduceat(dump.line[order], starts),
        trace=trace[rows],
        replay=replay[rows],
        of_row=ops,
        matched_by=matched_by,
    )
