"""Targets files: tt-metal's three dialects are read, and that of tt_transformers is written."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from infersweep.errors import InputError
from infersweep.inputs.json_files import read_json_object
from infersweep.inputs.schema import not_one_of
from infersweep.studies.opdumps.figures import Figures

FailOn = Literal["slower", "any"]
Entry = dict[str, Any]


@dataclass(frozen=True)
class Key:
    metric: str
    margin_key: str
    default_margin: float


KEYS = {
    "kernel_duration": Key("kernel", "kernel_duration_relative_margin", 0.05),
    "op_to_op": Key("op_to_op", "op_to_op_duration_relative_margin", 0.2),
    "first_to_last_start": Key("first_to_last", "first_to_last_start_relative_margin", 0.2),
}
DISPATCH = "non-overlapped-dispatch-time"
_ENTRY_KEYS = [
    "op_name",
    "layers",
    *KEYS,
    *(key.margin_key for key in KEYS.values()),
    DISPATCH,
    "dispatch_duration_relative_margin",
]
_WRITTEN = {"head": "model-head", "first": "decoder-first", "mid": "decoder-mid", "tail": "model-tail"}
SECTION_OF_TITLE = {**{title: section for section, title in _WRITTEN.items()}, "decoder": "mid", "model_tail": "tail"}
FLAT = "layer"


@dataclass(frozen=True)
class Targets:
    sections: dict[str, dict[str, Entry]]
    fail_on: FailOn | None = None
    """None keeps tt-metal's rules."""
    layers: int | None = None
    host_ops: int | None = None
    """Those of one run that may fall back to the host."""

    @property
    def flat_size(self) -> int:
        """The ops of the one layer that a file in the flat dialect describes, else 0."""
        return len(self.sections.get(FLAT, ()))


def read_targets(path: Path) -> Targets:
    data = read_json_object(path)
    if (fail_on := data.pop("fail_on", None)) not in (None, "slower", "any"):
        raise InputError(f"{path}: {not_one_of('fail_on', str(fail_on), ['slower', 'any'])}.")
    counts = {key: data.pop(key) for key in ("layers", "host_ops") if key in data}
    for key, count in counts.items():
        if type(count) is not int or count < 0:
            raise InputError(f"{path}: {key} should be a whole number. It is {count!r}.")
    is_flat = any(isinstance(entry, dict) and not entry.keys().isdisjoint(_ENTRY_KEYS) for entry in data.values())
    sections = {FLAT: data} if is_flat else data
    for title, ops in sections.items():
        if not is_flat and title not in SECTION_OF_TITLE:
            raise InputError(f"{path}: {not_one_of('section', title, list(SECTION_OF_TITLE))}.")
        if not isinstance(ops, dict) or not all(isinstance(entry, dict) for entry in ops.values()):
            raise InputError(f"{path}: {title} should map each op, such as Matmul_0, to an object of targets.")
        for op, entry in ops.items():
            for key, value in entry.items():
                if key not in _ENTRY_KEYS:
                    raise InputError(f"{path}: {title}.{op}: {not_one_of('key', key, _ENTRY_KEYS)}.")
                is_number = (
                    type(value) in (int, float) and not math.isinf(value) and not ("margin" in key and value < 0)
                )
                if key != "op_name" and value is not None and not is_number:
                    raise InputError(
                        f"{path}: {title}.{op}.{key} should be a number, and a margin not negative. It is {value!r}."
                    )
    if not any(key in KEYS for ops in sections.values() for entry in ops.values() for key in entry):
        raise InputError(f"{path} has no kernel_duration or other target, so the gate would check nothing.")
    return Targets(sections, fail_on, **counts)


def targets_from(figures: Figures, layer_count: int, host_ops: int, is_synthetic: bool) -> dict[str, Any]:
    """With the head, which tt-metal passes over. A margin is the usual one, or more where the op is noisier."""
    written: dict[str, Any] = {"fail_on": "slower", "layers": layer_count, "host_ops": host_ops}
    for section, title in _WRITTEN.items():
        ops = figures.get(section, {})
        layers = max((own.layers for own in ops.values()), default=0)
        for op, own in ops.items():
            entry: Entry = {"op_name": f"{op} (synthetic)" if is_synthetic else op}
            for name, key in KEYS.items():
                if (section != "tail" or key.metric != "first_to_last") and not math.isnan(own.ns[key.metric]):
                    margin = max(key.default_margin, round(own.margins[key.metric], 3))
                    entry |= {name: round(own.ns[key.metric], 1), key.margin_key: margin}
            written.setdefault(title, {})[op] = entry | ({"layers": own.layers} if own.layers < layers else {})
    return written
