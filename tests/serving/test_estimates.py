"""The roofline and layer back ends, and what an entry takes from the other entries and studies."""

import json
import time

import pytest
import torch
from quirky_server import Quirky, serving
from support import ROOT, read_table, run_inline

from infersweep.config import parse_config
from infersweep.errors import InputError
from infersweep.estimators.config import EstimateSettings
from infersweep.estimators.layers import Layers
from infersweep.estimators.roofline import RooflineEstimator
from infersweep.measuring.devices import Device
from infersweep.models.catalogue import CATALOGUE

DENSE = str(ROOT / "config/demo/dense-30b.json")
TINY = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}


def saved(folder, model_type="llama", **sizes):
    folder.mkdir(exist_ok=True)
    config = {"model_type": model_type, "vocab_size": 1000, "num_hidden_layers": 12, "max_position_embeddings": 512}
    (folder / "config.json").write_text(json.dumps(config | TINY | sizes))
    return str(folder)


def roofline(model, **settings):
    return RooflineEstimator(str(model), EstimateSettings(backend="roofline", **settings))


def ms(outcome):
    return next(iter(outcome.metrics.values())).value


def test_the_floor_is_below_every_measured_point_of_an_h200(samples):
    floor = roofline(samples / "memory/models/llama-3.1-8b", device="H200", recipe="float8dq")
    shares = [
        ms(floor.prefill(int(row["prefill_isl"]))) / float(row["prefill_ttft"])
        for row in read_table(samples / "serving/llama31_8b_fp8_h200_vllm_prefill.csv")
    ]
    for row in read_table(samples / "serving/llama31_8b_fp8_h200_vllm_decode.csv"):
        context = int(float(row["y_context_length"]))
        streams = round(float(row["x_kv_usage"]) * 945_029 / context)
        shares.append(ms(floor.decode(context - 1, 2, streams)) / float(row["z_itl"]))
    assert len(shares) > 50
    assert 0.5 < max(shares) < 1


def test_the_floor_matches_a_worked_example(tmp_path):
    # A layer has 36,864 weights in matrices, and 64 cached values for each token. The head has 64,000.
    floor = roofline(saved(tmp_path), device="T4", dtype="float16")
    assert ms(floor.decode(99, 2, 3)) == pytest.approx(2 * (12 * 36_864 + 64_000 + 3 * 100 * 12 * 64) / 320e6)
    flops = 2 * 500 * 12 * 36_864 + 2 * 64_000 + 12 * 4 * 64 * 500**2 / 2
    assert ms(floor.prefill(500)) == pytest.approx(flops / 65e9)


def test_every_catalogue_device_has_a_floor_and_idle_experts_cost_nothing(tmp_path):
    dense = saved(tmp_path / "dense")
    sparse = saved(tmp_path / "sparse", "mixtral", intermediate_size=64, num_local_experts=16, num_experts_per_tok=2)
    routers = 12 * 16 * 64 / (12 * 36_864 + 64_000)
    for card in CATALOGUE:
        sparse_ms, dense_ms = (ms(roofline(model, device=card.name).decode(1, 2, 1)) for model in (sparse, dense))
        assert sparse_ms / dense_ms == pytest.approx(1 + routers, rel=1e-3)


@pytest.mark.parametrize(
    ("model_type", "sizes", "costs"),
    [
        ("llama", {}, [2] * 12),
        ("gemma3_text", {"head_dim": 16, "sliding_window": 8}, [2, 2, 2, 2, 2, 7] * 2),
        ("qwen3_moe", {"mlp_only_layers": [0], "num_experts": 4, "num_experts_per_tok": 2}, [9] + [3] * 11),
        ("gpt2", {"n_embd": 64, "n_layer": 12, "n_head": 4}, [2] * 12),
    ],
)
def test_layers_of_each_kind_are_projected_to_the_full_depth(tmp_path, monkeypatch, model_type, sizes, costs):
    """On a clock that only the layers move, each by its own number of milliseconds."""
    settings = EstimateSettings(backend="layer", dtype="float32", recipe="int8wo")
    estimator, now_s = Layers(saved(tmp_path, model_type, **sizes), settings, Device("cpu", "test"), 2), [0.0]
    model = estimator._skeleton.model
    layers = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    built = [layer for layer in layers if not next(layer.parameters()).is_meta]
    assert len(built) <= 5

    def tick(cost_ms):
        return lambda *_: now_s.__setitem__(0, now_s[0] + cost_ms / 1e3)

    for layer, cost_ms in zip(layers, costs, strict=True):
        if layer in built:
            layer.mlp.register_forward_hook(tick(cost_ms))
    monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
    assert ms(estimator.prefill(32)) == pytest.approx(sum(costs))
    assert ms(estimator.decode(32, 8, 3)) == pytest.approx(sum(costs))
    assert estimator._forward(1, 16).logits.isfinite().all()


