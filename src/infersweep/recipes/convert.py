"""Applies a recipe to a model's linear layers, and proves that it took effect."""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn
from torchao.quantization import quantize_

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.recipes.calibration import Peaks
from infersweep.recipes.configs import torchao_config
from infersweep.recipes.kernels import Kernel
from infersweep.recipes.names import Recipe, Sparsity
from infersweep.recipes.storage import stored_bytes

_SCALE_BITS = 64  # The most that a group's scale and zero point take.
_ROW_SCALE_BITS = 32  # Some formats have one beside their groups' scales.
_SPARSE_INDEX_BITS = 2  # The most that positions take, for each weight of the dense matrix.


def linears(model: nn.Module) -> list[nn.Linear]:
    return [module for module in model.modules() if isinstance(module, nn.Linear)]


def convert_(
    model: nn.Module,
    kernel: Kernel,
    recipe: Recipe,
    sparsity: Sparsity | None,
    density: float = 1.0,
    peaks: Peaks | None = None,
) -> None:
    """A sparse recipe expects pruned weights, of which the share `density` is left. A static one needs `peaks`."""
    if kernel.name == "dense":
        return
    dense_bits = [8 * layer.weight.element_size() for layer in linears(model)]
    if kernel.name == "mx-training":
        _to_mx_training(model, kernel)
    elif kernel.training:
        _to_float8_training(model, kernel, recipe)
    elif kernel.is_static:
        for layer in linears(model):
            quantize_(layer, torchao_config(kernel, recipe, (peaks or {})[layer]))
    elif sparsity and recipe.family == "baseline":
        for layer in linears(model):
            layer.weight = nn.Parameter(_to_sparse(layer.weight.detach(), kernel, sparsity), requires_grad=False)
    else:
        if kernel.name == "float8-row-cutlass-sparse":
            _require_library("torchao::to_sparse_semi_structured_cutlass_sm9x_f8", "CUTLASS")
        quantize_(model, torchao_config(kernel, recipe))
    for layer, bits in zip(linears(model), dense_bits, strict=True):
        _prove(layer, kernel, recipe, bits, density)
        if kernel.name in _LAYER_CLASSES:
            layer.__class__ = _LAYER_CLASSES[kernel.name]


def _prove(layer: nn.Linear, kernel: Kernel, recipe: Recipe, dense_bits: int, density: float) -> None:
    converted = type(layer if kernel.training else layer.weight)
    n, k = layer.out_features, layer.in_features
    advice = "Nothing was timed. Check that the installed torchao is the pinned one."
    if kernel.tensor not in [each.__name__ for each in converted.__mro__]:
        raise CaseFailed(f"{recipe.name} left a {n}x{k} weight as {converted.__name__}, not {kernel.tensor}. {advice}")
    if kernel.training:
        return
    bits = (kernel.stored_bits or recipe.bits or dense_bits) * density + _SCALE_BITS / (recipe.group or k)
    bits += (_SPARSE_INDEX_BITS if kernel.pattern else 0) + _ROW_SCALE_BITS / k
    limit = math.ceil(n / 128) * 128 * math.ceil(k / kernel.k_padding) * kernel.k_padding * bits / 8
    if (stored := stored_bytes(layer.weight)) > limit:
        raise CaseFailed(
            f"{recipe.name} stores a {n}x{k} weight in {stored:,} bytes, not {limit:,.0f} or less. {advice}"
        )


def _to_sparse(weight: torch.Tensor, kernel: Kernel, sparsity: Sparsity) -> torch.Tensor:
    if kernel.name == "semi-structured":
        if not torch.backends.cusparselt.is_available():
            raise CaseFailed("2:4 sparsity needs cuSPARSELt. Install a CUDA build of torch that includes it.")
        return torch.sparse.to_sparse_semi_structured(weight)
    if kernel.name == "block-bsr":
        if not torch.backends.mkl.is_available():
            raise CaseSkipped("Block sparsity on a CPU needs a torch built with MKL. Use an x86 host or a GPU.")
        return weight.to_sparse_bsr((sparsity.block, sparsity.block))
    from torchao.sparsity.blocksparse import BlockSparseTensor

    blocks: torch.Tensor = BlockSparseTensor.from_dense(weight, sparsity.block)
    return blocks


def _to_float8_training(model: nn.Module, kernel: Kernel, recipe: Recipe) -> None:
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    scaling = "rowwise" if recipe.variant == "row" else "tensorwise"
    config = Float8LinearConfig.from_recipe_name(scaling if recipe.family == "float8dq" else recipe.family)
    # The gradient's product has the token count as its inner size, which the kernel needs in multiples of 16.
    convert_to_float8_training(model, config=replace(config, emulate=bool(kernel.emulation), pad_inner_dim=True))


def _to_mx_training(model: nn.Module, kernel: Kernel) -> None:
    from torchao.prototype.moe_training.mxfp8_linear import MXFP8Linear
    from torchao.quantization.quantize_.common import KernelPreference

    if not kernel.emulation:
        _require_library("torchao::mxfp8_quantize", "MXFP8")
    preference = KernelPreference.EMULATED if kernel.emulation else KernelPreference.AUTO
    for name, layer in [(name, each) for name, each in model.named_modules() if isinstance(each, nn.Linear)]:
        converted = MXFP8Linear(layer.in_features, layer.out_features, device="meta", kernel_preference=preference)
        converted.weight, converted.bias = layer.weight, layer.bias
        model.set_submodule(name, converted)


def _require_library(op: str, name: str) -> None:
    """PyPI's torchao is built for CUDA 13, and with another its libraries stay unloaded."""
    with suppress(RuntimeError):  # Without the library, the op may not even be declared.
        if torch._C._dispatch_has_kernel_for_dispatch_key(op, "CUDA"):
            return
    raise CaseFailed(f"torchao's {name} library did not load. Install a torchao built for this torch and CUDA.")


class _RowsLinear(nn.Linear):
    """For the kernels that take and give matrices only."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.reshape(-1, self.in_features)).reshape(*input.shape[:-1], self.out_features)


class _Nvfp4InputLinear(nn.Linear):
    """Rounds the activations as the real kernel does. torchao's portable NVFP4 rounds only the weights."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

        rows = input.reshape(-1, self.in_features).contiguous()
        rounded = NVFP4Tensor.to_nvfp4(rows, per_tensor_scale=per_tensor_amax_to_scale(rows.abs().max()))
        return super().forward(rounded.dequantize(input.dtype)).reshape(*input.shape[:-1], self.out_features)


_LAYER_CLASSES = {
    "block-triton": _RowsLinear,
    "block-bsr": _RowsLinear,
    "float8-row-cutlass-sparse": _RowsLinear,
    "int8-static": _RowsLinear,
    "float8-static": _RowsLinear,
    "nvfp4-emulated": _Nvfp4InputLinear,
}
