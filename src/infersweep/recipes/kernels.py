"""Which kernel runs a recipe on a device, and what it requires. Written against torchao 0.18, without importing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from infersweep.errors import CaseSkipped
from infersweep.execution.host import version_of
from infersweep.measuring.devices import Device
from infersweep.recipes.names import Recipe, Sparsity

# Their presence changes what some recipes do, so it is part of those cases' keys.
OPTIONAL_PACKAGES = {"gemlitewo": ("gemlite",), "nvfp4": ("mslk",), "float8dq": ("mslk",)}


@dataclass(frozen=True)
class Hardware:
    description: str
    matches: Callable[[Device], bool]


def _gpus(description: str, *, sm: range, gfx: tuple[str, ...] = (), xpu: bool = False) -> Hardware:
    return Hardware(description, lambda device: device.sm in sm or device.gfx in gfx or (xpu and device.type == "xpu"))


_MI300 = ("gfx942", "gfx950")
_ANY = Hardware("any device", lambda device: True)
_CPU = Hardware("a CPU", lambda device: device.type == "cpu")
_XPU = Hardware("an Intel GPU", lambda device: device.type == "xpu")
_CUDA = Hardware("a CUDA GPU", lambda device: device.type == "cuda")
_NOT_MPS = Hardware("a CPU, CUDA or Intel GPU", lambda device: device.type != "mps")
_AMPERE = _gpus("an NVIDIA GPU of compute capability 8.0 or newer", sm=range(80, 1000))
_AMPERE_OR_AMD = _gpus(f"{_AMPERE.description}, or an AMD MI200 or newer", sm=range(80, 1000), gfx=("gfx90a", *_MI300))
_FLOAT8 = _gpus(
    "an NVIDIA GPU of compute capability 8.9 or newer, an AMD MI300 or newer, or an Intel GPU",
    sm=range(89, 1000),
    gfx=_MI300,
    xpu=True,
)
_HOPPER = _gpus("an NVIDIA GPU of compute capability 9.0", sm=range(90, 91))
_MI350 = _gpus("an AMD MI350", sm=range(0), gfx=("gfx950",))
_BLACKWELL = _gpus("an NVIDIA GPU of compute capability 10.0 or newer", sm=range(100, 1000))
_MXFP8 = _gpus(f"{_BLACKWELL.description}, or an AMD MI350", sm=range(100, 1000), gfx=("gfx950",))

_FLOATS = ("bfloat16", "float16", "float32")
_HALVES = ("bfloat16", "float16")
_BF16 = ("bfloat16",)


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str
    tensor: str
    """The class that a converted weight has. For training, the class of the converted module."""
    hardware: Hardware = _ANY
    pattern: str | None = None
    training: bool = False
    variants: tuple[str | None, ...] | None = None
    """The recipe variants that it runs, if not all."""
    dtypes: tuple[str, ...] = _FLOATS
    k_multiple: int = 1
    n_multiple: int = 1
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


_UNPACKED = "torchao's portable intx layout keeps a byte for each weight and multiplies in floating point"
_NO_UNITS = "this device has no {} units, so the values are rounded to that type and multiplied in floating point"
_SEMI = "SparseSemiStructuredTensor"

# For each family, sparsity pattern and mode, the first kernel whose hardware matches is the one.
# fmt: off
KERNELS = (
    Kernel("dense", "baseline", "Parameter"),
    Kernel("dense", "baseline", "Linear", training=True),
    Kernel("semi-structured", "baseline", _SEMI, _AMPERE, "2:4", dtypes=_HALVES, k_multiple=16, n_multiple=16),
    Kernel("block-triton", "baseline", "BlockSparseTensor", _AMPERE_OR_AMD, "block", package="triton"),
    Kernel("block-bsr", "baseline", "Parameter", _CPU, "block", dtypes=("float32",), compiles=False),
    Kernel("int8-weight", "int8wo", "Int8Tensor"),
    # With other sizes torchao moves the operands to the CPU, and says nothing.
    Kernel("int8-dynamic", "int8dq", "Int8Tensor", _CUDA, k_multiple=8, n_multiple=8, arithmetic="int8"),
    Kernel("int8-dynamic", "int8dq", "Int8Tensor", _NOT_MPS, arithmetic="int8"),
    Kernel("int4-cpu", "int4wo", "Int4OpaqueTensor", _CPU, n_multiple=16, max_group=128),
    Kernel("int4-tinygemm", "int4wo", "Int4TilePackedTo4dTensor", _AMPERE_OR_AMD, dtypes=_BF16, k_padding=1024),
    Kernel("int4-xpu", "int4wo", "Int4PlainInt32Tensor", _XPU, variants=(None,), dtypes=_HALVES),
    Kernel("float8-weight", "float8wo", "Float8Tensor", _NOT_MPS),
    Kernel("float8-row", "float8dq", "Float8Tensor", _FLOAT8, variants=("row",), dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-tensor", "float8dq", "Float8Tensor", _FLOAT8, variants=(None, "tensor"),
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-row-cutlass-sparse", "float8dq", "Float8Sparse2x4_2DData2DMetadataTensor", _HOPPER, "2:4",
           variants=(None, "row"), dtypes=_HALVES, k_multiple=32, n_multiple=16, arithmetic="float8"),
    Kernel("float8-tensor-hipsparselt", "float8dq", "Float8Sparse2x4_1DData1DMetadataTensor", _MI350, "2:4",
           variants=(None, "tensor"), dtypes=_HALVES, k_multiple=32, n_multiple=32, arithmetic="float8"),
    Kernel("float8-training", "float8dq", "Float8Linear", _FLOAT8, training=True, dtypes=_BF16,
           k_multiple=16, n_multiple=16, arithmetic="float8"),
    Kernel("float8-training", "float8dq", "Float8Linear", _NOT_MPS, training=True,
           emulation=_NO_UNITS.format("float8")),
    Kernel("intx-weight", "intxwo", "IntxUnpackedToInt8Tensor", stored_bits=8, emulation=_UNPACKED),
    Kernel("intx-dynamic", "intxdq", "IntxUnpackedToInt8Tensor", stored_bits=8, emulation=_UNPACKED),
    Kernel("gemlite", "gemlitewo", "UIntxBitPackedTensor", _CUDA, dtypes=_HALVES, k_multiple=32, package="gemlite"),
    Kernel("mx", "mxfp8", "MXTensor", _MXFP8, dtypes=_BF16, n_multiple=16, arithmetic="float8"),
    Kernel("mx", "mxfp4", "MXTensor", _BLACKWELL, dtypes=_BF16, n_multiple=16, arithmetic="float4"),
    Kernel("mx", "mxfp8", "MXTensor", _NOT_MPS, dtypes=_BF16, emulation=_NO_UNITS.format("MXFP8"), compiles=False),
    Kernel("mx", "mxfp4", "MXTensor", _NOT_MPS, dtypes=_BF16, emulation=_NO_UNITS.format("MXFP4"), compiles=False),
    Kernel("nvfp4", "nvfp4", "NVFP4Tensor", _BLACKWELL, dtypes=_BF16, k_multiple=32, n_multiple=16,
           arithmetic="float4"),
    Kernel("nvfp4-emulated", "nvfp4", "NVFP4Tensor", _NOT_MPS, dtypes=("bfloat16", "float32"), n_multiple=16,
           emulation=_NO_UNITS.format("NVFP4")),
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
        needs = ", or ".join(each.hardware.description for each in candidates)
        capability = f", compute capability {device.sm / 10:.1f}" if device.sm else ""
        raise CaseSkipped(f"{title} needs {needs}. This is {device} ({device.name}{capability}).")
    if dtype not in kernel.dtypes:
        raise CaseSkipped(
            f"{title} on {device.type} needs {' or '.join(kernel.dtypes)}, not {dtype}. Change the dtype."
        )
    if (recipe.group or 0) > kernel.max_group:
        raise CaseSkipped(f"{title} on {device.type} has no kernel for that group. Use {kernel.max_group} or less.")
    if kernel.package and not version_of(kernel.package):
        raise CaseSkipped(f"{title} needs the {kernel.package} package. Run: pip install {kernel.package}")
    if compiled and not kernel.compiles:
        raise CaseSkipped(f"torch.compile cannot compile {title} on this {device.type}. See its eager row.")
    return kernel


def require_fit(kernel: Kernel, recipe: Recipe, sparsity: Sparsity | None, weights: Sequence[tuple[int, int]]) -> None:
    """For weights of shape (N, K). torchao leaves some misfits unquantized without a word."""
    block = sparsity.block if sparsity else 0
    k_multiple, n_multiple = max(kernel.k_multiple, recipe.group or 1, block), max(kernel.n_multiple, block)
    for n, k in weights:
        for letter, size, multiple in (("K", k, k_multiple), ("N", n, n_multiple)):
            if size % multiple:
                raise CaseSkipped(
                    f"The {kernel.name} kernel for {recipe.name} needs {letter} to be a multiple of {multiple}, "
                    f"and it is {size}. Pad it to {size + -size % multiple}, or choose another recipe."
                )


def require_rows_fit(kernel: Kernel, sparsity: Sparsity | None, rows: int) -> None:
    """The Triton block kernel cuts the input into equal tiles, and is wrong or fails unless they are powers of two."""
    if kernel.name != "block-triton" or not sparsity:
        return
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
            "baseline, or float8dq-tensor and float8dq-row, which stand for torchao's float8 training."
        )
    raise CaseSkipped(f"torchao has removed the sparse kernel for {recipe.name}. Use float8dq-row with semi-sparse.")