def test_every_decode_sample_attends_to_the_same_length(tmp_path, monkeypatch):
    lengths, attend = [], torch.nn.functional.scaled_dot_product_attention

    def noting_the_length(query, keys, *rest, **options):
        lengths.append(keys.shape[-2])
        return attend(query, keys, *rest, **options)

    settings = EstimateSettings(backend="layer", dtype="float32", recipe="int8-static")
    estimator = Layers(saved(tmp_path), settings, Device("cpu", "test"), 4)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting_the_length)
    estimator.decode(32, 8, 2)
    assert set(lengths) == {35, 36}  # The prompt that fills the cache, then each step at 32 + 8 / 2.


def test_capacity_comes_from_the_memory_table_and_estimates_stand_beside_measurements(tmp_path, basics):
    model = saved(tmp_path / basics["model"])
    sweep = {"isl": [20, 40], "decode": {"isl": [20], "osl": 4, "concurrency": [1, 40], "samples": 1}}
    estimates = {"layers": {"backend": "layer", "device": "cpu"}, "floor": {"backend": "roofline", "device": "L4"}}
    with serving(Quirky(delay_s=0.02)) as url:
        entries = [basics | sweep | {"url": url, "samples": 2}]
        entries += [
            {"name": name, "model": model, "estimate": each, "isl": [30, 50]} for name, each in estimates.items()
        ]
        # 64 values of 2 bytes in each of 12 layers: 0.75 MiB holds 512 tokens, or 21 streams of 24.
        memory = {"name": "card", "model": model, "kv_budget_gib": 0.75 / 1024, "tp": [1, 2]}
        run_inline(tmp_path, {"serving": entries, "memory": [memory]}, plots=True)
    decode = [row for row in read_table(tmp_path / "results/tables/serving.csv") if row["phase"] == "decode"]
    assert [(row["status"], row["max_kv_tokens"]) for row in decode] == [("ok", "512"), ("skipped", "512")]
    assert decode[0]["max_kv_source"].startswith("memory: card")
    rows = read_table(tmp_path / "results/tables/serving_estimates.csv")
    assert [(row["estimate"], row["isl"], row["interpolated"]) for row in rows] == [
        ("layers", "30", "True"),
        ("floor", "30", "True"),
    ]
    assert float(rows[1]["error"]) == pytest.approx(-1, abs=0.01)
    assert (tmp_path / "results/plots/serving/layers_against_test.png").exists()


def test_an_estimate_of_a_local_model_makes_its_own_grid(tmp_path):
    model = saved(tmp_path / "model", max_position_embeddings=2048)
    entry = {"name": "a", "model": model, "estimate": {"backend": "roofline", "device": "T4"}, "decode": {}}
    run_inline(tmp_path, {"serving": [entry]})
    rows = read_table(tmp_path / "results/tables/serving.csv")
    assert (rows[0]["isl"], rows[16]["isl"], rows[-1]["concurrency"]) == ("100", str(2048 - 512), "2000")


def test_a_hybrid_models_state_counts_against_its_batch(samples, tmp_path):
    model, lengths = str(samples / "memory/models/qwen3.5-27b"), {"avg_input_length": 128, "max_output_length": 128}
    entry = {"model": model, "estimate": {"backend": "roofline", "device": "H200"}, "isl": [128], "decode": {}}
    memory = {"name": "a", "model": model, "device": "H200", **lengths}
    advise = {"isl": 128, "osl": 128, "itl_ms": 1000}
    run_inline(tmp_path, {"serving": [entry | {"name": "a"}], "memory": [memory], "advise": advise})
    (sized,), (answer,) = (read_table(tmp_path / f"results/tables/{name}.csv") for name in ("memory", "advice"))
    assert int(answer["answer"]) == pytest.approx(int(sized["max_batch_lb"]), rel=0.01)


def test_a_model_too_large_for_the_card_has_no_floor(tmp_path):
    entry = {"name": "a", "model": DENSE, "estimate": {"backend": "roofline", "device": "n150"}, "isl": [8]}
    assert "does not fit Tenstorrent-n150 at tp 1" in run_inline(tmp_path, {"serving": [entry]}, expect=1)


@pytest.mark.parametrize(
    ("estimate", "words"),
    [
        ({"backend": "roofline"}, "needs device"),
        ({"backend": "roofline", "device": "H100-SXN"}, "Did you mean 'H100-SXM'"),
        ({"backend": "layer", "tp": 2}, "does not use tp"),
        ({"backend": "layer", "device": "H100"}, "unknown device"),
        ({"backend": "aiconfigurator"}, "needs system"),
    ],
)
def test_a_back_end_takes_only_its_own_keys(estimate, words):
    with pytest.raises(InputError, match=words):
        parse_config({"serving": [{"name": "a", "model": "a/b", "estimate": estimate}]})
