"""The performance gate: tt-metal's three dialects of targets, read and written."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.json_files import read_json_object
from infersweep.inputs.schema import not_one_of
from infersweep.outputs.tables import Row
from infersweep.studies.opdumps.op_kinds import stem

Figures = dict[str, dict[str, dict[str, float]]]

COLUMNS = ("section", "op", "metric", "verdict", "value_ns", "target_ns", "change", "margin", "detail")
FAILURES = ("slower", "faster", "missing", "unexpected")


@dataclass(frozen=True)
class _Key:
    metric: str
    margin_key: str
    default_margin: float


_KEYS = {
    "kernel_duration": _Key("kernel", "kernel_duration_relative_margin", 0.05),
    "op_to_op": _Key("op_to_op", "op_to_op_duration_relative_margin", 0.2),
    "first_to_last_start": _Key("first_to_last", "first_to_last_start_relative_margin", 0.2),
}
_DISPATCH = "non-overlapped-dispatch-time"
_ENTRY_KEYS = [
    "op_name",
    *_KEYS,
    *(key.margin_key for key in _KEYS.values()),
    _DISPATCH,
    "dispatch_duration_relative_margin",
]
_WRITTEN = {"head": "model-head", "first": "decoder-first", "mid": "decoder-mid", "tail": "model-tail"}
_SECTIONS = {**{title: section for section, title in _WRITTEN.items()}, "decoder": "mid", "model_tail": "tail"}
_FLAT = "layer"


def read_targets(path: Path) -> dict[str, dict[str, dict[str, Any]]]:
    data = read_json_object(path)
    is_flat = any(isinstance(entry, dict) and not entry.keys().isdisjoint(_ENTRY_KEYS) for entry in data.values())
    sections = {_FLAT: data} if is_flat else data
    for title, ops in sections.items():
        if not is_flat and title not in _SECTIONS:
            raise InputError(f"{path}: {not_one_of('section', title, list(_SECTIONS))}.")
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
    if not any(key in _KEYS for ops in sections.values() for entry in ops.values() for key in entry):
        raise InputError(f"{path} has no kernel_duration or other target, so the gate would check nothing.")
    return sections


def flat_size(targets: dict[str, dict[str, dict[str, Any]]]) -> int:
    """The ops of the one layer that a file in the flat dialect describes, else 0."""
    return len(targets.get(_FLAT, ()))


def check(figures: Figures, targets: dict[str, dict[str, dict[str, Any]]], tolerance_ns: float = 0) -> list[Row]:
    rows: list[Row] = []
    for title, ops in targets.items():
        section = _SECTIONS.get(title) or ("mid" if "mid" in figures else "first")
        measured = dict(figures.get(section, {}))
        renamed = {_stem_of(op): op for op in measured}
        for op, entry in ops.items():
            own = measured.pop(op if op in measured else renamed.get(_stem_of(op), op), None)
            if own is None:
                rows.append(
                    {"section": title, "op": op, "verdict": "missing", "detail": "The dump has no such op here."}
                )
                continue
            if not any(key in _KEYS and not _excuse(title, key) for key in entry):
                rows.append({"section": title, "op": op, "verdict": "missing", "detail": "It has no target to check."})
            for key in entry:
                if key in _KEYS or key == _DISPATCH:
                    rows.append(
                        {"section": title, "op": op, "metric": key} | _judge(title, key, entry, own, tolerance_ns)
                    )
        rows += [
            {"section": title, "op": op, "verdict": "unexpected", "detail": "It has no target."} for op in measured
        ]
    return rows


def targets_from(figures: Figures, with_gaps: bool, is_synthetic: bool) -> dict[str, Any]:
    """In the dialect of tt_transformers, with its usual margins, and with the head, which tt-metal passes over."""
    written: dict[str, Any] = {}
    for section, title in _WRITTEN.items():
        for op, own in figures.get(section, {}).items():
            entry = written.setdefault(title, {})[op] = {"op_name": f"{op} (synthetic)" if is_synthetic else op}
            for name, key in _KEYS.items():
                is_gated = (with_gaps or key.metric != "op_to_op") and (
                    section != "tail" or key.metric != "first_to_last"
                )
                if is_gated and not math.isnan(own[key.metric]):
                    entry |= {name: own[key.metric], key.margin_key: key.default_margin}  # type: ignore[dict-item]
    return written


def _judge(title: str, name: str, entry: dict[str, Any], own: dict[str, float], tolerance_ns: float) -> Row:
    target = entry[name]
    if excuse := _excuse(title, name):
        return {"verdict": "not checked", "target_ns": target, "detail": excuse}
    key = _KEYS[name]
    value, margin = own[key.metric], entry.get(key.margin_key)
    margin = key.default_margin if margin is None else margin
    row = {"value_ns": value, "target_ns": target, "margin": margin}
    if target is None or math.isnan(value + target + margin):
        return row | {
            "verdict": "missing",
            "detail": "The dump has no valid timing." if math.isnan(value) else "The target is blank.",
        }
    row["change"] = (value - target) / abs(target) if target else None
    # The slack keeps a value that is exactly on the margin inside it.
    if abs(value - target) <= max(abs(target) * margin * (1 + 1e-9), tolerance_ns):
        return row | {"verdict": "pass"}
    needs = f"It needs a margin of {abs(row['change']):.3f}." if target else "A target of 0 needs tolerance_ns."
    return row | {"verdict": "slower" if value > target else "faster", "detail": needs}


def _excuse(title: str, name: str) -> str | None:
    if name == _DISPATCH:
        return "tt-metal measures it in a separate run."
    if title == _FLAT and name == "op_to_op":
        return "The flat dialect is for untraced runs, and holds a placeholder here."
    if _SECTIONS.get(title) == "tail" and name == "first_to_last_start":
        return "tt-metal does not gate it in the tail."
    return None


def _stem_of(instance: str) -> str:
    name, _, number = instance.rpartition("_")
    return f"{stem(name)}_{number}"
