from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torchao
from torch import nn

from infersweep.errors import CaseFailed
from infersweep.measuring.devices import Device
from infersweep.recipes.calibration import input_peaks
from infersweep.recipes.configs import torchao_config
from infersweep.recipes.convert import convert_
from infersweep.recipes.kernels import KERNELS, choose_kernel
from infersweep.recipes.names import FORMS, parse_recipe, parse_sparsity
from infersweep.recipes.pruning import prune_
from infersweep.recipes.storage import separate_copy
from infersweep.studies.matmul.accuracy import sqnr_db

CPU = Device("cpu", "cpu")


def model(k=256, n=256):
    return nn.Sequential(nn.Linear(k, n, bias=False, dtype=torch.bfloat16))


def convert(layers, name, **changes):
    recipe = parse_recipe(name)
    convert_(layers, replace(choose_kernel(recipe, None, CPU, "bfloat16"), **changes), recipe, None)
    return layers


def test_a_weight_that_torchao_leaves_alone_is_caught():
    with pytest.raises(CaseFailed, match="left a 256x576 weight as Parameter"):
        convert(model(k=576), "int4wo-128")


def test_a_weight_that_takes_too_many_bytes_is_caught():
    # A byte for each weight and three for each row's scale and zero point, where four bits are claimed.
    with pytest.raises(CaseFailed, match="stores a 256x256 weight in 66,304 bytes"):
        convert(model(), "intxwo-4-0", stored_bits=None)


def test_converting_leaves_the_global_compiler_flags_alone():
    before = torch._inductor.config.get_config_copy()
    for name in ("int8wo", "int8dq", "int4wo-32", "float8wo"):
        convert(model(), name)
    assert torch._inductor.config.get_config_copy() == before


def test_a_copy_shares_no_memory_and_gives_the_same_output():
    original = convert(model(), "int8wo")
    copy = separate_copy(original)
    rows = torch.randn(2, 256, dtype=torch.bfloat16)
    assert copy[0].weight.qdata.data_ptr() != original[0].weight.qdata.data_ptr()
    assert torch.equal(copy(rows), original(rows))


@pytest.mark.parametrize(
    "kernel", [each for each in KERNELS if each.family != "baseline" and not each.training], ids=lambda each: each.name
)
def test_torchao_accepts_the_config_of_every_kernel_gpu_ones_included(kernel):
    from torchao.quantization.transform_module import _QUANTIZE_CONFIG_HANDLER

    example = next(form.examples[0] for form in FORMS if form.family == kernel.family)
    peak = torch.tensor(4.0) if kernel.is_static else None
    assert type(torchao_config(kernel, parse_recipe(example), peak)) in _QUANTIZE_CONFIG_HANDLER


@pytest.mark.parametrize(("name", "least_db"), [("int8-static", 35), ("float8-static", 26)])
def test_a_static_recipe_takes_its_scale_from_the_calibration_and_clips_beyond_it(name, least_db):
    torch.manual_seed(0)
    dense, rows = model(), torch.randn(64, 256, dtype=torch.bfloat16)
    kernel, layers = next(each for each in KERNELS if each.name == name), separate_copy(dense)
    convert_(layers, kernel, parse_recipe(name), None, peaks=input_peaks(layers, lambda: layers(rows)))
    usual_db, beyond_db = (sqnr_db(dense(each).float(), layers(each)) for each in (rows, 10 * rows))
    assert usual_db > least_db > 10 > beyond_db


def test_every_tensor_type_in_the_table_exists():
    sources = [*Path(torchao.__file__).parent.rglob("*.py"), Path(torch.sparse.semi_structured.__file__)]
    code = "".join(path.read_text() for path in sources)
    assert {each.tensor for each in KERNELS if f"class {each.tensor}(" not in code} == {"Parameter", "Linear"}


def test_2_4_pruning_keeps_the_two_largest_of_every_four():
    weight = torch.tensor([[1.0, -4, 3, 2, 8, 7, -6, 5], [0.1, 0.2, 0.3, 0.4, -9, 1, 2, -9]])
    assert prune_(weight, parse_sparsity("2:4"), 0.9) == 0.5
    assert torch.equal(weight, torch.tensor([[0, -4, 3, 0, 8, 7, 0, 0], [0, 0, 0.3, 0.4, -9, 0, 0, -9]]))


def test_block_pruning_zeroes_the_weakest_whole_blocks():
    ones = torch.ones(16, 16)
    weight = torch.kron(torch.tensor([[1.0, -8, 3, 2], [7, 4, 5, 6]]), ones)
    assert prune_(weight, parse_sparsity("block-16"), 0.75) == 0.25
    assert torch.equal(weight, torch.kron(torch.tensor([[0.0, -8, 0, 0], [7, 0, 0, 0]]), ones))
