"""Loads and converts a model, and compares it with its reference. Only one model is in memory at a time."""

import gc
import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import Linear

from infersweep.errors import CaseFailed
from infersweep.measuring.devices import Device
from infersweep.models import quality
from infersweep.models.pretrained import Pretrained, context_of
from infersweep.models.texts import CALIBRATION_TEXT
from infersweep.recipes.kernels import Kernel, choose_kernel
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.plans import plan_file, read_plan
from infersweep.recipes.whole_model import Conversion, convert_by_plan_, convert_layers_
from infersweep.records.record import Metric
from infersweep.studies.generate.spec import GenerateSpec

_CALIBRATION_TOKENS = 1024


@dataclass(frozen=True)
class Candidate:
    model: Any
    params: int
    kernels: list[Kernel]
    conversion: Conversion
    quality: dict[str, Metric]


def with_the_recipe(checkpoint: Pretrained, spec: GenerateSpec, tokens: list[int], device: Device) -> Candidate:
    dtype, recipe = checkpoint.dtype(spec.dtype)[0], parse_recipe(spec.recipe)
    kernel, reference_dtype = choose_kernel(recipe, None, device, dtype), spec.reference_dtype or dtype
    gc.collect()
    model = checkpoint.model(reference_dtype, spec.attention, device)
    params, window = model.num_parameters(), _window(model, spec)
    is_reference = kernel.name == "dense" and dtype == reference_dtype
    reference = [] if is_reference else list(quality.predictions(model, tokens, window))
    if dtype != reference_dtype:
        del model
        gc.collect()
        model = checkpoint.model(dtype, spec.attention, device)
    calibrate = partial(_calibrate, model, checkpoint, window)
    # The decoder leaves out a vision tower, which text never runs.
    conversion = convert_layers_(model.get_decoder(), kernel, recipe, calibrate, model.get_output_embeddings())
    figures = quality.EXACT if is_reference else quality.compare(reference, quality.predictions(model, tokens, window))
    _leave_the_file(model)
    return Candidate(model, params, [kernel], conversion, figures)


def with_its_plan(checkpoint: Pretrained, spec: GenerateSpec, tokens: list[int], device: Device) -> Candidate:
    """For a folder of the quantize study. The quality is the saved weights', and the speed torchao's kernels'."""
    path, dtype = plan_file(spec.model), checkpoint.dtype(spec.dtype)[0]
    assert path
    plan = read_plan(path)
    gc.collect()
    source = Pretrained(plan.source)
    model = source.model(spec.reference_dtype or dtype, spec.attention, device)
    params, window = model.num_parameters(), _window(model, spec)
    reference = list(quality.predictions(model, tokens, window))
    del model
    gc.collect()
    figures = quality.compare(
        reference, quality.predictions(checkpoint.model(dtype, spec.attention, device), tokens, window)
    )
    gc.collect()
    model = source.model(dtype, spec.attention, device)
    sizes = {name: module.weight.numel() for name, module in model.named_modules() if isinstance(module, Linear)}
    kernels = convert_by_plan_(model, plan.recipes, device, dtype)
    share = sum(size for name, size in sizes.items() if name in plan.recipes) / sum(sizes.values())
    note = "The quality is that of the saved weights. The times and bytes are of torchao's kernels for the same plan."
    _leave_the_file(model)
    distinct = list(dict.fromkeys(kernels)) or [choose_kernel(parse_recipe("baseline"), None, device, dtype)]
    return Candidate(model, params, distinct, Conversion(len(kernels), len(sizes), share, [note]), figures)


def _calibrate(model: Any, checkpoint: Pretrained, window: int) -> None:
    """On another text than the one that quality is measured on."""
    tokens = checkpoint.tokenizer()(CALIBRATION_TEXT.read_text("utf-8"), verbose=False)["input_ids"]
    for _ in quality.predictions(model, tokens[:_CALIBRATION_TOKENS], window):
        pass


def _window(model: Any, spec: GenerateSpec) -> int:
    needed, limit = spec.prompt_tokens + spec.new_tokens, context_of(model)
    if limit and needed > limit:
        raise CaseFailed(f"prompt_tokens and new_tokens come to {needed:,}, past the model's context of {limit:,}.")
    return min(limit or quality.WINDOW_TOKENS, quality.WINDOW_TOKENS)


def _leave_the_file(model: Any) -> None:
    """On a CPU, one weight that still maps the checkpoint keeps all the replaced ones in the process's memory."""
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if type(tensor) in (torch.nn.Parameter, torch.Tensor) and tensor.is_cpu:
            tensor.data = tensor.data.clone()
