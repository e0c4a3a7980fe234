"""Two runs' results.csv, case by case: tables/compare.csv and compare.md."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from infersweep.compare.changes import DIRECTIONS, HIGHER, Cells, Pair, judge
from infersweep.compare.config import Compare
from infersweep.errors import InputError
from infersweep.outputs.files import write_atomically
from infersweep.outputs.tables import Row, read_table, write_table

# fmt: off
COLUMNS = (
    "verdict", "study", "name", "case", "metric", "old", "new", "unit", "change", "noise", "better", "old_low",
    "old_high", "new_low", "new_high", "reason",
)
VERDICTS = (
    "regression", "newly failing", "improvement", "newly working", "unclear", "newly skipped", "not comparable",
    "added", "removed", "unchanged",
)
_NEEDED = {"study", "name", "case", "metric", "value", "unit", "low", "high", "kind", "status", "reason", "hardware"}
# fmt: on
_NEW_STATUS = {"ok": "newly working", "failed": "newly failing", "skipped": "newly skipped"}
FILES = ("tables/compare.csv", "compare.md")
_FAILING = VERDICTS[:2]
_SHOWN_IN_MARKDOWN = 100
_SHOWN_PROBLEMS = 10

_Cases = dict[tuple[str, str, str], dict[str, Cells]]


@dataclass(frozen=True)
class Comparison:
    settings: Compare
    rows: list[Row]
    warnings: list[str]
    has_overlap: bool

    def findings(self) -> list[str]:
        counts = Counter(row["verdict"] for row in self.rows)
        tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])
        gist = "it got worse" if counts.keys() & _FAILING else "nothing clearly got worse"
        lines = [
            f"Against {self.settings.baseline}, {gist if self.has_overlap else 'nothing could be compared'}: {tally}."
        ]
        unclear = (row for row in self.rows if row["verdict"] == "unclear")
        if worse := [row for row in unclear if (row["change"] > 0) == (row["better"] == "lower")]:
            most = max(worse, key=lambda row: abs(row["change"]))
            lines.append(
                f"Worse, but within the noise: {len(worse):,}. Most: {most['name']}: {most['case']}: {_in_words(most)}."
            )
        return lines + [f"Warning: {each}" for each in self.warnings]

    def problems(self) -> list[str]:
        failing = [row for row in self.rows if row["verdict"] in _FAILING]
        lines = [
            f"{row['verdict']}: {row['name']}: {row['case']}: {_in_words(row)}" for row in failing[:_SHOWN_PROBLEMS]
        ]
        more = len(failing) - len(lines)
        if not self.has_overlap:
            lines.append("The two runs have no case in common. Cases match by study, entry name and case.")
        return [*lines, f"... and {more:,} more, in tables/compare.csv"] if more else lines

    def write(self, folder: Path) -> None:
        write_table(folder / FILES[0], COLUMNS, self.rows)
        write_atomically(folder / FILES[1], "\n".join(self._markdown()))

    def _markdown(self) -> Iterator[str]:
        yield from ("# Comparison", "", *(f"{_escaped(line)}\n" for line in self.findings()))
        yield f"A change is called if it passes both {self.settings.threshold:.1%} and its own noise.\n"
        for verdict in VERDICTS[:-1]:
            if own := [row for row in self.rows if row["verdict"] == verdict]:
                yield from (
                    f"## {verdict.capitalize()}: {len(own):,}",
                    "",
                    "| Study | Entry | Case | What |",
                    "|---|---|---|---|",
                )
                for row in own[:_SHOWN_IN_MARKDOWN]:
                    yield f"| {' | '.join(map(_escaped, (row['study'], row['name'], row['case'], _in_words(row))))} |"
                yield "\nThe rest are in tables/compare.csv.\n" if len(own) > _SHOWN_IN_MARKDOWN else ""


def compare(settings: Compare, new_results: Path) -> Comparison:
    old, new = _cases(settings.baseline / "results.csv"), _cases(new_results)
    rows: list[Row] = []
    pairs: list[Pair] = []
    for key in {**new, **old}:
        before, after = (next(iter(cases[key].values())) if key in cases else None for cases in (old, new))
        if verdict := _by_status(before, after):
            cells = after or before or {}
            rows.append({name: cells[name] for name in ("study", "name", "case", "reason")} | {"verdict": verdict})
        elif before and after:
            pairs += (Pair(old[key][metric], new[key][metric]) for metric in _judged(old[key], new[key]))
    for pair, change in zip(pairs, judge(pairs, settings.threshold, settings.drift), strict=True):
        rows.append(_figures(pair) | asdict(change))
    rows.sort(key=lambda row: VERDICTS.index(row["verdict"]))
    return Comparison(settings, rows, list(_warnings(pairs, rows)), bool(old.keys() & new.keys()))


def _cases(path: Path) -> _Cases:
    cases: _Cases = {}
    try:
        for row in read_table(path):
            if _NEEDED - row.keys():
                raise ValueError(f"it has no column {min(_NEEDED - row.keys())}")
            figures = [float(row["value"] if row["metric"] else 0), float(row["low"] or 0), float(row["high"] or 0)]
            if row["status"] not in _NEW_STATUS or any(map(math.isnan, figures)):
                raise ValueError(f"the row of {row['case']!r} has an unknown status, or a NaN")
            # An entry has one dump, whose file may be named after its date.
            label = "" if row["study"] == "opdumps" else row["case"]
            cases.setdefault((row["study"], row["name"], label), {})[row["metric"]] = row
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not as infersweep wrote it ({error}). Run its config again to rebuild it."
        ) from None
    return cases


def _by_status(old: Cells | None, new: Cells | None) -> str | None:
    if not old or not new:
        return "removed" if not new else "newly failing" if new["status"] == "failed" else "added"
    if old["status"] != new["status"]:
        return _NEW_STATUS[new["status"]]
    if old["kind"] != new["kind"]:
        return "not comparable"
    return None


def _judged(old: dict[str, Cells], new: dict[str, Cells]) -> list[str]:
    first = next(iter(new.values()))
    metrics = [name for name in DIRECTIONS.get(first["study"], ()) if name in old and name in new]
    if first["study"] == "matmul" and first["case"].split()[-2:-1] == ["baseline"]:
        return [name for name in metrics if name != "speedup"]  # Against its own copy, any change is noise.
    if "runs" in old and "runs" in new and old["runs"]["value"] != new["runs"]["value"]:
        return [name for name in metrics if name != "kernel_ns"]  # A sum over more runs is not slower.
    return metrics


def _figures(pair: Pair) -> Row:
    cells: Row = {name: pair.new[name] for name in ("study", "name", "case", "metric", "unit")}
    for side, row in (("old", pair.old), ("new", pair.new)):
        cells |= {side: float(row["value"])} | {f"{side}_{end}": float(row[end]) for end in ("low", "high") if row[end]}
    return cells | {"better": "higher" if DIRECTIONS[cells["study"]][cells["metric"]] == HIGHER else "lower"}


def _warnings(pairs: Sequence[Pair], rows: Sequence[Row]) -> Iterator[str]:
    added, removed = ({row["name"] for row in rows if row["verdict"] == verdict} for verdict in ("added", "removed"))
    for name in sorted(added & removed):
        yield f"{name} has other cases than before, and those are not compared. A grid that you list stays the same."
    timed = [pair for pair in pairs if pair.is_timing]
    for column, verb in (("hardware", "differs"), ("machine", "label differs"), ("versions", "differ")):
        found = dict.fromkeys((pair.old.get(column), pair.new.get(column)) for pair in timed)
        yield from (f"the {column} {verb}: {old} before, and {new} now." for old, new in found if old != new)
    if reused := sum(pair.old == pair.new for pair in timed):
        yield f"{reused:,} timings are one stored measurement in both runs. Repeat them with -F or a new output_dir."
    if blind := sum(math.isinf(pair.own_deviation()) for pair in timed):
        yield f"{blind:,} timings have no interval, so no change in them can be called. Take more samples."


def _in_words(row: Row) -> str:
    if "metric" not in row:
        return str(row["reason"])
    figures = f"{row['metric']} {row['old']:,.5g} to {row['new']:,.5g} {row['unit']}"
    return f"{figures} ({row['change']:+.1%}, where {row['noise']:.1%} can be told)"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|\b_|_\b)", r"\\\1", " ".join(text.split()))
