import subprocess
import sys

import pytest
import yaml
from support import ROOT, matmul_config

from infersweep.config import load_config, parse_config
from infersweep.errors import InputError
from infersweep.orchestration.plan import make_plan
from infersweep.studies.matmul.cases import expand, pair_recipes
from infersweep.studies.matmul.shapes import ShapeSource


def cases_of(config):
    config = parse_config(config)
    return expand(config.matmul, config.machine).cases


def shapes(name, **keys):
    return [tuple(shape) for shape in ShapeSource(name=name, **keys).generate()]


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "llama": 4,
        "pow2": 5,
        "pow2_extended": 10,
        "small_sweep": 35,
        "sweep": 512,
        "llama4": 6,
        "deepseek_v3_236b": 4,
        "deepseek_v3_671b": 4,
        "qwen3_32b": 4,
        "gemma3_27b": 4,
    }.items(),
)
def test_generators_give_as_many_shapes_as_upstream(name, count):
    assert len(set(shapes(name))) == count


def test_generators_keep_upstreams_labels_and_order():
    assert shapes("llama")[0] == ("llama_attn.wqkv", 16384, 8192, 1280)
    assert shapes("pow2_extended", max_power=10) == [
        ("pow2_extended_0", 1024, 1024, 1024),
        ("pow2_extended_1", 1536, 1536, 1536),
    ]
    assert shapes("sweep")[:2] == [("sweep_0", 256, 256, 256), ("sweep_1", 256, 256, 512)]
    assert [shape[1:] for shape in shapes("small_sweep", min_power=1, max_power=2)] == [
        (2, 2, 2),
        (2, 2, 4),
        (2, 4, 4),
        (4, 4, 4),
    ]


def test_sparsity_pairs_as_upstream_in_a_fixed_order():
    assert pair_recipes(["int8wo", "marlin", "float8dq-row", "int8wo"], ["block", "semi-sparse"]) == [
        ("int8wo", None),
        ("marlin", None),
        ("float8dq-row", None),
        ("baseline", "block"),
        ("marlin", "semi-sparse"),
        ("float8dq-row", "semi-sparse"),
    ]


def test_a_sparsity_that_pairs_with_nothing_is_a_warning():
    config = parse_config(matmul_config(["int8wo"], [[1, 8, 8]], {"sparsity_config_recipe_names": ["semi-sparse"]}))
    assert "semi-sparse has no row" in make_plan(config).report.warnings[0]


def test_an_unquoted_2_4_and_null_items_mean_what_they_say():
    section = yaml.safe_load("sparsity_config_recipe_names: [2:4, null, None]")
    assert [case.spec["sparsity"] for case in cases_of(matmul_config(["baseline"], [[1, 8, 8]], section))] == [
        None,
        "2:4",
    ]


@pytest.mark.parametrize(
    ("keys", "modes"),
    [
        ({}, [None]),
        ({"use_torch_compile": True}, [None, "default"]),
        ({"torch_compile_mode": "max-autotune"}, [None, "max-autotune"]),
        ({"torch_compile_mode": "max-autotune", "use_torch_compile": False}, [None]),
        ({"compile": "max-autotune"}, [None, "max-autotune"]),
        ({"compile": "false"}, [None]),
        ({"torch_compile_mode": False}, [None]),
    ],
)
def test_compiling_adds_a_row_beside_the_eager_one(keys, modes):
    assert [case.spec["compile_mode"] for case in cases_of(matmul_config(["int8wo"], [[1, 8, 8]], **keys))] == modes


def test_a_key_follows_what_is_measured_and_nothing_else(monkeypatch):
    def key(section=None, top=None, **entry):
        return cases_of(
            matmul_config(["int8wo"], [[1, 8, 8]], {"timing": {}} | (section or {}), **entry) | (top or {})
        )[0].key

    same = {key(), key(name="renamed"), key({"timing": {"timeout_s": 9}}), key(high_precision_dtype="torch.bfloat16")}
    others = {
        key(top={"machine": "other"}),
        key({"timing": {"cache": "warm"}}),
        key(device="cuda"),
        key(model_type="ln_linear"),
    }
    monkeypatch.setattr("infersweep.execution.host.version_of", lambda package: "0.0")
    others.add(key(top={"machine": "upgraded"}))
    assert len(same) == 1
    assert len(same | others) == 6


