"""Splits one run into its head, layers and tail."""

import difflib
from dataclasses import dataclass, replace

from infersweep.errors import InputError
from infersweep.studies.opdumps.repeats import Repeat, Sequence

# Below these, a repeat is more likely a coincidence inside one layer than a stack of layers.
_MIN_SHARE = 0.25
_MIN_PERIOD = 3
_MIN_PERIOD_OF_A_PAIR = 5
_SIMILAR = 0.8
_MOST_EXTRA_OPS = 12
_LONGEST_COMPARED = 500


@dataclass(frozen=True)
class Layers:
    head_ops: int
    first_layer_ops: int
    ops_per_layer: int
    count: int
    tail_ops: int
    notes: tuple[str, ...] = ()

    @property
    def edges(self) -> list[int]:
        """Where each layer starts, and where the last ends."""
        second = self.head_ops + self.first_layer_ops
        return [self.head_ops, *(second + index * self.ops_per_layer for index in range(self.count))]


def best_stack(run: Sequence) -> Repeat | None:
    for repeat in run.repeats:
        if repeat.covered < _MIN_SHARE * len(run):
            break
        if repeat.period >= (_MIN_PERIOD if repeat.count > 2 else _MIN_PERIOD_OF_A_PAIR):
            return repeat
    return None


def find_layers(
    run: Sequence, count: int | None = None, head_ops: int | None = None, tail_ops: int | None = None
) -> Layers:
    best = best_stack(run)
    if count == 1 and not (best and best.covered >= 0.8 * len(run)):
        return _one_layer(run, head_ops, tail_ops, "With one layer, nothing shows where it starts and ends.")
    if count is None:
        if not best:
            return _one_layer(run, head_ops, None, "Nothing repeats, so the run counts as one layer.")
        return _place(run, best, head_ops)
    floor = best.covered / 2 if best else _MIN_SHARE * len(run) / 2
    rivals = [each for each in run.repeats[:8] if each.covered >= floor and each.period > 1]
    for repeat in rivals:
        if repeat.count - 1 <= count <= repeat.count + 1 and (layers := _place(run, repeat, head_ops)).count == count:
            return layers
    found = _place(run, best, head_ops) if best else None
    shown = f"{found.count} layers of {found.ops_per_layer} ops" if found else "no repeating block"
    raise InputError(f"num_layers is {count}, but a run of {len(run)} ops has {shown}. Correct it, or leave it out.")


def layer_of_size(run: Sequence, head_ops: int, size: int) -> Layers:
    """tt-metal's flat targets are for the first ops of a one-layer profile."""
    layers = _one_layer(run, head_ops, max(0, len(run) - head_ops - size), "")
    return replace(layers, notes=(f"The flat targets make the {layers.ops_per_layer} ops after the head one layer.",))


def _one_layer(run: Sequence, head_ops: int | None, tail_ops: int | None, note: str) -> Layers:
    head, tail = head_ops or 0, tail_ops or 0
    if head + tail >= len(run):
        raise InputError(f"head_ops and tail_ops ({head} and {tail}) leave no layer in a run of {len(run)} ops.")
    size = len(run) - head - tail
    notes = (f"{note} With num_layers: 1, head_ops and tail_ops can mark it.",) if tail_ops is None else ()
    return Layers(head, size, size, 1, tail, notes)


def _place(run: Sequence, repeat: Repeat, head_ops: int | None) -> Layers:
    period = repeat.period

    def layers(head: int, first: int, *notes: str) -> Layers:
        rest = (repeat.end - head - first) // period
        return Layers(head, first, period, rest + 1, len(run) - head - first - rest * period, notes)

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


def _odd_first_layer(run: Sequence, repeat: Repeat) -> tuple[int, int] | None:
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
