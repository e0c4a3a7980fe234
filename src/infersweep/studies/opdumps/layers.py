"""Splits one run into its head, layers and tail."""

import difflib
import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from infersweep.errors import InputError
from infersweep.studies.opdumps.dump import Floats
from infersweep.studies.opdumps.edited_layers import widened_stacks
from infersweep.studies.opdumps.repeats import OpSequence, Repeat

# Below these, a repeat is more likely a coincidence inside one layer than a stack of layers.
_MIN_SHARE = 0.25
_MIN_TIME_SHARE = 0.5
_MIN_PERIOD = 3
_MIN_PERIOD_OF_A_PAIR = 5
_MOST_RIVALS = 8
_SIMILAR = 0.8
_MOST_EXTRA_OPS = 12
_LONGEST_COMPARED = 500


@dataclass(frozen=True)
class Layers:
    edges: list[int]
    """Where each layer starts, and where the last ends."""
    ops_per_layer: int
    tail_ops: int
    notes: tuple[str, ...] = ()
    doubt: str = ""
    """Why the layers may be others than these, as a clause."""

    @property
    def head_ops(self) -> int:
        return self.edges[0]

    @property
    def first_layer_ops(self) -> int:
        return self.edges[1] - self.edges[0]

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def covered(self) -> int:
        return self.edges[-1] - self.edges[0]


def best_stack(run: OpSequence) -> Repeat | None:
    large = itertools.takewhile(lambda repeat: repeat.covered >= _MIN_SHARE * len(run), run.repeats)
    return next(filter(_could_be_layers, large), None)


def _could_be_layers(repeat: Repeat) -> bool:
    return repeat.period >= (_MIN_PERIOD if repeat.count > 2 else _MIN_PERIOD_OF_A_PAIR)


def layers_as_told(run: OpSequence, count: int, head_ops: int | None, tail_ops: int | None) -> Layers:
    best = best_stack(run)
    if count == 1 and not (best and best.covered >= 0.8 * len(run)):
        return _one_layer(run, head_ops, tail_ops, "With one layer, nothing shows where it starts and ends.")
    floor = best.covered / 2 if best else _MIN_SHARE * len(run) / 2
    for repeat in (each for each in run.repeats[:_MOST_RIVALS] if each.covered >= floor and each.period > 1):
        if (edited := _with_edited(run, repeat, head_ops)) and edited.count == count:
            return edited
        if repeat.count - 1 <= count <= repeat.count + 1 and (layers := _exact(run, repeat, head_ops)).count == count:
            return layers
    found = _place(run, best, head_ops) if best else None
    shown = f"{found.count} layers of {found.ops_per_layer} ops" if found else "no repeating block"
    raise InputError(f"num_layers is {count}, but a run of {len(run)} ops has {shown}. Correct it, or leave it out.")


def infer_layers(run: OpSequence, kernel_ns: Floats, signposts: Collection[int], head_ops: int | None) -> Layers:
    """A repeat that explains little of the time is a loop inside a layer, or layers beside a heavy head or tail.

    `signposts` gives, for each, the number of the run's ops before it.
    """
    weights = np.nan_to_num(kernel_ns) if np.nansum(kernel_ns) > 0 else np.ones(len(run))

    def time_share(repeat: Repeat, layers: Layers) -> float:
        """With the block's copies elsewhere, as in a second run that has lost an op."""
        is_explained = np.zeros(len(run), bool)
        is_explained[layers.edges[0] : layers.edges[-1]] = True
        for start in run.occurrences(repeat.start, repeat.period):
            is_explained[start : start + repeat.period] = True
        return float(weights[is_explained].sum() / weights.sum())

    repeats = itertools.islice(filter(_could_be_layers, run.repeats), _MOST_RIVALS)
    stacks = [
        (each, layers) for each in repeats if (layers := _place(run, each, None)).covered >= _MIN_SHARE * len(run)
    ]
    if not stacks:
        return _one_layer(run, head_ops, None, "Nothing repeats, so the run counts as one layer.")
    stacks.sort(key=lambda stack: -stack[1].covered)
    if stacks[0][1].count > stacks[0][0].count + 1:  # Through edits, a block of two layers reaches as far as one does.
        nearly_all = 0.9 * stacks[0][1].covered
        stacks.sort(key=lambda stack: -stack[1].count * (stack[1].covered >= nearly_all))
    for repeat, layers in stacks:
        if time_share(repeat, layers) > _MIN_TIME_SHARE:
            return layers if head_ops is None else _place(run, repeat, head_ops)
    marked = [stack for stack in stacks if _is_signposted(stack[1], signposts)]
    repeat, rival = max(marked, key=lambda stack: stack[1].count, default=stacks[0])
    blocks = f"{rival.count} blocks of {rival.ops_per_layer} ops take only {time_share(repeat, rival):.0%} of the time"
    doubt = "it is unsure what the layers are"
    if marked:
        layers = _place(run, repeat, head_ops)
        note = f"The {blocks}, and count as the layers because signposts mark them. Set num_layers to confirm that."
        return replace(layers, notes=(*layers.notes, note), doubt=doubt)
    note = f"The run counts as one layer, since {blocks}. Set num_layers to 1 to confirm that, or to {rival.count}."
    return replace(_one_layer(run, head_ops, None, ""), notes=(note,), doubt=doubt)


