"""Which kernel runs a recipe on a device, and what it requires. Written against torchao 0.18, without importing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.errors import CaseSkipped
from infersweep.execution.host import is_installed
from infersweep.measuring.devices import Device
from infersweep.recipes import hardware as on
from infersweep.recipes.hardware import Hardware
from infersweep.recipes.names import Recipe, Sparsity

# Their presence changes what some recipes do, so it is part of those cases' keys. By family, or family and variant.
_OPTIONAL_PACKAGES = {
    "gemlitewo": ("gemlite",),
    **dict.fromkeys(("nvfp4", "float8dq", "float8-int4", "int4wo plain", "int4wo preshuffled"), ("mslk",)),
}
INSTALLING = {
    "gemlite": "Run: pip install gemlite",
    "triton": "It comes with torch's GPU builds. Run: pip install triton",
    "mslk": "Install it from PyTorch's own index, for your CUDA version. The mslk on PyPI is empty.",
}
FEWEST_INT8_ROWS = 17
"""cuBLAS multiplies no fewer."""
_FEWEST_SMS_FOR_TRITON = 68

_FLOATS = ("bfloat16", "float16", "float32")
_HALVES = ("bfloat16", "float16")
_BF16 = ("bfloat16",)


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str
    tensor: str
    """The class that a converted weight has. For training, the class of the converted module."""
    hardware: Hardware = on.ANY
    pattern: str | None = None
    training: bool = False
    variants: tuple[str | None, ...] | None = None
    """The recipe variants that it runs, if not all."""
    dtypes: tuple[str, ...] = _FLOATS
    k_multiple: int = 1
    n_multiple: int = 1
    size_multiple: int = 1
    """Of N times K."""
    m_multiple: int = 1
    max_group: int = 1024
    package: str | None = None
    stored_bits: int | None = None
    """Of a weight's value in memory, if not the recipe's bits."""
    k_padding: int = 128
    arithmetic: str | None = None
    """The type that it multiplies in, if not the model's."""
    emulation: str | None = None
    """Why its timing is not that of the real kernel."""
    compiles: bool = True
    is_static: bool = False
    """Whether its activations have a fixed scale, which takes a calibration run."""


_UNPACKED = "torchao's portable intx layout keeps a byte for each weight and multiplies in floating point"
_NO_UNITS = "this device has no {} units, so the values are rounded to that type and multiplied in floating point"
_SEMI = "SparseSemiStructuredTensor"
_MSLK_INT4: dict[str, Any] = {"hardware": on.HOPPER, "package": "mslk", "dtypes": _BF16, "n_multiple": 16}
_MX_TRAINING: dict[str, Any] = {"training": True, "dtypes": _BF16, "m_multiple": 32, "n_multiple": 32}

