"""Run these on a machine with an NVIDIA GPU: pytest -m gpu"""

import pytest
import torch
import yaml
from support import ROOT, infersweep, matmul_config, measure

from infersweep.doctor.checks import all_checks

pytestmark = pytest.mark.gpu

RECIPES = [check.recipe for check in all_checks() if check.title == check.recipe]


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


def test_the_doctor_passes(tmp_path):
    assert "fit to measure on" in infersweep(tmp_path, "doctor", "--device", "cuda")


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


def test_the_time_agrees_with_tritons_do_bench(tmp_path):
    from triton.testing import do_bench

    config = matmul_config(["baseline"], [[4096, 4096, 4096]], {"timing": {}}, device="cuda:0")
    (row,) = measure(tmp_path, config, "--no-plots")
    rows, weight = torch.randn(2, 4096, 4096, dtype=torch.bfloat16, device="cuda:0")
    peer_ms = do_bench(lambda: rows @ weight.t(), warmup=250, rep=500, return_mode="median")
    assert float(row["time_ms"]) == pytest.approx(peer_ms, rel=0.05)


def test_sparse_kernels_take_a_blocks_three_dimensional_input(tmp_path):
    section = {"sparsity_config_recipe_names": ["semi-sparse", "block"]}
    config = matmul_config(
        ["baseline", "float8dq-row"], [[8, 1024, 1]], section, device="cuda", model_type="transformer_block"
    )
    assert len(measure(tmp_path, config, "--no-plots")) == 5
