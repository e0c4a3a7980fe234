"""tables/memory.csv, each entry's settings, and the terminal's report."""

import json
from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.files import slug, write_atomically
from infersweep.outputs.tables import Row, write_table
from infersweep.outputs.terminal import text_table
from infersweep.records.cells import common_cells
from infersweep.records.record import Result

# fmt: off
COLUMNS = (
    "name", "model", "device", "tp", "dp", "ep", "kv_dtype", "status", "kind", "fits", "max_batch_lb", "max_batch_ub",
    "max_context", "kv_tokens", "kv_blocks", "kv_budget_bytes", "shortfall_bytes", "min_tp",
    "params", "weight_bytes", "kv_bytes_per_token", "kv_bytes_per_token_per_card", "state_bytes_per_sequence_per_card",
    "weight_bytes_per_card", "activation_bytes_per_card", "runtime_bytes_per_card", "used_by_others_bytes",
    "device_bytes", "reason", "note", "engine", "model_type", "dtype", "quantization", "mem_coefficient", "block_size",
    "input_length", "output_length", "device_source", "case", "machine", "record",
)
# fmt: on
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


def rows(results: Sequence[Result]) -> list[Row]:
    table = [result.case.spec | common_cells(result) for result in results]
    for row, result in zip(table, results, strict=True):
        kv = f"{row['kv_dtype']} KV" if result.case.spec["kv_dtype"] != "auto" else ""
        row["title"] = ", ".join(filter(None, [row["short_model"], row["device"], f"tp {row['tp']}", kv]))
    return table


def write(results: Sequence[Result], output_dir: Path) -> None:
    table = rows(results)
    for name in dict.fromkeys(row["name"] for row in table):
        if settings := {
            row["case"]: row["working_settings"] for row in table if row["name"] == name and row.get("working_settings")
        }:
            write_atomically(
                output_dir / "memory" / slug(name) / "settings.json", json.dumps(settings, indent=2) + "\n"
            )
    write_table(output_dir / "tables/memory.csv", COLUMNS, table)


def findings(results: Sequence[Result]) -> list[str]:
    good = [row for row in rows(results) if row["status"] == "ok"]
    lines = [
        f"{row['name']}: {row['title']}: "
        + (f"batch {row['max_batch_lb']:,} to {row['max_batch_ub']:,}. " * row["fits"] + row["note"]).strip()
        for row in good[:_SHOWN_FINDINGS]
    ]
    if len(good) > _SHOWN_FINDINGS:
        lines.append(f"In all, {sum(row['fits'] for row in good):,} of {len(good):,} deployments fit.")
    return lines


def describe(results: Sequence[Result]) -> str:
    table = rows(results)
    good = [row for row in table if row["status"] == "ok"]
    lines = [
        f"{row['short_model']}: {row['params']:,} parameters, {row['weight_bytes'] / 2**30:,.2f} GiB of weights, "
        f"{row['kv_bytes_per_token']:,} bytes of {row['kv_dtype']} KV for each token."
        for row in {(row["model"], row["kv_dtype"]): row for row in good}.values()
    ]
    if good:
        lengths = f"{good[0]['input_length']} tokens in and {good[0]['output_length']} out"
        kinds = " and ".join(dict.fromkeys(row["kind"] for row in good))
        lines.append(f"\nFor each card, in GiB ({kinds}), with {lengths}")
        columns = {"title": ("deployment", ""), "verdict": ("fits", "")}
        columns |= {key: (title, ".2f") for key, title in _IN_GIB.items()} | {
            key: (title, ",") for key, title in _COUNTS.items()
        }
        shown = [
            row | {key: row[key] and row[key] / 2**30 for key in _IN_GIB} | {"verdict": "yes" if row["fits"] else "NO"}
            for row in good
        ]
        lines += [text_table(shown, columns), ""]
    lines += [f"{row['title']}: {row['note'] or row['reason']}" for row in table if row["note"] or row["reason"]]
    if settings := next((row["working_settings"] for row in good if row["working_settings"]), None):
        lines += ["Settings that would work for the first:", f"  {settings['vllm']}"]
        if "mindie" in settings:
            lines.append(f"  MindIE: {json.dumps(settings['mindie'])}")
    return "\n".join(lines) + "\n"
