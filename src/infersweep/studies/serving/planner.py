"""An entry's folder: the fit, and the two files that NVIDIA Dynamo's planner reads."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from infersweep.outputs.files import write_atomically
from infersweep.outputs.tables import Row
from infersweep.studies.serving.sweep import Sweep

# Dynamo's key for each of our columns. Its times are in ms too.
_PREFILL = {"prefill_isl": "tokens", "prefill_ttft": "ttft_ms", "prefill_thpt_per_gpu": "thpt_per_gpu"}
_DECODE = {
    "x_kv_usage": "kv_usage",
    "y_context_length": "context_length",
    "z_itl": "itl_ms",
    "z_thpt_per_gpu": "thpt_per_gpu",
}


def write_planner_files(sweep: Sweep, folder: Path) -> None:
    if sweep.fit:
        write_atomically(
            folder / "fit.json", json.dumps({"kind": sweep.prefill[0]["kind"], **sweep.fit.as_json()}, indent=1)
        )
        _save(folder / "selected_prefill_interpolation", _arrays(sweep.prefill, _PREFILL))
    if sweep.has_decode_surface:
        capacity = np.array([sweep.decode[0]["max_kv_tokens"]], dtype=np.int64)
        _save(folder / "selected_decode_interpolation", _arrays(sweep.decode, _DECODE) | {"max_kv_tokens": capacity})


def _arrays(rows: list[Row], columns: dict[str, str]) -> dict[str, Any]:
    return {
        key: np.array([row[column] for row in rows], dtype=np.int64 if key == "prefill_isl" else np.float64)
        for key, column in columns.items()
    }


def _save(folder: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(folder / "raw_data.npz", content.getvalue())
