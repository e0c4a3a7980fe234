"""What the real kernels check in C++, which fake tensors never reach. From the sources of ATen, torchao and MSLK."""

import torch


class Refused(Exception):
    pass


def require(holds, what):
    if not holds:
        raise Refused(what)


def check(op, arguments, sm):
    if rule := RULES.get(op):
        rule(sm, *arguments)


def int_mm(sm, left, right):
    require(left.shape[0] > 16, "_int_mm needs more than 16 rows")
    require(left.shape[1] % 8 == 0 and right.shape[1] % 8 == 0, "_int_mm needs K and N in multiples of 8")


def scaled_mm(sm, left, right, left_scale, *_):
    scale = left_scale[0] if isinstance(left_scale, list) else left_scale
    require(sm >= 89, "_scaled_mm needs compute capability 8.9")
    require(scale.dtype == torch.float32 or sm >= 100, "block scales need compute capability 10.0")
    require(not right.shape[0] % 16 and not right.shape[1] % 16, "_scaled_mm needs K and N in multiples of 16")
    is_mxfp4 = (left.dtype, scale.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    require(not is_mxfp4 or sm < 110, "MXFP4 needs compute capability 10.x")


def int4_mm(sm, rows, packed, group, *_):
    require(sm >= 80, "tinygemm needs compute capability 8.0")
    require(rows.dtype == torch.bfloat16, "tinygemm needs bfloat16")
    require(group in (32, 64, 128, 256), "tinygemm has no such group")


def on_hopper(sm, *_):
    require(sm == 90, "it is built for compute capability 9.0a")


def from_sm(least):
    return lambda sm, *_: require(sm >= least, f"it needs compute capability {least / 10}")


RULES = {
    "aten._int_mm": int_mm,
    "aten._scaled_mm": scaled_mm,
    "aten._scaled_mm_v2": scaled_mm,
    "aten._weight_int4pack_mm": int4_mm,
    "semi_structured.cusparselt_mm": from_sm(80),
    "torchao.rowwise_scaled_linear_sparse_cutlass_f8f8": on_hopper,
    "stand_in.blockwise_fp8_gemm": from_sm(89),
    **dict.fromkeys(
        (f"mslk.{left}i4bf16_{layout}" for left in ("f8", "bf16") for layout in ("rowwise", "shuffled")), on_hopper
    ),
}
