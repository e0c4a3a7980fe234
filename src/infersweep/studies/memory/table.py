"""tables/memory.csv, each entry's settings, and the terminal's report."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from infersweep.footprint.sizing import Verdict
from infersweep.outputs.files import slug, write_atomically
from infersweep.outputs.tables import write_table
from infersweep.outputs.terminal import text_table
from infersweep.outputs.wording import counted, listed
from infersweep.records.results import Results, by_entry
from infersweep.studies.handover import MemoryRow

_SHOWN_FINDINGS = 6
_COUNTED_APART: tuple[Verdict, ...] = ("may fit", "may not run", "cannot run")
_IN_GIB = {
    "device_bytes": "card",
    "weight_bytes_per_card": "weights",
    "activation_bytes_per_card": "activations",
    "runtime_bytes_per_card": "runtime",
    "kv_budget_bytes": "KV budget",
}
_COUNTS = {"kv_tokens": "tokens", "max_context": "longest", "max_batch_lb": "users"}


def write(results: Results[MemoryRow], columns: Sequence[str], folder: Path) -> None:
    for name, rows in by_entry(results.rows).items():
        if settings := {row.case: row.working_settings for row in rows if row.working_settings}:
            write_atomically(folder / "memory" / slug(name) / "settings.json", json.dumps(settings, indent=2) + "\n")
    write_table(folder / "tables/memory.csv", columns, results.cells)


def findings(results: Results[MemoryRow]) -> list[str]:
    """A few deployments are all listed, the best first. Of many, there are the best for each model and context."""
    lines = []
    for name, rows in by_entry(results.good_rows).items():
        ranked = sorted(rows, key=lambda row: (row.verdict != "fits", not row.fits, row.cards, -row.total_batch_lb))
        if len(rows) <= _SHOWN_FINDINGS:
            lines += [f"{name}: {_sentence(row)}" for row in ranked]
            continue
        questions = dict.fromkeys((row.model, row.context) for row in rows)
        for question in list(questions)[:_SHOWN_FINDINGS]:
            lines += (
                f"{name}: {line}" for line in _best([row for row in ranked if (row.model, row.context) == question])
            )
        verdicts = Counter(row.verdict for row in rows)
        others = [f"{verdicts[verdict]:,} {verdict}" for verdict in _COUNTED_APART if verdicts[verdict]]
        rest = f" Of the others, {listed(others)}." if others else ""
        lines.append(f"{name}: in all, {verdicts['fits']:,} of {len(rows):,} deployments fit.{rest}")
    return lines


def _best(ranked: Sequence[MemoryRow]) -> Iterator[str]:
    if not (fitting := [row for row in ranked if row.verdict == "fits"]):
        yield f"none is sure to fit, such as {_sentence(ranked[0])}"
        return
    yield f"the fewest cards are with {_sentence(fitting[0])}"
    if (densest := max(fitting, key=lambda row: row.total_batch_lb / row.cards)) is not fitting[0]:
        yield f"the most users for each card are with {_sentence(densest)}"


def _sentence(row: MemoryRow) -> str:
    if row.verdict == "cannot run":
        return f"{row.title}: It cannot run. {row.note}"
    if not row.fits:
        return f"{row.title}: {row.note}"
    users = counted(row.max_batch_lb, "user") + _range(row.max_batch_lb_low, row.max_batch_lb_high)
    answer = f"room for {users} at {row.input_length + row.output_length:,} tokens each"
    if row.dp > 1:
        total = f"{row.total_batch_lb:,}{_range(row.total_batch_lb_low, row.total_batch_lb_high)}"
        answer += f" in one replica, and for {total} in all {row.dp} ({row.cards} cards)"
    if row.verdict == "may not run":
        answer = f"It may not run. If it does, there is {answer}"
    is_estimate = row.kv_budget_low_bytes is not None or row.kind == "estimated"
    basis = (
        f"estimated with {row.mem_coefficient:.0%} of each card" if is_estimate else "computed from the given budget"
    )
    return f"{row.title_without_context}: {answer}, {basis}. {row.note}".strip()


def _range(low: int | None, high: int | None) -> str:
    return "" if low == high else f" ({low:,} to {high:,})"


def describe(results: Results[MemoryRow]) -> str:
    good = results.good_rows
    lines = [_about_the_model(row) for row in {(row.model, row.kv_dtype): row for row in good}.values()]
    if good:
        lines += ["", "For each card, in GiB, and for each replica:", _table_of(good), ""]
    lines += [_sentence(row) if row.status == "ok" else f"{row.title}: {row.reason}" for row in results.rows]
    if any(row.fits and not row.context for row in good):
        lines.append("For the users at another length, give --context, such as --context 8k.")
    if row := next((row for row in good if row.working_settings), None):
        settings = row.working_settings or {}
        subject = f" for {row.title}" if len(results.rows) > 1 else ""
        change = f", changed to {settings['differs']}" if "differs" in settings else ""
        lines += ["", f"Settings that would work{subject}{change}:", *_settings_lines(settings)]
    return "\n".join(lines) + "\n"


def _about_the_model(row: MemoryRow) -> str:
    weights = f"{row.short_model}: {row.params:,} parameters, {row.weight_bytes / 2**30:,.2f} GiB of weights"
    if row.kv_bytes_per_token is None:
        return f"{weights}."
    return f"{weights}, {row.kv_bytes_per_token:,} bytes of {row.kv_dtype} KV for each token."


def _table_of(rows: Sequence[MemoryRow]) -> str:
    columns = {"title": ("deployment", ""), "verdict": ("verdict", "")}
    columns |= {key: (title, ".2f") for key, title in _IN_GIB.items()} | {"interval": ("interval", "")}
    columns |= {key: (title, ",") for key, title in _COUNTS.items()} | {"max_context": ("longest", "s")}
    shown = []
    for row in rows:
        cells: dict[str, object] = {"title": row.title, "verdict": row.verdict}
        cells |= {key: size / 2**30 for key, size in row if key in _IN_GIB and size is not None}
        cells |= {key: getattr(row, key) for key in _COUNTS if row.verdict not in ("unknown", "cannot run")}
        if "max_context" in cells:
            cells["max_context"] = f"{row.max_context:,}{_range(row.max_context_low, row.max_context_high)}"
        if row.kv_budget_low_bytes is not None and row.kv_budget_high_bytes:
            cells["interval"] = f"{row.kv_budget_low_bytes / 2**30:.1f} to {row.kv_budget_high_bytes / 2**30:.1f}"
        shown.append(cells)
    return text_table(shown, columns)


def _settings_lines(settings: dict[str, Any]) -> Iterator[str]:
    yield f"  {settings['vllm']}"
    if "vllm_other_nodes" in settings:
        yield "On each other node, with NODE_RANK from 1 up and HEAD_NODE the first node's address:"
        yield f"  {settings['vllm_other_nodes']}"
    if "mindie" in settings:
        yield f"  MindIE: {json.dumps(settings['mindie'])}"
    if "caveat" in settings:
        yield f"  But: {settings['caveat']}"
