"""Runs one recipe in the worker: load, convert, check the quality, measure memory, then time."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.worker import RunCase, Workspace
from infersweep.inputs.text import read_text
from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.sampling import Budget, sample_rounds
from infersweep.measuring.torch_devices import leased_device, use_threads
from infersweep.models.pretrained import Pretrained
from infersweep.recipes.plans import MIXED
from infersweep.recipes.slow_paths import Use, notes_on
from infersweep.recipes.storage import weight_bytes
from infersweep.records.record import Metric, Outcome
from infersweep.studies.generate.candidate import with_its_plan, with_the_recipe
from infersweep.studies.generate.cases import DEFAULT_TEXT
from infersweep.studies.generate.config import MIN_QUALITY_TOKENS
from infersweep.studies.generate.meters import energy_meter, peak_memory_bytes
from infersweep.studies.generate.spec import GenerateSpec
from infersweep.studies.generate.speed import Generations

_MAX_TEXT_BYTES = 64 * 2**20
_MOST_CHARACTERS_PER_TOKEN = 32


@contextmanager
def open_session(workspace: Workspace) -> Iterator[RunCase[GenerateSpec]]:
    transformers.logging.disable_progress_bar()
    with leased_device(workspace.setup["device"]) as device:
        use_threads(device)
        yield lambda spec, attachments: _run(spec, device)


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


def _measure(spec: GenerateSpec, device: Device) -> Outcome:
    checkpoint = Pretrained(spec.model, may_be_quantized=spec.recipe == MIXED)
    dtype, dtype_source = checkpoint.dtype(spec.dtype)
    tokens = _tokens(checkpoint, spec)
    candidate = (with_its_plan if spec.recipe == MIXED else with_the_recipe)(checkpoint, spec, tokens, device)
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
    uses = [Use(kernel=kernel, device=device, dtype=dtype, rows=rows) for kernel in candidate.kernels]
    return Outcome(
        kind="emulated" if any(use.emulation for use in uses) else "measured",
        notes=notes_on(uses) + conversion.notes + conditions.notes(),
        metrics=metrics,
        details={
            "dtype": dtype,
            "dtype_source": dtype_source,
            "reference_dtype": spec.reference_dtype or dtype,
            "attention": model.config._attn_implementation,
            "architecture": type(model).__name__,
            "params": candidate.params,
            "revision": checkpoint.revision,
            "kernel": "+".join(kernel.name for kernel in candidate.kernels),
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


def _tokens(checkpoint: Pretrained, spec: GenerateSpec) -> list[int]:
    path, limit = Path(spec.text or DEFAULT_TEXT), spec.quality_tokens
    text = "\n".join(read_text(path, _MAX_TEXT_BYTES)[: _MOST_CHARACTERS_PER_TOKEN * limit].splitlines())
    tokens: list[int] = checkpoint.tokenizer()(text, verbose=False)["input_ids"][:limit]
    if len(tokens) < MIN_QUALITY_TOKENS:
        raise CaseFailed(f"{path} has {len(tokens)} tokens, and quality needs {MIN_QUALITY_TOKENS}. Give more text.")
    return tokens
