"""Finds the runs of the model: by trace and replay ids, else by signposts, else by repetition."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from infersweep.errors import InputError
from infersweep.studies.opdumps.damaged_runs import whole_runs_among_damaged
from infersweep.studies.opdumps.dump import Ints
from infersweep.studies.opdumps.layers import best_stack
from infersweep.studies.opdumps.repeats import OpSequence, Repeat

_PART_OF_A_MODEL = re.compile(r"layer|block|decoder|encoder", re.IGNORECASE)
_MOST_PATTERNS = 20
_MOST_CHANCE_SLACK = 16
"""So many ops of a set-up may happen to be like the last of a run."""


@dataclass(frozen=True)
class Runs:
    """Stretches with the same sequence of ops."""

    starts: list[int]
    length: int
    found_by: str
    notes: tuple[str, ...] = ()
    damaged: int = 0
    """Other runs, which are left out."""

    @property
    def covered(self) -> int:
        return len(self.starts) * self.length


def find_runs(
    ops: OpSequence,
    trace: Ints,
    replay: Ints,
    signposts: list[tuple[str, int]],
    count: int | None = None,
    layers: int | None = None,
) -> Runs:
    """`signposts` gives, for each, the number of ops before it."""
    if count == 1:
        if (traced := _by_trace(ops, trace, replay)) and len(traced.starts) > 1:
            raise InputError(f"num_runs is 1, but the trace ids show {len(traced.starts)} runs. Leave it out.")
        return Runs([0], len(ops), "num_runs")
    runs = _by_trace(ops, trace, replay) or _by_signposts(ops, signposts)
    if runs and runs.found_by == "signposts" and not count and _are_layers(ops, runs, layers):
        runs = None
    runs = (
        runs
        or (_as_told(ops, count) if count else _by_repetition(ops, layers))
        or _among_damaged(ops)
        or Runs([0], len(ops), "default, as no whole run repeats")
    )
    found = len(runs.starts) + runs.damaged
    if count and found < count:
        raise InputError(
            f"num_runs is {count}, but the {len(ops):,} ops hold {found} {'runs' if found > 1 else 'run'}. "
            "Correct it, or leave it out."
        )
    notes = list(runs.notes)
    if count and found > count:
        notes.append(f"num_runs is {count}, but there are {found} runs. The first and the last are used.")
    if outside := len(ops) - runs.covered:
        notes.append(f"{outside:,} ops lie outside the runs. They count in the totals only.")
    return replace(runs, notes=tuple(notes))


def with_like_shapes(runs: Runs, kinds: Ints) -> Runs:
    """Names alone leave the start open where a run ends with an op like the one before it. The ops' shapes tell."""
    starts, length = np.array(runs.starts), runs.length
    while runs.found_by == "repetition" and starts[-1] + length < len(kinds):
        if np.ptp(kinds[starts]) == 0 or np.ptp(kinds[starts + length]) > 0:
            break
        starts += 1
    return replace(runs, starts=starts.tolist())


def _by_trace(ops: OpSequence, trace: Ints, replay: Ints) -> Runs | None:
    edges = [0, *(np.flatnonzero((np.diff(trace) != 0) | (np.diff(replay) != 0)) + 1).tolist(), len(ops)]
    pieces = [(start, end) for start, end in itertools.pairwise(edges) if trace[start] >= 0]
    if not pieces:
        return None
    patterns = [ops.codes[start:end].tobytes() for start, end in pieces]
    main = max(Counter(patterns).items(), key=lambda item: item[1] * len(item[0]))[0]
    replays = [start for (start, _), pattern in zip(pieces, patterns, strict=True) if pattern == main]
    length = len(main) // ops.codes.itemsize
    if 1 < len(replays) < len(pieces):
        # One step can be several traces in turn, such as the layers and then sampling.
        traced_only = OpSequence(np.where(trace >= 0, ops.codes, -1 - np.arange(len(ops))))
        replays, length = traced_only.grow(np.array(replays))
    first = replays[0]
    # The compile run is not traced, and has the same ops.
    masked = np.where(trace[:first] < 0, ops.codes[:first], -1)
    search = OpSequence(np.concatenate([masked, [-2], ops.codes[first : first + length]]))
    plain = search.occurrences(first + 1, length)[:-1]
    notes = [] if plain else ["No untraced run has the replays' ops, so the first replay stands for the compile run."]
    if others := int((trace >= 0).sum()) - len(replays) * length:
        notes.append(f"{others:,} traced ops belong to another trace, or to a replay that is incomplete.")
    return Runs([*plain, *replays], length, "trace ids", tuple(notes))


def _are_layers(ops: OpSequence, pieces: Runs, layers: int | None) -> bool:
    """Signposts can stand around layers too. Those have no layers inside, and lie between a head and a tail."""
    start, end = pieces.starts[0], pieces.starts[-1] + pieces.length
    if layers == 1 or best_stack(OpSequence(ops.codes[start : start + pieces.length])):
        return False
    return bool(layers) or (start > 0 and end < len(ops) and end - start == pieces.covered)


