"""Reads optimum-benchmark 0.2 to 0.6: a benchmark.json, or a perf-df CSV whose rows are such files flattened."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from infersweep.inputs.tables import Labels, Sheet, read_csv
from infersweep.measuring.stats import student_t
from infersweep.studies.leaderboard import causes, labels
from infersweep.studies.leaderboard.frame import as_runs
from infersweep.studies.leaderboard.readers import optimum_config

MODEL, _NAME, _TRACEBACK = "config.backend.model", "config.name", "report.traceback"
_MEMORY = {"max_allocated": labels.ALLOCATOR, "max_process_vram": "process VRAM", "max_ram": labels.RSS}
_FIGURES = (
    *(f"{phase}.latency.{name}" for phase in ("prefill", "decode") for name in ("p50", "mean", "stdev", "count")),
    *(f"decode.memory.{name}" for name in _MEMORY),
    *("per_token.latency.p50", "decode.throughput.value", "decode.efficiency.value"),
)
_NEEDED = ("prefill.latency.p50", "decode.latency.p50", "decode.throughput.value")
_MEDIAN_TO_MEAN_ERROR = 1.2533  # For normal samples.


def read_perf_df(path: Path, header: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """The runs, and notes on the file."""
    sheet = read_csv(
        path,
        "a perf-df CSV of optimum-benchmark",
        text=(MODEL, _NAME, _TRACEBACK, *_config_keys(header)),
        numbers=[f"report.{name}" for name in _FIGURES],
        required=[MODEL],
        clean={_TRACEBACK: causes.last_error},
    )
    return _runs(sheet)


def read_benchmarks(benchmarks: Sequence[Mapping[str, Any]]) -> tuple[pd.DataFrame, list[str]]:
    rows = [dict(_flatten(each)) for each in benchmarks]
    for row in rows:
        row[_TRACEBACK] = causes.last_error(str(row.get(_TRACEBACK, "")))
    keys = (MODEL, _NAME, _TRACEBACK, *_config_keys([key for row in rows for key in row]))
    text = {key: Labels(np.arange(len(rows)), [str(row.get(key, "")).strip() for row in rows]) for key in keys}
    cells = {f"report.{name}": [row.get(f"report.{name}", np.nan) for row in rows] for name in _FIGURES}
    unreadable = {key: np.array([type(cell) not in (int, float) for cell in own]) for key, own in cells.items()}
    numbers = {key: np.where(unreadable[key], np.nan, np.fromiter(own, object)) for key, own in cells.items()}
    return _runs(Sheet(len(rows), frozenset(), text, {k: v.astype(float) for k, v in numbers.items()}, unreadable))


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key.strip()}.")
        elif value is not None:
            yield f"{prefix}{key.strip()}", value


def _config_keys(names: Sequence[str]) -> list[str]:
    keys = dict.fromkeys(name.strip().lower().replace(" ", "_") for name in names)
    return [key for key in keys if key.startswith("config.") and optimum_config.is_wanted(key.removeprefix("config."))]


def _runs(sheet: Sheet) -> tuple[pd.DataFrame, list[str]]:
    if not sheet.rows:
        return as_runs([]), []
    frame = _described(sheet)
    frame["model"] = sheet.text[MODEL].tolist()
    frame["experiment"] = sheet.text[_NAME].map(lambda name: name.replace("flash_attention_2", "fa2"))
    by_name = sheet.text[MODEL].map(labels.from_model_name)
    frame["quantization"] = frame["quantization"].mask(frame["quantization"] == labels.UNQUANTIZED, by_name)
    frame["tool"], frame["kind"] = "optimum-benchmark", "imported"
    figures = {name: sheet.numbers[f"report.{name}"] for name in _FIGURES}
    with np.errstate(divide="ignore", invalid="ignore"):
        frame = frame.assign(**_speeds(figures), **_memory(figures, frame["device"].to_numpy()))
    frame["cause"], frame["reason"] = _failures(sheet, frame["model"].to_numpy() == "")
    has_decode = np.isfinite(figures["decode.latency.p50"])
    is_blank = (frame["model"] == "") & (frame["experiment"] == "") & ~has_decode
    is_other = ~frame.pop("generates") & ~has_decode
    others = f"{is_other.sum():,} runs of other tasks than text generation are left out."
    return as_runs(frame[~is_blank & ~is_other]), [others] if is_other.any() else []


def _described(sheet: Sheet) -> pd.DataFrame:
    """Describes each distinct config once, since many models share it."""
    columns = {key: column for key, column in sheet.text.items() if key not in (MODEL, _NAME, _TRACEBACK)}
    kinds = np.zeros(sheet.rows, np.int64)
    for column in columns.values():
        kinds = pd.factorize(kinds * len(column.values) + column.codes)[0]
    configs = (
        {key.removeprefix("config."): each.values[each.codes[row]] for key, each in columns.items()}
        for row in np.unique(kinds, return_index=True)[1]
    )
    descriptions = [optimum_config.describe(config, sheet.decimal_mark) for config in configs]
    return pd.DataFrame(descriptions).take(kinds).reset_index(drop=True)


def _speeds(figures: Mapping[str, Any]) -> dict[str, Any]:
    """The intervals come from each run's count and deviation, which divides by n."""

    def reach_s(phase: str) -> Any:
        count = figures[f"{phase}.latency.count"]
        return student_t(count - 1) * figures[f"{phase}.latency.stdev"] / np.sqrt(count - 1)

    prefill_s, decode_s, rate = (figures[name] for name in _NEEDED)
    # Log-normal, which keeps the bounds above zero.
    prefill_factor = np.exp(_MEDIAN_TO_MEAN_ERROR * reach_s("prefill") / figures["prefill.latency.mean"])
    decode_factor = np.exp(reach_s("decode") / figures["decode.latency.mean"])
    return {
        "prefill_s": prefill_s,
        "prefill_low_s": prefill_s / prefill_factor,
        "prefill_high_s": prefill_s * prefill_factor,
        "per_token_s": figures["per_token.latency.p50"],
        "decode_tokens_per_s": rate,
        "decode_low_tokens_per_s": rate / decode_factor,
        "decode_high_tokens_per_s": rate * decode_factor,
        "end_to_end_s": prefill_s + decode_s,
        "tokens_per_kwh": _positive(figures["decode.efficiency.value"]),
    }


