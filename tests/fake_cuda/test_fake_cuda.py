"""The CUDA path's kernel choice, conversion and forward pass, on fake tensors. Nothing here has values or a time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
CARDS = (80, 89, 90, 100)
FROM_89, HOPPER, BLACKWELL = (89, 90, 100), (90,), (100,)
# From torchao's documentation: the cards on which each recipe is native, and the product that it then launches.
NATIVE = {
    "baseline": (CARDS, "aten.mm"),
    "baseline+2:4": (CARDS, "semi_structured.cusparselt_mm"),
    "int8wo": (CARDS, "aten.mm"),
    "int8wo-32": (CARDS, "aten.mm"),
    "int8dq": (CARDS, "aten._int_mm"),
    "int8-static": (CARDS, "aten._int_mm"),
    "int4wo-128": (CARDS, "aten._weight_int4pack_mm"),
    "int4wo-128-plain": (HOPPER, "mslk.bf16i4bf16_rowwise"),
    "int4wo-128-preshuffled": (HOPPER, "mslk.bf16i4bf16_shuffled"),
    "float8wo": (CARDS, "aten.mm"),
    "float8dq": (FROM_89, "aten._scaled_mm"),
    "float8dq-row": (FROM_89, "aten._scaled_mm"),
    "float8dq-row+2:4": (HOPPER, "torchao.rowwise_scaled_linear_sparse_cutlass_f8f8"),
    "float8dq-block": (FROM_89, "stand_in.blockwise_fp8_gemm"),
    "float8dq-int4": (HOPPER, "mslk.f8i4bf16_shuffled"),
    "float8dq-int4-plain": (HOPPER, "mslk.f8i4bf16_rowwise"),
    "float8-static": (FROM_89, "aten._scaled_mm"),
    "intxwo-4-32": ((), ""),
    "int8_dynamic_activation_intx_weight-4-32-true": ((), ""),
    "mxfp8": (BLACKWELL, "aten._scaled_mm"),
    "mxfp4": (BLACKWELL, "aten._scaled_mm_v2"),
    "nvfp4": (BLACKWELL, "aten._scaled_mm"),
    "nvfp4wo": (CARDS, "aten.mm"),
    "nf4": (CARDS, "aten.mm"),
}
NATIVE_IN_TRAINING = {"float8dq": FROM_89, "float8dq-row": FROM_89, "rowwise_with_gw_hp": FROM_89, "mxfp8": BLACKWELL}

pytestmark = pytest.mark.skipif(
    torch.backends.cuda.is_built() and torch.cuda.is_available(), reason="a real GPU is here"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    guard, home = tmp_path_factory.mktemp("fake") / "guard.so", Path(torch.__file__).parent
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-lc10", "-o", guard]
    subprocess.run(["g++", HERE / "device_guard.cpp", *options], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "fake_card.py", guard], **pipes) as card:

        def ask(name, sm, **keys):
            recipe, _, sparsity = name.partition("+")
            case = {"quantization": recipe, "sparsity": sparsity or None, "sm": sm, **keys}
            print(json.dumps(case), file=card.stdin, flush=True)
            return json.loads(card.stdout.readline())

        yield ask


@pytest.mark.parametrize("compile_mode", [None, "default"])
@pytest.mark.parametrize("name", NATIVE)
def test_a_recipe_launches_its_own_product_where_it_is_native_and_never_fails(run, name, compile_mode):
    cards, product = NATIVE[name]
    for sm in CARDS:
        result = run(name, sm, compile_mode=compile_mode)
        if sm in cards and (name, compile_mode) != ("mxfp4", "default"):
            assert (result["status"], result.get("is_emulated")) == ("ok", False), (sm, result)
            assert result["output"] == [[32, 256], "torch.bfloat16", "cuda:0"]
            assert product in result["ops"]
        else:
            assert result["status"] == "skipped" or result.get("is_emulated"), (sm, result)


@pytest.mark.parametrize("name", NATIVE)
def test_one_row_and_a_blocks_three_dimensions_run_or_are_skipped(run, name):
    for sm in NATIVE[name][0][-1:]:
        assert run(name, sm, m=1)["output"][0] == [1, 256]
        assert run(name, sm, m=1, compile_mode="default")["status"] != "failed"
        assert run(name, sm, m=2, model_type="transformer_block")["output"][0] == [2, 16, 256]


@pytest.mark.parametrize("name", NATIVE_IN_TRAINING)
def test_a_training_recipes_forward_pass_is_native_or_emulated(run, name):
    for sm in CARDS:
        result = run(name, sm, mode="training")
        is_native = sm in NATIVE_IN_TRAINING[name]
        assert (result.get("is_emulated"), "aten._scaled_mm" in result.get("ops", ())) == (not is_native, is_native)


@pytest.mark.parametrize(
    ("plant", "name", "sm", "keys", "cause"),
    [
        ("any dtype", "int4wo-128", 90, {"dtype": "float16"}, "bfloat16"),
        ("any dtype", "float8dq-row", 90, {"dtype": "float32"}, "bfloat16"),
        ("any M", "int8dq", 90, {"m": 16, "compile_mode": "default"}, "more than 16 rows"),
        ("any K", "int8dq", 80, {"k": 100}, "multiples of 8"),
        ("any K", "float8dq", 90, {"k": 200}, "not Float8Tensor"),
        ("any K", "baseline+2:4", 80, {"k": 200}, "not supported"),
        ("any card", "float8dq-row", 80, {}, "8.9"),
        ("any card", "int4wo-128-preshuffled", 89, {}, "9.0a"),
        ("any card", "mxfp8", 90, {}, "10.0"),
        ("any card", "mxfp4", 120, {}, "10.x"),
        ("all compile", "mxfp4", 100, {"compile_mode": "default"}, "scale_a must have"),
    ],
)
def test_a_misuse_fails_once_our_own_check_is_taken_away(run, plant, name, sm, keys, cause):
    guarded = run(name, sm, **keys)
    assert guarded["status"] == "skipped" or guarded["is_emulated"]
    planted = run(name, sm, plant=plant, **keys)
    assert planted["status"] == "failed"
    assert cause in planted["reason"]
