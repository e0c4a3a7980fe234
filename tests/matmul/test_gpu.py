"""Run these on a machine with an NVIDIA GPU: pytest -m gpu"""

import pytest
import yaml
from support import ROOT, infersweep, matmul_config, measure

from infersweep.doctor.checks import one_recipe_of_each_kind

pytestmark = pytest.mark.gpu

RECIPES = one_recipe_of_each_kind()


@pytest.mark.parametrize("compiled", [False, True])
def test_every_recipe_runs_or_is_skipped(tmp_path, compiled):
    section = {"sparsity_config_recipe_names": ["semi-sparse", "block"]}
    config = matmul_config(
        RECIPES, [[1, 1024, 1024], [256, 1024, 1024]], section, device="cuda", use_torch_compile=compiled
    )
    good = [row for row in measure(tmp_path, config, "--no-plots") if row["status"] == "ok"]
    assert {row["quantization"] for row in good} >= {"baseline", "int8wo", "int8dq", "float8wo"}
    assert all(row["device"].startswith("cuda:") and row["sm_clock_mhz"] for row in good)
    assert good[0]["execution"] == "graph replay"
    assert all(row["kernels"] and row["driver"] for row in good)


def test_the_doctor_passes_and_our_time_is_within_5_percent_of_do_benchs(tmp_path):
    printed = infersweep(tmp_path, "doctor", "--device", "cuda")
    assert "fit to measure on" in printed
    assert "pass  timer " in printed


def test_a_cut_down_h100_example_runs(tmp_path):
    config = yaml.safe_load((ROOT / "config/examples/h100.yaml").read_text())
    layer = config["matmul"]["model_params"][0]
    layer["torch_compile_mode"], layer["matrix_shapes"][0]["shapes"] = "default", [[32, 4096, 6144]]
    assert {row["status"] for row in measure(tmp_path, config)} <= {"ok", "skipped"}


def test_training_and_both_profilers_run(tmp_path):
    keys = {"device": "cuda", "enable_profiler": True, "enable_memory_profiler": True}
    config = matmul_config(["baseline", "float8dq-row"], [[256, 1024, 1024]], {"benchmark_mode": "training"}, **keys)
    for row in measure(tmp_path, config, "--no-plots"):
        assert (tmp_path / "results" / row["memory_visualization_path"]).exists()
        assert int(row["peak_memory_bytes"]) >= 1024 * 1024 * 2  # The weight's gradient.


def test_sparse_kernels_take_a_blocks_three_dimensional_input(tmp_path):
    section = {"sparsity_config_recipe_names": ["semi-sparse", "block"]}
    config = matmul_config(
        ["baseline", "float8dq-row"], [[8, 1024, 1]], section, device="cuda", model_type="transformer_block"
    )
    assert len(measure(tmp_path, config, "--no-plots")) == 5