@pytest.mark.parametrize(
    ("recipes", "entry", "message"),
    [
        (
            ["int8w0"],
            {},
            r"matmul.quantization_config_recipe_names\[0\]: unknown recipe 'int8w0'. Did you mean 'int8wo'",
        ),
        (
            ["int8wo"],
            {"devise": "cpu"},
            r"matmul.model_params\[0\].devise: unknown key 'devise'. Did you mean 'device'",
        ),
        (["int8wo"], {"device": "cdua"}, r"\].device: unknown device 'cdua'. Did you mean 'cuda'"),
        (["int8wo"], {"model_type": "ln_linear_sigmod"}, "Did you mean 'ln_linear_sigmoid'"),
        (["int8wo"], {"high_precision_dtype": "torch.bfloat"}, "Did you mean 'bfloat16'"),
        (["int8wo"], {"matrix_shapes": [{"name": "lama"}]}, r"matrix_shapes\[0\].name: .* Did you mean 'llama'"),
        (["int8wo"], {"matrix_shapes": [{"name": "custom"}]}, "custom needs shapes"),
        (
            ["int8wo"],
            {"matrix_shapes": [{"name": "custom", "shapes": [[1, 0, 8]]}]},
            r"shapes\[0\]\[1\]: .*than 0, got 0",
        ),
        (["int8wo"], {"matrix_shapes": [{"name": "custom", "shapes": [[1, True, 8]]}]}, "expected a number, got true"),
        (["int8wo"], {"matrix_shapes": [{"name": "custom", "shapes": [[1, 8]]}]}, r"at least 3 items.*\[1, 8\]"),
        (["int8wo"], {"matrix_shapes": [{"name": "pow2", "min_power": 15}]}, "min_power 15 is above max_power 14"),
        ([], {}, "has nothing to run"),
        (
            [f"intxwo-{bits}-0" for bits in range(1, 9)],
            {"matrix_shapes": [{"name": "sweep", "min_power": 0, "max_power": 24}]},
            "limit of 100,000 cases",
        ),
    ],
)
def test_a_bad_config_names_the_path_the_value_and_the_cure(recipes, entry, message):
    with pytest.raises(InputError, match=message):
        cases_of(matmul_config(recipes, [[1, 8, 8]], **entry))


def test_errors_in_torchaos_format_give_the_paths_that_the_user_wrote():
    with pytest.raises(InputError, match=r"\n  model_params\[0\].device: .*\n  outdir: .*'output_dir'"):
        parse_config({**matmul_config(["int8wo"], [[1, 8, 8]], device="gpu")["matmul"], "outdir": "x"})


def test_two_entries_cannot_share_a_name():
    config = matmul_config(["int8wo"], [[1, 8, 8]])
    config["matmul"]["model_params"] *= 2
    with pytest.raises(InputError, match="2 entries are named 'test'"):
        parse_config(config)


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_plan(path):
    assert make_plan(load_config(path)).shards


def test_planning_imports_nothing_heavy():
    code = (
        "import sys, pathlib, infersweep.orchestration.snakemake.pipeline;"
        "from infersweep import config; from infersweep.orchestration import plan;"
        "plan.make_plan(config.load_config(pathlib.Path('config/config.yaml')));"
        "print({'torch', 'transformers', 'pandas', 'matplotlib', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_blocks_that_differ_only_in_the_unused_n_are_one_measurement():
    first, second = cases_of(matmul_config(["int8wo"], [[2, 128, 8], [2, 128, 16]], model_type="transformer_block"))
    assert first.key == second.key
