"""The performance gate: a dump's figures against a targets file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from infersweep.outputs.tables import Row
from infersweep.studies.opdumps import noise
from infersweep.studies.opdumps.alignment import ABSENT, Side, align, numbered
from infersweep.studies.opdumps.figures import Figure, Figures
from infersweep.studies.opdumps.op_kinds import stem
from infersweep.studies.opdumps.sections import instance_names
from infersweep.studies.opdumps.targets import DISPATCH, FLAT, KEYS, SECTION_OF_TITLE, Entry, Targets

COLUMNS = ("section", "op", "metric", "verdict", "value_ns", "target_ns", "change", "margin", "detail", "fails")
OLD_RULES_WARNING = (
    "The targets have no fail_on, so tt-metal's rules apply. They take kernel times from the first run alone, which "
    "misses a slower replay, and they fail on noise and on a speed-up. Generate the targets again, or add "
    '"fail_on": "slower".'
)
_CHANGES = ("slower", "faster", "missing", "unexpected", "added", "removed")
_KERNEL, _GAP = "kernel_duration", "op_to_op"
_LEAST_RUN_MARGIN = 0.01
_MOST_REMOVED_SHARE = 0.5


@dataclass(frozen=True)
class _Pair:
    op: str
    entry: Entry | None
    figure: Figure | None


def check(figures: Figures, targets: Targets, tolerance_ns: float = 0) -> list[Row]:
    rows: list[Row] = []
    for title, entries in targets.sections.items():
        measured = figures.get(SECTION_OF_TITLE.get(title) or ("mid" if "mid" in figures else "first"), {})
        layers = max((own.layers for own in measured.values()), default=1)
        for pair in (_in_sequence if targets.fail_on else _by_ordinal)(entries, measured):
            own = {"section": title, "op": pair.op}
            own_layers = pair.figure.layers if pair.figure else (pair.entry or {}).get("layers") or layers
            rows += [own | {"layers": own_layers} | row for row in _rows(title, pair, targets, tolerance_ns)]
    if targets.fail_on == "slower":
        return _failing_only_if_slower(rows, tolerance_ns)
    return [row | {"fails": row["verdict"] in _CHANGES} for row in rows]


def unfit(detail: str) -> Row:
    """A check of the dump as a whole that failed."""
    return {"section": "dump", "op": "last run", "verdict": "missing", "detail": detail, "fails": True}


def _by_ordinal(entries: dict[str, Entry], measured: dict[str, Figure]) -> Iterator[_Pair]:
    left, renamed = dict(measured), {_stem_of(op): op for op in measured}
    for op, entry in entries.items():
        yield _Pair(op, entry, left.pop(op if op in left else renamed.get(_stem_of(op), op), None))
    yield from (_Pair(op, None, figure) for op, figure in left.items())


def _in_sequence(entries: dict[str, Entry], measured: dict[str, Figure]) -> Iterator[_Pair]:
    """The file lists its ops in the order in which they ran, unless somebody has sorted or thinned it."""
    wanted, found = list(entries), list(measured)
    names = [[stem(op.rpartition("_")[0]) for op in ops] for ops in (wanted, found)]
    numbers_in_turn = instance_names(names[0]) == list(map(_stem_of, wanted))
    if not numbers_in_turn or (wanted == sorted(wanted) and found != sorted(found)):
        yield from _by_ordinal(entries, measured)
        return
    old_names, new_names = numbered(*names)
    old = Side(names=old_names, kernel_ns=np.array([entries[op].get(_KERNEL) or np.nan for op in wanted]))
    new = Side(names=new_names, kernel_ns=np.array([measured[op].ns["kernel"] for op in found]))
    for before, after in zip(*align(old, new), strict=True):
        entry = None if before == ABSENT else entries[wanted[before]]
        figure = None if after == ABSENT else measured[found[after]]
        yield _Pair(found[after] if before == ABSENT else wanted[before], entry, figure)


def _rows(title: str, pair: _Pair, targets: Targets, tolerance_ns: float) -> Iterator[Row]:
    entry, figure = pair.entry, pair.figure
    if entry is None:
        assert figure
        if targets.fail_on and math.isnan(figure.ns["kernel"]):
            yield {"verdict": "missing", "detail": "It has no target, and no valid timing."}
            return
        added = {"verdict": "added", "metric": _KERNEL, "value_ns": figure.ns["kernel"]}
        yield (added if targets.fail_on else {"verdict": "unexpected"}) | {"detail": "It has no target."}
        return
    if figure is None:
        removed = {"verdict": "removed", "metric": _KERNEL, "target_ns": entry.get(_KERNEL)}
        yield (removed if targets.fail_on else {"verdict": "missing"}) | {"detail": "The dump has no such op here."}
        return
    if not any(key in KEYS and not _excuse(title, key) for key in entry):
        yield {"verdict": "missing", "detail": "It has no target to check."}
    for key in (key for key in entry if key in KEYS or key == DISPATCH):
        excuse = _excuse(title, key)
        if targets.fail_on and not excuse and key != _KERNEL and math.isnan(figure.ns[KEYS[key].metric]):
            excuse = "The dump has no time of the device's own for it."
        skipped = {"verdict": "not checked", "target_ns": entry[key], "detail": excuse}
        yield {"metric": key} | (skipped if excuse else _judge(key, entry, figure, tolerance_ns))


def _judge(name: str, entry: Entry, figure: Figure, tolerance_ns: float) -> Row:
    key, target = KEYS[name], entry[name]
    value, margin = figure.ns[key.metric], entry.get(key.margin_key)
    margin = key.default_margin if margin is None else margin
    row: Row = {"value_ns": value, "target_ns": target, "margin": margin}
    if target is None or math.isnan(value + target + margin):
        detail = "The dump has no valid timing." if math.isnan(value) else "The target is blank."
        return row | {"verdict": "missing", "detail": detail}
    row["change"] = (value - target) / abs(target) if target else None
    # The slack keeps a value that is exactly on the margin inside it.
    if abs(value - target) <= max(abs(target) * margin * (1 + 1e-9), tolerance_ns):
        return row | {"verdict": "pass"}
    row["verdict"] = "slower" if value > target else "faster"
    if not target:
        return row | {"detail": "A target of 0 needs tolerance_ns."}
    return row | {"detail": f"That is {row['change']:+.1%}, and the margin is {margin:.1%}."}


def _failing_only_if_slower(rows: list[Row], tolerance_ns: float) -> list[Row]:
    """Slower ops pass where others make up for them. A last row speaks for the whole run."""

    def total_ns(own: list[Row], column: str) -> float:
        return float(np.nansum([(row.get(column) or 0) * row["layers"] for row in own]))

    def delta_ns(own: list[Row]) -> float:
        return total_ns(own, "value_ns") - total_ns(own, "target_ns")

    judged = (row for row in rows if row["verdict"] not in ("missing", "not checked"))
    timed = [row for row in judged if row["metric"] in (_KERNEL, _GAP)]
    called = [row for row in timed if row["metric"] == _KERNEL and row["verdict"] != "pass"]
    target_ns, net_ns = total_ns(timed, "target_ns"), delta_ns(timed)
    margins_ns = [row.get("margin", 0) * (row.get("target_ns") or 0) * row["layers"] for row in timed]
    # Each margin allows for all the ops, and this is a single test.
    pooled_ns = math.hypot(*margins_ns) * noise.deviations_to_call(1) / noise.deviations_to_call(len(timed))
    noise_ns = max(pooled_ns, _LEAST_RUN_MARGIN * target_ns, tolerance_ns)
    floor_ns = max(noise.NEGLIGIBLE * target_ns, tolerance_ns)
    is_slower = noise.is_slower_in_all(net_ns, noise_ns, [delta_ns([row]) for row in called], floor_ns)
    blamed = {id(row) for row in called if is_slower and row["verdict"] in ("slower", "added")}
    rows = [row | {"fails": row["verdict"] == "missing" or id(row) in blamed} for row in rows]
    if target_ns <= 0:
        return rows
    whole = {"section": "run", "op": "in all", "value_ns": target_ns + net_ns, "target_ns": target_ns}
    whole |= {"change": net_ns / target_ns, "margin": noise_ns / target_ns}
    kernels = [row["verdict"] for row in timed if row["metric"] == _KERNEL and row["verdict"] != "added"]
    if kernels.count("removed") > _MOST_REMOVED_SHARE * len(kernels):
        detail = "Most of the targets' ops are not where the dump has its own. Generate the targets again."
        return [*rows, whole | {"verdict": "missing", "detail": detail, "fails": True}]
    if noise.is_cut_short([verdict == "removed" for verdict in kernels]):
        detail = "The targets' last ops are not in the dump, which may be cut short. If not, generate them again."
        return [*rows, whole | {"verdict": "missing", "detail": detail, "fails": True}]
    verdict = "pass" if abs(net_ns) <= noise_ns else "slower" if net_ns > 0 else "faster"
    detail = f"That is {net_ns / target_ns:+.1%}, and the margin is {noise_ns / target_ns:.1%}."
    return [*rows, whole | {"verdict": verdict, "detail": detail, "fails": is_slower and not blamed}]


def _excuse(title: str, name: str) -> str | None:
    if name == DISPATCH:
        return "tt-metal measures it in a separate run."
    if title == FLAT and name == _GAP:
        return "The flat dialect is for untraced runs, and holds a placeholder here."
    if SECTION_OF_TITLE.get(title) == "tail" and name == "first_to_last_start":
        return "tt-metal does not gate it in the tail."
    return None


def _stem_of(instance: str) -> str:
    name, _, number = instance.rpartition("_")
    return f"{stem(name)}_{number}"