def _by_signposts(ops: OpSequence, signposts: list[tuple[str, int]]) -> Runs | None:
    """A piece between two signposts is a run if it recurs, and its copies are most of the dump."""
    marks = [(name, place) for name, place in signposts if not _PART_OF_A_MODEL.search(name)]
    spans = set(itertools.pairwise([place for _, place in marks] + [len(ops)]))
    latest: dict[str, int] = {}
    for name, place in marks:
        if name in latest:
            spans.add((latest[name], place))
        latest[name] = place
    patterns = {ops.codes[start:end].tobytes(): (start, end - start) for start, end in sorted(spans) if end - start > 1}
    candidates = [
        Runs(ops.occurrences(start, length), length, "signposts")
        for start, length in sorted(patterns.values(), key=lambda span: -span[1])[:_MOST_PATTERNS]
    ]
    fitting = [runs for runs in candidates if len(runs.starts) > 1 and _fills(runs, len(ops))]
    return max(fitting, key=lambda runs: runs.covered, default=None)


def _by_repetition(ops: OpSequence, layers: int | None) -> Runs | None:
    repeat = ops.repeats[0] if ops.repeats and ops.repeats[0].covered >= len(ops) / 2 else None
    candidates = [_back_to_back(ops, repeat, layers)] if repeat and repeat.period > 1 else []
    # Inside a larger repeat, a mere pair of equal blocks is more likely part of a layer than a stack of them.
    stacks = [each for each in ops.repeats[:_MOST_PATTERNS] if each.period > 2 and (each.count > 2 or not repeat)]
    candidates += [_around_twins(ops, stack) for stack in stacks]
    return max(filter(None, candidates), key=lambda runs: (len(runs.starts), runs.covered), default=None)


def _among_damaged(ops: OpSequence) -> Runs | None:
    if not (found := whole_runs_among_damaged(ops)):
        return None
    starts, length, others = found
    note = f"Of {len(starts) + others} runs, {others} left out: cut short, or with a few ops more or fewer."
    return Runs(starts, length, "repetition", (note,), damaged=others)


def _around_twins(ops: OpSequence, stack: Repeat) -> Runs | None:
    """Runs with other ops between them show as equal stacks of layers, each with the same head and tail."""
    size = stack.end - stack.start
    twins = ops.occurrences(stack.start, size)
    if len(twins) < 2:
        return None
    runs = Runs(*ops.grow(np.array(twins)), "repetition")
    has_own_ends = runs.starts[0] < twins[0] and runs.starts[0] + runs.length > twins[0] + size
    return runs if has_own_ends and _fills(runs, len(ops)) and stack.covered >= runs.length / 2 else None


def _back_to_back(ops: OpSequence, repeat: Repeat, layers: int | None) -> Runs | None:
    """Decides whether a repeated block is a run or a layer."""
    runs = _pieces(repeat, len(ops))
    start, end = runs.starts[0], runs.starts[-1] + runs.length
    inner = best_stack(OpSequence(ops.codes[start : start + runs.length]))
    reaches_an_end = start == 0 or end == len(ops)
    if layers:
        is_inner = inner and (layers in (inner.count, inner.count + 1) or layers != repeat.count)
        return runs if is_inner or (layers == 1 and reaches_an_end) else None
    if inner and reaches_an_end:
        return runs
    if (inner and inner.count > 2) or (start == 0 and end == len(ops)):
        note = f"{repeat.count} equal blocks count as runs. They could be layers: num_runs: 1 makes them so."
        return replace(runs, notes=(note,))
    return None


def _as_told(ops: OpSequence, count: int) -> Runs | None:
    if ops.repeats and (repeat := ops.repeats[0]).covered >= len(ops) / 2 and repeat.period > 1:
        runs = _pieces(repeat, len(ops))
        start, end = runs.starts[0], runs.starts[-1] + runs.length
        has_layers = best_stack(OpSequence(ops.codes[start : start + runs.length]))
        if has_layers or start == 0 or end == len(ops):
            if has_layers or repeat.count == count or repeat.count % count:
                return runs
            blocks = repeat.count // count
            note = f"The boundary is ambiguous: each run could be {blocks} runs. Trace ids or signposts would tell."
            return Runs(runs.starts[::blocks], runs.length * blocks, "repetition", (note,))
    grown = [Runs(*ops.grow(anchors), "repetition") for anchors in ops.places_of_pieces(count)]
    best = max(grown, key=lambda runs: runs.covered, default=None)
    if not best or best.covered < len(ops) / 2:
        return None
    # Equal blocks that touch, between a head and a tail, are layers.
    touch = best.starts[-1] - best.starts[0] == best.length * (count - 1)
    return None if touch and best.starts[0] > 0 and best.starts[-1] + best.length < len(ops) else best


def _pieces(repeat: Repeat, size: int) -> Runs:
    # A dump ends where a run ends. But if less than a run then precedes the first, the last was cut short.
    lead = repeat.start + repeat.slack
    is_cut = repeat.start == 0 or (repeat.slack > _MOST_CHANCE_SLACK and lead < 0.95 * repeat.period)
    start = lead if repeat.end == size and not is_cut else repeat.start
    return Runs([start + index * repeat.period for index in range(repeat.count)], repeat.period, "repetition")


def _fills(runs: Runs, size: int) -> bool:
    return runs.covered >= max(size / 2, 0.8 * (runs.starts[-1] + runs.length - runs.starts[0]))