# For each family, sparsity pattern and mode, the first kernel whose hardware matches is the one.
# fmt: off
KERNELS = (
    Kernel("dense", "baseline", "Parameter"),
    Kernel("dense", "baseline", "Linear", training=True),
    Kernel("semi-structured", "baseline", _SEMI, on.AMPERE, "2:4", dtypes=_HALVES, k_multiple=16, n_multiple=16),
    Kernel("block-triton", "baseline", "BlockSparseTensor", on.AMPERE_OR_AMD, "block", package="triton"),
    Kernel("block-bsr", "baseline", "Parameter", on.CPU, "block", dtypes=("float32",), compiles=False),
    Kernel("int8-weight", "int8wo", "Int8Tensor"),
    # With other sizes torchao moves the operands to the CPU, and says nothing.
    Kernel("int8-dynamic", "int8dq", "Int8Tensor", on.CUDA, k_multiple=8, n_multiple=8, arithmetic="int8"),
    Kernel("int8-dynamic", "int8dq", "Int8Tensor", on.NOT_MPS, arithmetic="int8"),
    Kernel("int8-static", "int8-static", "Int8Tensor", on.CUDA, k_multiple=8, n_multiple=8, arithmetic="int8",
           is_static=True),
    Kernel("int8-static", "int8-static", "Int8Tensor", on.NOT_MPS, arithmetic="int8", is_static=True),
    Kernel("int4-cpu", "int4wo", "Int4OpaqueTensor", on.CPU, variants=(None, "hqq"), n_multiple=16, max_group=128),
    Kernel("int4-tinygemm", "int4wo", "Int4TilePackedTo4dTensor", on.AMPERE_OR_AMD, variants=(None, "hqq"),
           dtypes=_BF16, k_padding=1024),
    Kernel("int4-plain", "int4wo", "Int4Tensor", variants=("plain",), **_MSLK_INT4),
    Kernel("int4-preshuffled", "int4wo", "Int4PreshuffledTensor", variants=("preshuffled",), **_MSLK_INT4),
    Kernel("float8-int4-plain", "float8-int4", "Int4Tensor", variants=("plain",), arithmetic="float8", **_MSLK_INT4),
    Kernel("float8-int4-preshuffled", "float8-int4", "Int4PreshuffledTensor", variants=(None,), arithmetic="float8",
           **_MSLK_INT4),
    Kernel("int4-xpu", "int4wo", "Int4PlainInt32Tensor", on.XPU, variants=(None,), dtypes=_HALVES),
    Kernel("float8-weight", "float8wo", "Float8Tensor", on.NOT_MPS),
    Kernel("float8-row-mslk", "float8dq", "Float8Tensor", on.HOPPER_WITH_MSLK, variants=("row",), dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-row", "float8dq", "Float8Tensor", on.FLOAT8, variants=("row",), dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-tensor", "float8dq", "Float8Tensor", on.FLOAT8, variants=(None, "tensor"),
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-block", "float8-block", "Float8Tensor", on.ADA, dtypes=_BF16, n_multiple=128, package="triton",
           arithmetic="float8"),
    Kernel("float8-static", "float8-static", "PrototypeFloat8Tensor", on.FLOAT8, k_multiple=16, n_multiple=16,
           arithmetic="float8", is_static=True),
    Kernel("float8-row-cutlass-sparse", "float8dq", "Float8Sparse2x4_2DData2DMetadataTensor", on.HOPPER, "2:4",
           variants=(None, "row"), dtypes=_HALVES, k_multiple=32, n_multiple=16, arithmetic="float8"),
    Kernel("float8-tensor-hipsparselt", "float8dq", "Float8Sparse2x4_1DData1DMetadataTensor", on.MI350, "2:4",
           variants=(None, "tensor"), dtypes=_HALVES, k_multiple=32, n_multiple=32, arithmetic="float8"),
    Kernel("float8-training", "float8dq", "Float8Linear", on.FLOAT8, training=True, dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-training", "float8dq", "Float8Linear", on.NOT_MPS, training=True,
           emulation=_NO_UNITS.format("float8")),
    Kernel("float8-training", "rowwise_with_gw_hp", "Float8Linear", on.FLOAT8, training=True, dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-training", "rowwise_with_gw_hp", "Float8Linear", on.NOT_MPS, training=True,
           emulation=_NO_UNITS.format("float8")),
    Kernel("mx-training", "mxfp8", "MXFP8Linear", on.DATACENTRE_BLACKWELL, package="triton", arithmetic="float8",
           **_MX_TRAINING),
    Kernel("mx-training", "mxfp8", "MXFP8Linear", on.NOT_MPS, compiles=False, **_MX_TRAINING,
           emulation="torchao's MXFP8 training kernels need compute capability 10.x, so the values are rounded to "
                     "that type and multiplied in floating point"),
    Kernel("intx-weight", "intxwo", "IntxUnpackedToInt8Tensor", stored_bits=8, emulation=_UNPACKED),
    Kernel("intx-dynamic", "intxdq", "IntxUnpackedToInt8Tensor", stored_bits=8, emulation=_UNPACKED),
    Kernel("gemlite", "gemlitewo", "UIntxBitPackedTensor", on.CUDA, dtypes=_HALVES, k_multiple=32, package="gemlite"),
    Kernel("mx", "mxfp8", "MXTensor", on.MXFP8, dtypes=_BF16, n_multiple=16, arithmetic="float8"),
    # torch's shape function for it mistakes the packed K, which stops the compiler.
    Kernel("mx", "mxfp4", "MXTensor", on.DATACENTRE_BLACKWELL, dtypes=_BF16, n_multiple=16, arithmetic="float4",
           compiles=False),
    Kernel("mx", "mxfp8", "MXTensor", on.NOT_MPS, dtypes=_BF16, emulation=_NO_UNITS.format("MXFP8"), compiles=False),
    Kernel("mx", "mxfp4", "MXTensor", on.BLACKWELL, dtypes=_BF16, compiles=False,
           emulation="torch's MXFP4 product needs compute capability 10.x, so the values are rounded to that type and "
                     "multiplied in floating point. nvfp4 runs natively on this card"),
    Kernel("mx", "mxfp4", "MXTensor", on.NOT_MPS, dtypes=_BF16, emulation=_NO_UNITS.format("MXFP4"), compiles=False),
    Kernel("nvfp4", "nvfp4", "NVFP4Tensor", on.BLACKWELL, dtypes=_BF16, k_multiple=32, n_multiple=16,
           arithmetic="float4"),
    Kernel("nvfp4-emulated", "nvfp4", "NVFP4Tensor", on.NOT_MPS, dtypes=("bfloat16", "float32"), n_multiple=16,
           emulation=_NO_UNITS.format("NVFP4")),
    Kernel("nvfp4-weight", "nvfp4wo", "NVFP4Tensor", on.NOT_MPS, dtypes=("bfloat16", "float32"), n_multiple=16),
    Kernel("nf4", "nf4", "NF4Tensor", on.NOT_MPS, size_multiple=64 * 256),
)
# fmt: on


