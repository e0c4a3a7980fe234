"""The table of runs that every reader gives, and the headings that it is published under."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

# The LLM-Perf leaderboard's own columns, in its order.
HEADINGS = {
    "experiment": "Experiment 🧪",
    "model": "Model 🤗",
    "prefill_s": "Prefill (s)",
    "per_token_s": "Per Token (s)",
    "decode_tokens_per_s": "Decode (tokens/s)",
    "tokens_per_kwh": "Energy (tokens/kWh)",
    "memory_mb": "Memory (MB)",
    "backend": "Backend 🏭",
    "precision": "Precision 📥",
    "quantization": "Quantization 🗜️",
    "attention": "Attention 👁️",
    "kernel": "Kernel ⚛️",
    "architecture": "Architecture 🏛️",
    "end_to_end_s": "End-to-End (s)",
    "score": "Open LLM Score (%)",
    "params_b": "Params (B)",
}
# fmt: off
TEXT = (
    "experiment", "model", "backend", "precision", "quantization", "attention", "kernel", "architecture",
    "machine", "device", "workload", "tool", "kind", "memory_kind", "settings", "quantization_settings", "hardware",
    "versions", "measured_at", "note", "cause", "reason",
    "kl_basis",  # The reference and the text, without which two KLs cannot be compared.
    "guessed_machine",  # From the hardware, for a run whose file does not name its machine.
    "test",  # Of a served run whose file does not state the lengths that were asked for: the rest of its workload.
    "flag",  # What is wrong with the file's own figures.
)
NUMBERS = (
    "prefill_s", "per_token_s", "decode_tokens_per_s", "tokens_per_kwh", "memory_mb", "end_to_end_s", "score",
    "params_b", "prefill_low_s", "prefill_high_s", "decode_low_tokens_per_s", "decode_high_tokens_per_s",
    "kl", "top1_agreement", "weight_bytes", "ttft_s", "total_output_tokens_per_s",
    "itl_s", "mean_input_tokens", "mean_output_tokens",
)
# fmt: on
FILE = "rows.parquet"
GROUP = ["machine", "device", "workload"]
"""Runs are ranked and compared only where these are equal."""

NOT_RANKED = "Its load was lighter than its test asks, so it is not ranked."
"""As the end of a `flag`."""

UNNAMED_MODEL = "not stated"

SCHEMA = pa.schema([(name, pa.string()) for name in TEXT] + [(name, pa.float64()) for name in NUMBERS])


def group_name(machine: str, device: str, workload: str) -> str:
    """For its plots."""
    return f"{machine} {workload} {device}"


def as_runs(columns: Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame) -> pd.DataFrame:
    """What a reader leaves out is blank. A failed run has a `cause`."""
    frame = pd.DataFrame(columns)
    assert set(frame) <= {*TEXT, *NUMBERS}, set(frame) - {*TEXT, *NUMBERS}
    text = {name: frame[name].fillna("").astype(str) if name in frame else "" for name in TEXT}
    numbers = {name: frame[name].astype(float) if name in frame else np.nan for name in NUMBERS}
    return pd.DataFrame(text | numbers, index=frame.index)


def save(runs: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.Table.from_pandas(runs, SCHEMA, preserve_index=False), path)


def load(paths: Mapping[str, Path]) -> pd.DataFrame:
    """For each source, its stored runs. Those of an earlier release lack some columns."""
    tables = [pyarrow.parquet.ParquetFile(path).read() for path in paths.values()]
    frame = pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="default").to_pandas()
    frame = frame.fillna({"test": "", "flag": ""})
    return frame.assign(source=np.repeat(np.array(list(paths), object), [len(table) for table in tables]))