def _memory(figures: Mapping[str, Any], devices: Any) -> dict[str, Any]:
    """A GPU's own memory, never the host's in its place."""
    values = [_positive(figures[f"decode.memory.{name}"]) for name in _MEMORY]
    applies = [devices != "cpu", devices != "cpu", np.isin(devices, ["cpu", "mps", ""])]
    chosen = [np.isfinite(value) & suits for value, suits in zip(values, applies, strict=True)]
    return {"memory_mb": np.select(chosen, values, np.nan), "memory_kind": np.select(chosen, [*_MEMORY.values()], "")}


def _failures(sheet: Sheet, lacks_model: Any) -> tuple[Any, Any]:
    """Each row's cause and reason. A later finding replaces an earlier one."""
    cause, reason = np.full(sheet.rows, "", object), np.full(sheet.rows, "", object)
    for key in (f"report.{name}" for name in _NEEDED):
        cause[rows := np.isnan(sheet.numbers[key])] = causes.NO_RESULT
        reason[rows] = f"There is no {key}, and no traceback."
    for key, values in sheet.numbers.items():
        is_absurd = ((values <= 0) | np.isinf(values)) & (key.removeprefix("report.") in _NEEDED)
        cause[rows := sheet.unreadable[key] | is_absurd] = causes.UNREADABLE
        reason[rows] = f"{key} is not a positive number."
    cause[lacks_model], reason[lacks_model] = causes.NO_RESULT, f"There is no {MODEL}."
    errors = sheet.text[_TRACEBACK]
    raised = errors.map(bool)
    cause[raised], reason[raised] = errors.map(causes.cause_of)[raised], errors.take(raised).tolist()
    return cause, reason


def _positive(values: Any) -> Any:
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)
