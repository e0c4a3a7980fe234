"""Runs one recipe in the worker: load, convert, check the quality, measure memory, then time."""

import gc
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.worker import RunCase, Workspace
from infersweep.inputs.text import read_text
from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.sampling import Budget, sample_rounds
from infersweep.measuring.torch_devices import leased_device, use_threads
from infersweep.models.texts import CALIBRATION_TEXT
from infersweep.recipes.kernels import Kernel, choose_kernel
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.slow_paths import Use
from infersweep.recipes.storage import weight_bytes
from infersweep.recipes.whole_model import Conversion, convert_layers_
from infersweep.records.record import Metric, Outcome
from infersweep.studies.generate import quality
from infersweep.studies.generate.cases import DEFAULT_TEXT
from infersweep.studies.generate.config import MIN_QUALITY_TOKENS
from infersweep.studies.generate.loading import Checkpoint
from infersweep.studies.generate.meters import energy_meter, peak_memory_bytes
from infersweep.studies.generate.spec import GenerateSpec
from infersweep.studies.generate.speed import Generations

_CALIBRATION_TOKENS = 1024
_MAX_TEXT_BYTES = 64 * 2**20
_MOST_CHARACTERS_PER_TOKEN = 32


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[GenerateSpec]]:
    transformers.logging.disable_progress_bar()
    with leased_device(workspace.setup["device"]) as device:
        use_threads(device)
        yield lambda spec, attachments: _run(spec, device)


@dataclass(frozen=True)
class _Candidate:
    model: Any
    params: int
    conversion: Conversion
    quality: dict[str, Metric]


def _run(spec: GenerateSpec, device: Device) -> Outcome:
    try:
        return _measure(spec, device)
    except NotImplementedError as error:
        if "dispatch" not in str(error):
            raise
        raise CaseSkipped(
            f"This architecture uses a weight in a way that torchao's {spec.recipe} does not support: "
            f"{' '.join(str(error).split())[:160]}. Choose another recipe."
        ) from None


def _candidate(
    checkpoint: Checkpoint, spec: GenerateSpec, kernel: Kernel, tokens: list[int], device: Device
) -> _Candidate:
    """Loads and converts the model, and compares it with the reference. Only one model is in memory at a time."""
    dtype = checkpoint.dtype(spec.dtype)[0]
    reference_dtype = spec.reference_dtype or dtype
    gc.collect()
    model = checkpoint.model(reference_dtype, spec.attention, device)
    params, window = model.num_parameters(), min(quality.WINDOW_TOKENS, _context(model, spec))
    is_reference = kernel.name == "dense" and dtype == reference_dtype
    reference = [] if is_reference else list(quality.predictions(model, tokens, window))
    if dtype != reference_dtype:
        del model
        gc.collect()
        model = checkpoint.model(dtype, spec.attention, device)
    conversion = convert_layers_(
        model.get_decoder(),  # It leaves out a vision tower, which text never runs.
        kernel,
        parse_recipe(spec.recipe),
        partial(_calibrate, model, checkpoint, window),
        model.get_output_embeddings(),
    )
    figures = quality.EXACT if is_reference else quality.compare(reference, quality.predictions(model, tokens, window))
    _leave_the_file(model)
    return _Candidate(model, params, conversion, figures)


def _calibrate(model: Any, checkpoint: Checkpoint, window: int) -> None:
    """On another text than the one that quality is measured on."""
    tokens = checkpoint.tokenizer()(CALIBRATION_TEXT.read_text("utf-8"), verbose=False)["input_ids"]
    for _ in quality.predictions(model, tokens[:_CALIBRATION_TOKENS], window):
        pass


def _measure(spec: GenerateSpec, device: Device) -> Outcome:
    checkpoint = Checkpoint(spec.model)
    dtype, dtype_source = checkpoint.dtype(spec.dtype)
    kernel = choose_kernel(parse_recipe(spec.recipe), None, device, dtype)
    tokens = _tokens(checkpoint, spec)
    candidate = _candidate(checkpoint, spec, kernel, tokens, device)
    model, conversion = candidate.model, candidate.conversion
    ids = itertools.islice(itertools.cycle(tokens), spec.batch_size * spec.prompt_tokens)
    prompt = torch.tensor(list(ids), device=str(device)).view(spec.batch_size, -1)
    runs = Generations(model, prompt, spec.new_tokens, device, energy_meter(device))
    peak_bytes, memory_kind = peak_memory_bytes(runs.generate, device)  # It is also the warm-up.
    with watch_conditions(device) as conditions:
        _, stopped_by = sample_rounds(runs.time_one, Budget(spec.precision, spec.max_time_s))
    metrics = runs.metrics() | candidate.quality
    metrics["peak_memory_mb"] = Metric(value=peak_bytes / 1e6, unit="MB")
    metrics["weight_bytes"] = Metric(value=weight_bytes(model), unit="bytes", kind="measured")
    rows = range(spec.batch_size, spec.batch_size * spec.prompt_tokens + 1)
    use = Use(kernel=kernel, device=device, dtype=dtype, rows=rows)
    return Outcome(
        kind="emulated" if use.emulation else "measured",
        notes=use.notes() + conversion.notes + conditions.notes(),
        metrics=metrics,
        details={
            "dtype": dtype,
            "dtype_source": dtype_source,
            "reference_dtype": spec.reference_dtype or dtype,
            "attention": model.config._attn_implementation,
            "architecture": type(model).__name__,
            "params": candidate.params,
            "revision": checkpoint.revision,
            "kernel": kernel.name,
            "converted_layers": conversion.converted_layers,
            "linear_layers": conversion.linear_layers,
            "converted_share": conversion.converted_share,
            "quality_tokens": len(tokens),
            "memory_kind": memory_kind,
            "energy_source": runs.meter.name if runs.meter and "tokens_per_kwh" in metrics else None,
            "device": str(device),
            "device_name": device.name,
            "threads": torch.get_num_threads(),
            "samples": len(runs.prefill_s),
            "stopped_by": stopped_by,
            **conditions.details(),
        },
        samples={"prefill_s": runs.prefill_s, "per_token_s": [gap for gaps in runs.gaps_s for gap in gaps]},
    )


def _tokens(checkpoint: Checkpoint, spec: GenerateSpec) -> list[int]:
    path, limit = Path(spec.text or DEFAULT_TEXT), spec.quality_tokens
    text = "\n".join(read_text(path, _MAX_TEXT_BYTES)[: _MOST_CHARACTERS_PER_TOKEN * limit].splitlines())
    tokens: list[int] = checkpoint.tokenizer()(text, verbose=False)["input_ids"][:limit]
    if len(tokens) < MIN_QUALITY_TOKENS:
        raise CaseFailed(f"{path} has {len(tokens)} tokens, and quality needs {MIN_QUALITY_TOKENS}. Give more text.")
    return tokens


def _context(model: Any, spec: GenerateSpec) -> int:
    needed = spec.prompt_tokens + spec.new_tokens
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    if limit and needed > limit:
        raise CaseFailed(f"prompt_tokens and new_tokens come to {needed:,}, past the model's context of {limit:,}.")
    return limit or quality.WINDOW_TOKENS


def _leave_the_file(model: Any) -> None:
    """On a CPU, one weight that still maps the checkpoint keeps all the replaced ones in the process's memory."""
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if type(tensor) in (torch.nn.Parameter, torch.Tensor) and tensor.is_cpu:
            tensor.data = tensor.data.clone()
