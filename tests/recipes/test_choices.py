import pytest

from infersweep.errors import CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.recipes.kernels import KERNELS, choose_kernel, require_fit, require_rows_fit
from infersweep.recipes.names import FORMS, parse_recipe, parse_sparsity

DEVICES = {
    "cpu": Device("cpu", "cpu"),
    "mps": Device("mps", "M3"),
    "xpu": Device("xpu", "Arc", 0),
    "MI300": Device("cuda", "MI300X", 0, gfx="gfx942"),
    **{
        name: Device("cuda", name, 0, sm=sm)
        for name, sm in {"T4": 75, "A100": 80, "L4": 89, "H100": 90, "B200": 100}.items()
    },
}


def choose(name, device, dtype="bfloat16", **options):
    recipe, _, sparsity = name.partition("+")
    return choose_kernel(
        parse_recipe(recipe), parse_sparsity(sparsity) if sparsity else None, DEVICES[device], dtype, **options
    )


@pytest.mark.parametrize(
    ("name", "bits", "group", "variant"),
    [
        ("int4wo-128-hqq", 4, 128, "hqq"),
        ("int8wo", 8, None, None),
        ("float8dq-row", 8, None, "row"),
        ("int8_dynamic_activation_intx_weight-3-0-True", 3, None, "true"),
        ("int8_dynamic_activation_intx_weight-4-32-False", 4, 32, None),
        ("gemlitewo", 4, 64, None),
        ("gemlitewo-4-128", 4, 128, None),
        ("gemlitewo-8", 8, None, None),
    ],
)
def test_a_name_gives_its_parameters(name, bits, group, variant):
    recipe = parse_recipe(name)
    assert (recipe.bits, recipe.group, recipe.variant) == (bits, group, variant)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("int8w0", "int8wo"),
        ("float8dq-rows", "float8dq-row"),
        ("int4wo-33", "int4wo-32"),
        ("INT8DQ", "int8dq"),
        ("int4wo", "int4wo-64"),
        ("fp8", "float8wo"),
        ("int8wo\n", "int8wo"),
    ],
)
def test_a_misspelt_name_is_refused_with_the_nearest(name, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        parse_recipe(name)


def test_every_suggestion_is_itself_valid():
    assert all(parse_recipe(example).family == form.family for form in FORMS for example in form.examples)


@pytest.mark.parametrize(
    ("name", "device", "tensor", "emulated"),
    [
        ("int4wo-32", "cpu", "Int4OpaqueTensor", False),
        ("int4wo-32-hqq", "A100", "Int4TilePackedTo4dTensor", False),
        ("int4wo-256", "H100", "Int4TilePackedTo4dTensor", False),
        ("int4wo-32", "xpu", "Int4PlainInt32Tensor", False),
        ("float8dq", "L4", "Float8Tensor", False),
        ("float8dq-row", "MI300", "Float8Tensor", False),
        ("float8dq+2:4", "H100", "Float8Sparse2x4_2DData2DMetadataTensor", False),
        ("baseline+semi-sparse", "A100", "SparseSemiStructuredTensor", False),
        ("mxfp8", "H100", "MXTensor", True),
        ("mxfp8", "B200", "MXTensor", False),
        ("nvfp4", "H100", "NVFP4Tensor", True),
        ("nvfp4", "B200", "NVFP4Tensor", False),
        ("intxwo-4-32", "H100", "IntxUnpackedToInt8Tensor", True),
    ],
)
def test_the_kernel_follows_the_hardware(name, device, tensor, emulated):
    kernel = choose(name, device)
    assert (kernel.tensor, bool(kernel.emulation)) == (tensor, emulated)


@pytest.mark.parametrize(
    ("name", "device", "options", "reason"),
    [
        ("int4wo-32", "T4", {}, r"8\.0 or newer.*T4, compute capability 7\.5"),
        ("int4wo-32", "H100", {"dtype": "float16"}, "needs bfloat16, not float16"),
        ("int4wo-256", "cpu", {}, "128 or less"),
        ("int4wo-32", "mps", {}, "needs a CPU"),
        ("float8dq-tensor", "A100", {}, r"8\.9 or newer"),
        ("float8dq+2:4", "B200", {}, r"capability 9\.0"),
        ("float8dq-tensor+2:4", "H100", {}, "MI350"),
        ("baseline+2:4", "cpu", {}, "needs an NVIDIA GPU"),
        ("int8dq+semi-sparse", "H100", {}, "removed.*Use float8dq-row with semi-sparse"),
        ("marlin+semi-sparse", "H100", {}, "removed marlin. Use int4wo-128"),
        ("fp6", "cpu", {}, "removed fp6. Use float8wo"),
        ("uintx-3-64-hqq", "cpu", {}, "Use intxwo-3-64-asym"),
        ("gemlitewo", "cpu", {}, "needs a CUDA GPU"),
        ("mxfp8", "cpu", {"compiled": True}, "cannot compile"),
        ("int8wo", "H100", {"training": True}, "no backward pass"),
    ],
)
def test_what_cannot_run_is_skipped_with_the_cure(name, device, options, reason):
    with pytest.raises(CaseSkipped, match=reason):
        choose(name, device, **options)


@pytest.mark.parametrize(
    ("name", "device", "n", "k", "reason"),
    [
        ("int4wo-128", "H100", 576, 576, "K to be a multiple of 128, and it is 576. Pad it to 640"),
        ("float8dq", "H100", 1000, 1024, "N to be a multiple of 16"),
        ("int8dq", "A100", 1024, 100, "K to be a multiple of 8"),
    ],
)
def test_shapes_that_torchao_would_quietly_pass_over_are_skipped(name, device, n, k, reason):
    with pytest.raises(CaseSkipped, match=reason):
        require_fit(choose(name, device), parse_recipe(name), None, [(n, k)])


def test_the_triton_block_kernel_gets_only_row_counts_that_it_can_tile():
    kernel = next(each for each in KERNELS if each.name == "block-triton")
    for rows in (1, 5, 16, 32, 64, 192, 4096):
        require_rows_fit(kernel, parse_sparsity("block"), rows, DEVICES["H100"])
    for rows in (24, 48, 100, 200, 1000):
        with pytest.raises(CaseSkipped, match=f"cannot tile {rows} rows"):
            require_rows_fit(kernel, parse_sparsity("block"), rows, DEVICES["H100"])
