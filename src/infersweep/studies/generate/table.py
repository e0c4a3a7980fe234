"""tables/generate.csv."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.outputs.tables import Row, write_table
from infersweep.records.cells import PROVENANCE_COLUMNS, common_cells, interval_cells
from infersweep.records.record import Result

# fmt: off
COLUMNS = (
    "name", "model", "recipe", "attention", "dtype", "device", "status", "kind",
    "prefill_s", "prefill_low_s", "prefill_high_s", "per_token_s", "per_token_low_s", "per_token_high_s",
    "decode_tokens_per_s", "decode_low_tokens_per_s", "decode_high_tokens_per_s", "end_to_end_s",
    "weight_bytes", "peak_memory_mb", "tokens_per_kwh", "kl", "kl_low", "kl_high",
    "top1_agreement", "top1_low", "top1_high", "converted_layers", "linear_layers", "converted_share", "reason", "note",
    "batch_size", "prompt_tokens", "new_tokens", "reference_dtype", "dtype_source", "text", "quality_tokens",
    "kernel", "memory_kind", "energy_source", "architecture", "params", "revision", "samples", "stopped_by", "threads",
    "other_load_percent", "device_name", "case", *PROVENANCE_COLUMNS,
)
# fmt: on
INTERVALS = {
    "prefill_s": ("prefill_low_s", "prefill_high_s"),
    "per_token_s": ("per_token_low_s", "per_token_high_s"),
    "decode_tokens_per_s": ("decode_low_tokens_per_s", "decode_high_tokens_per_s"),
    "kl": ("kl_low", "kl_high"),
    "top1_agreement": ("top1_low", "top1_high"),
}


def rows(results: Sequence[Result]) -> list[Row]:
    table = [result.case.spec | common_cells(result) for result in results]
    for row, result in zip(table, results, strict=True):
        for metric, bounds in INTERVALS.items():
            row |= interval_cells(result, metric, *bounds)
    return table


def write(results: Sequence[Result], output_dir: Path) -> None:
    write_table(output_dir / "tables/generate.csv", COLUMNS, rows(results))


def findings(results: Sequence[Result]) -> list[str]:
    return [_in_words(row) for row in rows(results) if row["status"] == "ok"]


def _in_words(row: Row) -> str:
    low, high = (row[bound] for bound in INTERVALS["decode_tokens_per_s"])
    words = (
        f"{row['name']}: {row['case']} in {row['dtype']} decodes {row['decode_tokens_per_s']:,.1f} tokens/s "
        f"({low:,.1f} to {high:,.1f}), with {row['weight_bytes'] / 1e6:,.1f} MB of weights."
    )
    if row["recipe"] != "baseline":
        words += f" {row['converted_layers']} of {row['linear_layers']} layers were converted."
    if row["kl_high"] is not None:
        words += f" It picks the reference's token {row['top1_agreement']:.1%} of the time (KL {row['kl']:.2g})."
    return f"{words} {row['note']}".strip()
