"""Applies a recipe to a language model's layers, and counts what it reached."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from transformers.pytorch_utils import Conv1D

from infersweep.errors import CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.recipes.calibration import input_peaks
from infersweep.recipes.convert import convert_
from infersweep.recipes.kernels import Kernel, choose_kernel, require_fit
from infersweep.recipes.names import Recipe, parse_recipe

_MOST_OF_THE_WEIGHTS = 0.9


@dataclass(frozen=True)
class Conversion:
    converted_layers: int
    linear_layers: int
    converted_share: float
    """Of the weights in matrices, other than the embeddings and the output head."""
    notes: list[str]


def convert_layers_(
    model: nn.Module, kernel: Kernel, recipe: Recipe, calibrate: Callable[[], object], head: nn.Module | None = None
) -> Conversion:
    """The output head stays as it is, as in transformers' own quantizers. So does a layer that the kernel refuses.

    `calibrate` runs the model, and is called for a static recipe only.
    """
    layers = {
        name: module
        for name, module in model.named_modules()
        # MultiheadAttention reads its out_proj's weight itself, so torchao passes over that class.
        if isinstance(module, nn.Linear | Conv1D)
        and module is not head
        and not isinstance(module, NonDynamicallyQuantizableLinear)
    }
    if kernel.name == "dense":
        return Conversion(0, len(layers), 0.0, [])
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding) or module is head]
    left_out = {id(weight) for module in tables for weight in module.parameters()}
    total = sum(weight.numel() for weight in model.parameters() if weight.dim() > 1 and id(weight) not in left_out)
    sizes, refusals = [], []
    peaks = input_peaks(layers.values(), calibrate) if kernel.is_static else {}
    for name, module in layers.items():
        layer = as_linear(module) if isinstance(module, Conv1D) else module
        try:
            require_fit(kernel, recipe, None, [(layer.out_features, layer.in_features)])
        except CaseSkipped as refusal:
            refusals.append(f"{name}: {refusal}")
            continue
        if kernel.is_static and module not in peaks:
            refusals.append(f"{name}: it did not run during calibration, so its input has no scale.")
            continue
        convert_(layer, kernel, recipe, None, peaks={layer: peaks[module]} if kernel.is_static else None)
        model.set_submodule(name, layer)
        sizes.append(layer.out_features * layer.in_features)
    if not sizes:
        raise CaseSkipped(f"{recipe.name} converts none of the model's layers. {' '.join(refusals[:1])}".strip())
    share = sum(sizes) / total
    notes = [f"Only {len(sizes)} of {len(layers)} layers were converted. {each}" for each in refusals[:1]]
    if share < _MOST_OF_THE_WEIGHTS:
        cause = "" if refusals else " torchao reaches only those of linear layers."
        notes.append(f"Only {share:.0%} of the weights were converted.{cause}")
    return Conversion(len(sizes), len(layers), share, notes)


def convert_by_plan_(model: nn.Module, recipes: Mapping[str, str], device: Device, dtype: str) -> list[Kernel]:
    """Gives the kernel of each layer that it converted. An embedding stays as it is, since a lookup takes no time."""
    kernels = []
    for name, recipe in ((name, parse_recipe(each)) for name, each in recipes.items()):
        module = model.get_submodule(name)
        if not isinstance(module, nn.Embedding) and recipe.family != "baseline":
            layer, kernel = as_linear(module), choose_kernel(recipe, None, device, dtype)
            require_fit(kernel, recipe, None, [(layer.out_features, layer.in_features)])
            convert_(layer, kernel, recipe, None)
            model.set_submodule(name, layer)
            kernels.append(kernel)
    return kernels


def as_linear(layer: Any) -> nn.Linear:
    """A plain linear layer with the same weight. GPT-2's keep theirs transposed, and torchao passes over them."""
    weight = layer.weight.T.contiguous() if isinstance(layer, Conv1D) else layer.weight
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = nn.Parameter(weight, requires_grad=False), layer.bias
    return linear