def _is_signposted(layers: Layers, signposts: Collection[int]) -> bool:
    """Whether each has a signpost at the same place. The first may start an op or two early, and is let off."""
    later = itertools.pairwise(layers.edges[1:])
    offsets = [{place - start for place in signposts if start <= place < end} for start, end in later]
    return layers.count > 2 and bool(set.intersection(*offsets))


def layer_of_size(run: OpSequence, head_ops: int, size: int) -> Layers:
    """tt-metal's flat targets are for the first ops of a one-layer profile."""
    layers = _one_layer(run, head_ops, max(0, len(run) - head_ops - size), "")
    return replace(layers, notes=(f"The flat targets make the {layers.ops_per_layer} ops after the head one layer.",))


def _one_layer(run: OpSequence, head_ops: int | None, tail_ops: int | None, note: str) -> Layers:
    head, tail = head_ops or 0, tail_ops or 0
    if head + tail >= len(run):
        raise InputError(f"head_ops and tail_ops ({head} and {tail}) leave no layer in a run of {len(run)} ops.")
    size = len(run) - head - tail
    notes = (f"{note} With num_layers: 1, head_ops and tail_ops can mark it.",) if tail_ops is None else ()
    return Layers([head, head + size], size, tail, notes)


def _place(run: OpSequence, repeat: Repeat, head_ops: int | None) -> Layers:
    edited = _with_edited(run, repeat, head_ops)
    return edited if edited and edited.count > _exact(run, repeat, None).count else _exact(run, repeat, head_ops)


def _with_edited(run: OpSequence, repeat: Repeat, head_ops: int | None) -> Layers | None:
    stacks = (stack for stack in widened_stacks(run.codes, repeat) if head_ops in (None, stack.edges[0]))
    if not (stack := next(stacks, None)) or not stack.edits or len(stack.edges) - 1 <= repeat.count:
        return None
    edges, layers = stack.edges, [run.codes[start:end].tobytes() for start, end in itertools.pairwise(stack.edges)]
    usual = max(set(layers), key=layers.count)
    edited = [str(number) for number, layer in enumerate(layers) if layer != usual]
    note = f"{len(edited)} of the {len(layers)} layers differ from the others by a few ops: {', '.join(edited[:10])}."
    # A run that differs from the one before it is not found as a run, and the seam looks like an edited layer.
    seam = np.append(run.codes[edges[-1] :], run.codes[: edges[0]]).tobytes()
    has_seam = edges[0] > 0 and edges[-1] < len(run) and seam not in 2 * usual and seam in b"".join(layers)
    doubt = "the layers hold the tail and the head, as if they were two runs" if has_seam else ""
    return Layers(edges, repeat.period, len(run) - edges[-1], (note,), doubt)


def _exact(run: OpSequence, repeat: Repeat, head_ops: int | None) -> Layers:
    period = repeat.period

    def layers(head: int, first: int, *notes: str) -> Layers:
        edges = [head, *range(head + first, repeat.end + 1, period)]
        return Layers(edges, period, len(run) - edges[-1], notes)

    odd = _odd_first_layer(run, repeat)
    if odd and head_ops in (None, odd[0]):
        return layers(*odd, f"The first layer differs from the others, and has {odd[1]} ops.")
    if head_ops is None:
        latest = repeat.start + repeat.slack
        note = f"The boundary is ambiguous: the head has {repeat.start} to {latest} ops. Set head_ops to choose."
        return layers(repeat.start, period, *([note] if repeat.slack else []))
    if repeat.start <= head_ops <= repeat.end - 2 * period:
        lost = repeat.count - (repeat.end - head_ops) // period
        return layers(
            head_ops, period, *([f"head_ops leaves out {lost} of the {repeat.count} layers."] if lost else [])
        )
    first = min(max(period, repeat.start - head_ops), repeat.start + repeat.slack - head_ops)
    if head_ops < repeat.start and abs(first - period) <= period / 2:
        return layers(head_ops, first, f"The first layer differs from the others, and has {first} ops.")
    raise InputError(
        f"head_ops is {head_ops}, but the {repeat.count} layers of {period} ops start after "
        f"{repeat.start} to {repeat.start + repeat.slack} ops. Correct it, or leave it out."
    )


def _odd_first_layer(run: OpSequence, repeat: Repeat) -> tuple[int, int] | None:
    """The start and length of a near copy of the layer just before the stack."""
    period, reach = repeat.period, min(repeat.period // 4, _MOST_EXTRA_OPS)
    if period > _LONGEST_COMPARED:
        return None
    best, best_ratio = None, _SIMILAR
    for second in range(repeat.start, repeat.start + repeat.slack + 1):
        layer = run.codes[second : second + period].tolist()
        for start in range(max(0, second - period - reach), second - period + reach + 1):
            if run.codes[start] != layer[0] or run.codes[second - 1] != layer[-1]:
                continue
            matcher = difflib.SequenceMatcher(None, run.codes[start:second].tolist(), layer, autojunk=False)
            if matcher.quick_ratio() > best_ratio and (ratio := matcher.ratio()) > best_ratio:
                best, best_ratio = (start, second - start), ratio
    return best
