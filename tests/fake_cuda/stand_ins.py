"""For the kernels that a CPU install lacks: functions that give tensors of the right shapes and types."""

from importlib import import_module

import torch
from torch import Tensor

F8 = torch.float8_e4m3fn
WORKFLOWS = "torchao.quantization.quantize_.workflows"


def install():
    torch.backends.cusparselt.is_available = lambda: True
    torch._cslt_compress = lambda weight: weight.new_empty(len(weight), weight.shape[1] * 9 // 16)
    sparse = import_module(f"{WORKFLOWS}.float8.float8_sparse_2x4_2d_data_2d_metadata_tensor")
    sparse.to_sparse_semi_structured_cutlass_sm9x_f8 = lambda weight: (
        weight.new_empty(len(weight), weight.shape[1] // 2),
        weight.new_empty(len(weight), weight.shape[1] // 8, dtype=torch.uint8),
    )
    import_module("infersweep.recipes.convert")._require_library = lambda op, name: None

    import_module(f"{WORKFLOWS}.float8.float8_tensor").blockwise_fp8_gemm = product("stand_in::blockwise_fp8_gemm")
    import_module("torchao.prototype.mx_formats.mx_tensor").triton_to_mxfp8_dim0 = mxfp8_rows

    for name in ("bf16i4bf16_rowwise", "bf16i4bf16_shuffled"):
        operator(f"mslk::{name}", "Tensor rows, Tensor weight, Tensor scale, Tensor zero")
    for name in ("f8i4bf16_rowwise", "f8i4bf16_shuffled"):
        operator(f"mslk::{name}", "Tensor rows, Tensor weight, Tensor row_scale, Tensor scale, Tensor other")
    plain, shuffled = (import_module(f"{WORKFLOWS}.int4.int4_{name}tensor") for name in ("", "preshuffled_"))
    plain.int4_row_quantize_zp = plain._int4_symmetric_quantize = int4_groups
    plain.pack_int4 = lambda values: values.new_empty(len(values), values.shape[1] // 2)
    plain.quantize_fp8_row = shuffled.quantize_fp8_row = float8_rows
    shuffled.quantize_int4_preshuffle = preshuffled


def operator(name, parameters):
    def output(rows, weight, *_):
        assert rows.dtype == (torch.bfloat16 if "::bf16" in name else F8), f"{name} got {rows.dtype}"
        return rows.new_empty(*rows.shape[:-1], len(weight), dtype=torch.bfloat16)

    torch.library.define(name, f"({parameters}) -> Tensor")
    torch.library.register_fake(name, output)


def product(name):
    operator(name, "Tensor rows, Tensor weight")
    return lambda rows, row_scales, weight, scales, block_size: torch.ops.stand_in.blockwise_fp8_gemm(rows, weight)


def mxfp8_rows(values: Tensor, inner_block_size, scaling_mode):
    scales = values.new_empty(len(values), values.shape[1] // inner_block_size, dtype=torch.float8_e8m0fnu)
    return values.to(F8), scales


def float8_rows(rows):
    return rows.to(F8), rows.new_empty(rows.shape[:-1], dtype=torch.float32)


def int4_groups(weight, group):
    scales = weight.new_empty(weight.shape[1] // group, len(weight), dtype=torch.float32)
    return weight.to(torch.int8), scales, scales.clone()


def preshuffled(weight, group_size, dtype):
    (n, k), groups = weight.shape, weight.shape[1] // group_size
    packed = weight.new_empty(n, k // 2, dtype=torch.int8)
    if dtype == "bf16":
        return packed, (weight.new_empty(groups, n), weight.new_empty(groups, n))
    return packed, (weight.new_empty(groups, 8, n, dtype=F8), weight.new_empty(n, dtype=torch.float32))