def choose_kernel(
    recipe: Recipe,
    sparsity: Sparsity | None,
    device: Device,
    dtype: str,
    *,
    training: bool = False,
    compiled: bool = False,
) -> Kernel:
    title = f"{recipe.name} with {sparsity.name}" if sparsity else recipe.name
    candidates = _candidates(recipe, sparsity, training)
    kernel = next((each for each in candidates if each.hardware.matches(device)), None)
    if not kernel:
        needs = ", or ".join(filter(None, (each.hardware.description for each in candidates)))
        capability = f", compute capability {device.sm / 10:.1f}" if device.sm else ""
        raise CaseSkipped(f"{title} needs {needs}. This is {device} ({device.name}{capability}).")
    if dtype not in kernel.dtypes:
        raise CaseSkipped(
            f"{title} on {device.type} needs {' or '.join(kernel.dtypes)}, not {dtype}. Change the dtype."
        )
    if (recipe.group or 0) > kernel.max_group:
        raise CaseSkipped(f"{title} on {device.type} has no kernel for that group. Use {kernel.max_group} or less.")
    if kernel.package and not is_installed(kernel.package):
        raise CaseSkipped(f"{title} needs the {kernel.package} package. {INSTALLING[kernel.package]}")
    if compiled and not kernel.compiles:
        raise CaseSkipped(f"torch.compile cannot compile {title} on this device. See its uncompiled row.")
    return kernel


def optional_packages(recipe: Recipe) -> tuple[str, ...]:
    return _OPTIONAL_PACKAGES.get(f"{recipe.family} {recipe.variant}") or _OPTIONAL_PACKAGES.get(recipe.family, ())


def require_fit(kernel: Kernel, recipe: Recipe, sparsity: Sparsity | None, weights: Sequence[tuple[int, int]]) -> None:
    """For weights of shape (N, K). torchao leaves some misfits unquantized without a word."""
    block = sparsity.block if sparsity else 0
    k_multiple, n_multiple = max(kernel.k_multiple, recipe.group or 1, block), max(kernel.n_multiple, block)
    for n, k in weights:
        if n * k % kernel.size_multiple:
            raise CaseSkipped(
                f"{recipe.name} needs N x K to be a multiple of {kernel.size_multiple:,}, and {n} x {k} is not. "
                "Choose another recipe."
            )
        for letter, size, multiple in (("K", k, k_multiple), ("N", n, n_multiple)):
            if size % multiple:
                raise CaseSkipped(
                    f"The {kernel.name} kernel for {recipe.name} needs {letter} to be a multiple of {multiple}, "
                    f"and it is {size}. Pad it to {size + -size % multiple}, or choose another recipe."
                )


def require_rows_fit(
    kernel: Kernel, sparsity: Sparsity | None, rows: int, device: Device, compile_mode: str | None = None
) -> None:
    if rows % kernel.m_multiple:
        raise CaseSkipped(
            f"The {kernel.name} kernel needs M to be a multiple of {kernel.m_multiple}, and it is {rows}. "
            f"Pad it to {rows + -rows % kernel.m_multiple}."
        )
    if kernel.arithmetic == "int8" and device.type == "cuda" and compile_mode and rows < FEWEST_INT8_ROWS:
        _require_triton_product(device, compile_mode)
    if kernel.name == "block-triton" and sparsity:
        _require_tiles(sparsity, rows)


def _require_triton_product(device: Device, compile_mode: str) -> None:
    """Inductor has an int8 product of its own, but offers it only when it autotunes on a large card."""
    is_large = device.gfx or device.multiprocessors >= _FEWEST_SMS_FOR_TRITON
    if not (is_large and compile_mode.startswith("max-autotune")):
        cure = "Set torch_compile_mode: max-autotune, or use" if is_large else "Use"
        raise CaseSkipped(
            f"Compiled, this is cuBLAS's int8 product, which needs M of {FEWEST_INT8_ROWS} or more. "
            f"{cure} int8wo for so few rows."
        )


def _require_tiles(sparsity: Sparsity, rows: int) -> None:
    """The Triton block kernel cuts the input into equal tiles, and is wrong or fails unless they are powers of two."""
    tile = rows // max(rows // sparsity.block, 1)
    if rows % tile or (tile > 16 and tile.bit_count() > 1):
        raise CaseSkipped(
            f"torchao's block-sparse kernel cannot tile {rows} rows. Use up to 16, a power of two, "
            f"or a multiple of {sparsity.block}."
        )


def _candidates(recipe: Recipe, sparsity: Sparsity | None, training: bool) -> list[Kernel]:
    if recipe.successor:
        raise CaseSkipped(f"torchao has removed {recipe.name}. Use {recipe.successor}.")
    wanted = (recipe.family, sparsity.pattern if sparsity else None, training)
    candidates = [
        kernel
        for kernel in KERNELS
        if (kernel.family, kernel.pattern, kernel.training) == wanted
        and (kernel.variants is None or recipe.variant in kernel.variants)
    ]
    if candidates:
        return candidates
    if training:
        raise CaseSkipped(
            f"{'A sparse weight' if sparsity else recipe.name} has no backward pass in torchao. In training mode use "
            "baseline, mxfp8, rowwise_with_gw_hp, or float8dq-tensor and float8dq-row, which stand for torchao's "
            "float8 training."
        )
    if not sparsity:
        raise CaseSkipped(f"{recipe.name} is for training. Set benchmark_mode: training, or use float8dq-row.")
    raise CaseSkipped(f"torchao has removed the sparse kernel for {recipe.name}. Use float8dq-row with semi-sparse.")
