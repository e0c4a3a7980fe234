"""What only a GPU's rows go through, brought about on the CPU."""

import json

import pytest
import torch
from support import matmul_config, measure_inline, read_table, records, run_inline

from infersweep.execution.supervisor import _Supervisor
from infersweep.studies.matmul import ceilings, profiling, run


@pytest.fixture
def steps(monkeypatch):
    """The CPU is profiled afterwards, as a GPU is. Gives the order of timings and profiles."""
    log, time, profile = [], run.time_against_baseline, profiling.kernel_names
    monkeypatch.setattr(run, "PROFILED_AFTERWARDS", ("cpu",))
    monkeypatch.setattr(run, "time_against_baseline", lambda *given: log.append("time") or time(*given))
    monkeypatch.setattr(profiling, "kernel_names", lambda *given: log.append("profile") or profile(*given))
    return log


def test_no_case_is_timed_after_a_profile(tmp_path, steps):
    config = matmul_config(["baseline", "int4wo-32"], [[1, 256, 256]], enable_profiler=True)
    rows = measure_inline(tmp_path, config)
    assert steps == ["time", "time", "profile", "profile"]
    assert "_weight_int4pack_mm" in rows[1]["kernels"]
    assert (tmp_path / "results" / rows[1]["profiler_json_path"]).is_file()


def test_a_run_that_is_stopped_before_its_profiles_times_nothing_again(tmp_path, steps, monkeypatch):
    config = matmul_config(["baseline"], [[1, 256, 256]])
    with monkeypatch.context() as patch:
        patch.setattr(_Supervisor, "_add_profile", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            run_inline(tmp_path, config)
    assert measure_inline(tmp_path, config)[0]["kernels"]
    assert steps == ["time", "profile"]


def test_a_graph_replay_says_so_and_is_compared_with_no_eager_row(tmp_path):
    config = matmul_config(["baseline", "int8wo", "int8dq"], [[1, 256, 256]]) | {"advise": {"min_sqnr_db": 20}}
    run_inline(tmp_path, config)
    for name, content in records(tmp_path).items():
        record = json.loads(content)
        speedup = {"baseline": 1, "int8wo": 1.5, "int8dq": 9}[record["spec"]["quantization"]]
        record["metrics"]["speedup"] |= dict.fromkeys(("value", "low", "high"), speedup)
        record["details"]["timer"] = "cuda-events" if speedup == 9 else "cuda-graph"
        (tmp_path / "results/cases/matmul" / name).write_text(json.dumps(record))
    rows = measure_inline(tmp_path, config, plots=True)
    assert [row["execution"] for row in rows] == ["graph replay", "graph replay", "eager"]
    assert rows[1]["case"] == "custom 1x256x256 int8wo graph replay"
    (answer,) = read_table(tmp_path / "results/tables/advice.csv")
    assert "graph replay: use int8wo" in answer["finding"]
    assert "int8dq (timed as eager)" in answer["assumptions"]
    ranked = read_table(tmp_path / "results/tables/matmul_by_recipe.csv")
    assert {row["quantization"]: row["verdict"] for row in ranked} == {
        "int8wo": "best",
        "baseline": "behind",
        "int8dq": "not ranked",
    }


def test_a_ceiling_that_ran_out_of_memory_is_not_stored(tmp_path, monkeypatch):
    product = ceilings._product

    def only_small(arithmetic, size, device):
        if size > 256:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return product(arithmetic, 8, device)

    monkeypatch.setattr(ceilings, "_product", only_small)
    (row,) = measure_inline(tmp_path, matmul_config(["baseline"], [[1, 256, 256]]), expect=1)
    assert row["reason"].startswith("Out of memory")
    stored = [json.loads(path.read_text())["name"] for path in tmp_path.glob("results/cases/matmul/ceilings/*")]
    assert stored == ["bandwidth"]
