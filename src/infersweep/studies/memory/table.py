"""tables/memory.csv, each entry's settings, and the terminal's report."""

import json
from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug, write_atomically
from infersweep.outputs.tables import write_table
from infersweep.outputs.terminal import text_table
from infersweep.records.results import Results, by_entry
from infersweep.studies.handover import MemoryRow

_SHOWN_FINDINGS = 6
_IN_GIB = {
    "device_bytes": "card",
    "weight_bytes_per_card": "weights",
    "activation_bytes_per_card": "activations",
    "runtime_bytes_per_card": "runtime",
    "kv_budget_bytes": "KV budget",
}
_COUNTS = {
    "kv_blocks": "blocks",
    "kv_tokens": "tokens",
    "max_context": "longest",
    "max_batch_lb": "batch from",
    "max_batch_ub": "to",
}


def write(results: Results[MemoryRow], columns: Sequence[str], folder: Path) -> None:
    for name, rows in by_entry(results.rows).items():
        if settings := {row.case: row.working_settings for row in rows if row.working_settings}:
            write_atomically(folder / "memory" / slug(name) / "settings.json", json.dumps(settings, indent=2) + "\n")
    write_table(folder / "tables/memory.csv", columns, results.cells)


def findings(results: Results[MemoryRow]) -> list[str]:
    good, lines = results.good_rows, []
    for row in good[:_SHOWN_FINDINGS]:
        batch = f"batch {row.max_batch_lb:,} to {row.max_batch_ub:,}. " if row.fits else ""
        lines.append(f"{row.name}: {row.title}: {batch}{row.note}".strip())
    if len(good) > _SHOWN_FINDINGS:
        lines.append(f"In all, {sum(row.fits for row in good):,} of {len(good):,} deployments fit.")
    return lines


def describe(results: Results[MemoryRow]) -> str:
    table, good = results.rows, results.good_rows
    lines = [
        f"{row.short_model}: {row.params:,} parameters, {row.weight_bytes / 2**30:,.2f} GiB of weights, "
        f"{row.kv_bytes_per_token:,} bytes of {row.kv_dtype} KV for each token."
        for row in {(row.model, row.kv_dtype): row for row in good}.values()
    ]
    if good:
        lengths = f"{good[0].input_length} tokens in and {good[0].output_length} out"
        kinds = " and ".join(dict.fromkeys(row.kind for row in good))
        lines.append(f"\nFor each card, in GiB ({kinds}), with {lengths}")
        columns = {"title": ("deployment", ""), "verdict": ("fits", "")}
        columns |= {key: (title, ".2f") for key, title in _IN_GIB.items()} | {
            key: (title, ",") for key, title in _COUNTS.items()
        }
        shown = [
            dict(row)
            | {key: size / 2**30 for key, size in row if key in _IN_GIB and size is not None}
            | {"title": row.title, "verdict": "yes" if row.fits else "NO"}
            for row in good
        ]
        lines += [text_table(shown, columns), ""]
    lines += [f"{row.title}: {row.note or row.reason}" for row in table if row.note or row.reason]
    if settings := next((row.working_settings for row in good if row.working_settings), None):
        lines += ["Settings that would work for the first:", f"  {settings['vllm']}"]
        if "mindie" in settings:
            lines.append(f"  MindIE: {json.dumps(settings['mindie'])}")
    return "\n".join(lines) + "\n"
