"""The torchao config behind each kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torchao import quantization as ao
from torchao.float8.config import e4m3_dtype
from torchao.quantization.quantize_.common import KernelPreference
from torchao.quantization.quantize_.workflows import Float8PackingFormat, Int4ChooseQParamsAlgorithm, Int4PackingFormat

from infersweep.execution.host import is_installed
from infersweep.recipes.kernels import Kernel
from infersweep.recipes.names import Recipe

_INT4_PACKINGS = {
    "int4-tinygemm": Int4PackingFormat.TILE_PACKED_TO_4D,
    "int4-plain": Int4PackingFormat.PLAIN,
    "int4-preshuffled": Int4PackingFormat.PRESHUFFLED,
    "int4-xpu": Int4PackingFormat.PLAIN_INT32,
}


def torchao_config(kernel: Kernel, recipe: Recipe, input_peak: torch.Tensor | None = None) -> Any:
    """A static kernel needs the largest magnitude of the layer's input."""
    config = _BUILDERS[kernel.name](kernel, recipe) if input_peak is None else _static(kernel, input_peak)
    if hasattr(config, "set_inductor_config"):
        # Otherwise converting changes Inductor's global flags, and with them every later baseline.
        config.set_inductor_config = False
    return config


def _static(kernel: Kernel, input_peak: torch.Tensor) -> Any:
    peak = input_peak.clamp(min=1e-8).reshape(1, 1)
    if kernel.arithmetic == "int8":
        return ao.Int8StaticActivationInt8WeightConfig(peak / 127, granularity=[ao.PerTensor(), ao.PerRow()])
    from torchao.prototype.quantization.quant_api import Float8StaticActivationFloat8WeightConfig

    return Float8StaticActivationFloat8WeightConfig(act_quant_scale=peak / torch.finfo(e4m3_dtype).max)


def _int4_algorithm(recipe: Recipe) -> Any:
    return Int4ChooseQParamsAlgorithm.HQQ if recipe.variant == "hqq" else Int4ChooseQParamsAlgorithm.TINYGEMM


def _int4_cpu(kernel: Kernel, recipe: Recipe) -> Any:
    from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

    return PrototypeInt4WeightOnlyConfig(recipe.group, int4_choose_qparams_algorithm=_int4_algorithm(recipe))


def _int4_gpu(kernel: Kernel, recipe: Recipe) -> Any:
    return ao.Int4WeightOnlyConfig(
        recipe.group,
        int4_packing_format=_INT4_PACKINGS[kernel.name],
        int4_choose_qparams_algorithm=_int4_algorithm(recipe),
        int4_tile_packed_ntile=16 if torch.version.hip else 8,
    )


def _float8(granularity: Any, packing: Any) -> Callable[[Kernel, Recipe], Any]:
    return lambda kernel, recipe: ao.Float8DynamicActivationFloat8WeightConfig(
        granularity=granularity, packing_format=packing
    )


def _intx(kernel: Kernel, recipe: Recipe) -> Any:
    dtype = getattr(torch, f"int{recipe.bits}")
    granularity = ao.PerGroup(recipe.group) if recipe.group else ao.PerAxis(0)
    mapping = ao.MappingType.ASYMMETRIC if recipe.variant else ao.MappingType.SYMMETRIC
    config = ao.IntxWeightOnlyConfig if recipe.family == "intxwo" else ao.Int8DynamicActivationIntxWeightConfig
    return config(dtype, granularity, mapping)


def _gemlite(kernel: Kernel, recipe: Recipe) -> Any:
    from torchao.prototype.quantization.quant_api import UIntxWeightOnlyConfig

    return UIntxWeightOnlyConfig(group_size=recipe.group, bit_width=recipe.bits)


def _mx(kernel: Kernel, recipe: Recipe) -> Any:
    from torchao.prototype.mx_formats.inference_workflow import MXDynamicActivationMXWeightConfig

    dtype = torch.float8_e4m3fn if recipe.bits == 8 else torch.float4_e2m1fn_x2
    preference = KernelPreference.EMULATED if kernel.emulation else KernelPreference.AUTO
    return MXDynamicActivationMXWeightConfig(activation_dtype=dtype, weight_dtype=dtype, kernel_preference=preference)


def _nvfp4(kernel: Kernel, recipe: Recipe) -> Any:
    from torchao.prototype.mx_formats import inference_workflow as mx

    if kernel.name != "nvfp4":
        return mx.NVFP4WeightOnlyConfig()
    # The Triton kernel that quantizes activations lives in mslk.
    return mx.NVFP4DynamicActivationNVFP4WeightConfig(use_triton_kernel=is_installed("mslk"))


def _nf4(kernel: Kernel, recipe: Recipe) -> Any:
    from torchao.prototype._nf4tensor_api import NF4WeightOnlyConfig

    return NF4WeightOnlyConfig()


_BUILDERS: dict[str, Callable[[Kernel, Recipe], Any]] = {
    "int8-weight": lambda kernel, recipe: ao.Int8WeightOnlyConfig(
        granularity=ao.PerGroup(recipe.group) if recipe.group else ao.PerRow()
    ),
    "int8-dynamic": lambda kernel, recipe: ao.Int8DynamicActivationInt8WeightConfig(),
    "int4-cpu": _int4_cpu,
    **dict.fromkeys(_INT4_PACKINGS, _int4_gpu),
    "float8-int4-plain": lambda kernel, recipe: ao.Float8DynamicActivationInt4WeightConfig("plain"),
    "float8-int4-preshuffled": lambda kernel, recipe: ao.Float8DynamicActivationInt4WeightConfig("preshuffled"),
    "float8-block": _float8([ao.PerBlock([1, 128]), ao.PerBlock([128, 128])], Float8PackingFormat.PLAIN),
    "float8-weight": lambda kernel, recipe: ao.Float8WeightOnlyConfig(),
    "float8-row": _float8(ao.PerRow(), Float8PackingFormat.PLAIN),
    "float8-row-mslk": _float8(ao.PerRow(), Float8PackingFormat.PLAIN),
    "float8-tensor": _float8(ao.PerTensor(), Float8PackingFormat.PLAIN),
    "float8-row-cutlass-sparse": _float8(ao.PerRow(), Float8PackingFormat.SPARSE_2D_DATA_2D_METADATA),
    "float8-tensor-hipsparselt": _float8(ao.PerTensor(), Float8PackingFormat.SPARSE_1D_DATA_1D_METADATA),
    "intx-weight": _intx,
    "intx-dynamic": _intx,
    "gemlite": _gemlite,
    "mx": _mx,
    "nvfp4": _nvfp4,
    "nvfp4-emulated": _nvfp4,
    "nvfp4-weight": _nvfp4,
    "nf4": _nf4,
}
