import gc
import json
import time

import pytest
import torch
import transformers
from boards import QUANTIZATION
from every_study import whole_config
from support import measure, read_table, run_inline

from infersweep.measuring.devices import Device
from infersweep.models import quality
from infersweep.studies.generate import meters
from infersweep.studies.generate.speed import Generations

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = {"device": "cpu", "prompt_tokens": 8, "new_tokens": 3, "max_time_s": 0.01, "quality_tokens": 64}
CPU = Device("cpu", "test")


@pytest.fixture(autouse=True)
def _collect_only_new_objects():
    """As in a worker. Each case collects garbage several times, which would walk all of torch and transformers."""
    gc.freeze()


def saved(folder, model_type, **sizes):
    """A small model with random weights, and a real tokenizer."""
    config = transformers.AutoConfig.for_model(model_type, vocab_size=49152, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    sizes = {"hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 2}
    return saved(tmp_path_factory.mktemp("llama"), "llama", **sizes)


def generate(folder, model, expect=0, plots=False, **entry):
    run_inline(folder, {"generate": [{"name": "a", "model": str(model), **SHORT, **entry}]}, expect, plots)
    return read_table(folder / "results/tables/generate.csv")


@pytest.mark.slow
def test_a_real_model_loses_a_little_quality_and_most_of_its_bytes_and_joins_the_board(tmp_path):
    settings = {"recipes": ["baseline", "int8wo"], "dtype": "float32", "quality_tokens": 256}
    baseline, int8 = generate(tmp_path, SMOL, plots=True, **settings)
    # 134,515,008 parameters, of which the tied embedding has 28,311,552.
    assert int(baseline["weight_bytes"]) == 4 * 134_515_008
    assert int(int8["weight_bytes"]) == pytest.approx(4 * 28_311_552 + 106_203_456, rel=0.01)
    assert (int8["converted_layers"], baseline["converted_layers"]) == (str(30 * 7), "0")
    assert 0.001 < float(int8["kl"]) < 0.01
    assert 0.9 < float(int8["top1_agreement"]) < 1
    assert float(baseline["peak_memory_mb"]) - float(int8["peak_memory_mb"]) > 150
    assert float(int8["prefill_low_s"]) <= float(int8["prefill_s"]) <= float(int8["prefill_high_s"])
    board = {row[QUANTIZATION]: row for row in read_table(tmp_path / "results/tables/leaderboard.csv")}
    assert (board["torchao.8bit"]["kl"], board["Unquantized"]["kind"]) == (int8["kl"], "measured")
    assert (tmp_path / "results/plots/generate/a_recipes.png").exists()


def test_layers_that_a_kernel_refuses_are_counted_and_other_rows_say_why_they_are_missing(llama, tmp_path):
    rows = generate(tmp_path, llama, recipes=["int4wo-32", "int4wo-128", "intxwo-4-16", "marlin"])
    # The down projection's K of 80 is no multiple of 32, and no K is one of 128.
    assert (rows[0]["converted_layers"], rows[0]["linear_layers"]) == ("12", "14")
    assert "Only 12 of 14 layers" in rows[0]["note"]
    assert [row["kind"] or row["status"] for row in rows] == ["measured", "skipped", "emulated", "skipped"]
    assert "converts none" in rows[1]["reason"]
    assert [row["pareto"] for row in read_table(tmp_path / "results/tables/leaderboard.csv")].count("") == 1


def test_gpt2s_transposed_layers_are_converted(tmp_path):
    model = saved(tmp_path / "gpt2", "gpt2", n_embd=32, n_layer=2, n_head=2, n_positions=40)
    (row,) = generate(tmp_path, model, recipes=["int8wo"])
    assert (row["converted_layers"], row["converted_share"]) == ("8", "1")
    assert 0 < float(row["kl"]) < 1e-4
    assert "past the model's context of 40" in generate(tmp_path, model, 1, prompt_tokens=39)[0]["reason"]


def test_the_reference_dtype_is_the_users_then_the_checkpoints_then_float32(llama, tmp_path):
    def dtypes(stated, **entry):
        config = json.loads((llama / "config.json").read_text())
        (llama / "config.json").write_text(json.dumps(config | {"dtype": stated}))
        (row,) = generate(tmp_path, llama, **entry)
        return row["dtype"], row["reference_dtype"], row["dtype_source"], float(row["kl"]) > 0

    assert dtypes("bfloat16", dtype="fp32") == ("float32", "float32", "config", False)
    assert dtypes("bfloat16") == ("bfloat16", "bfloat16", "checkpoint", False)
    assert dtypes("bfloat16", reference_dtype="float32") == ("bfloat16", "float32", "checkpoint", True)
    assert dtypes(None) == ("float32", "float32", "default", False)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "remote code is never run"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "awq"}}, "already quantized"),
        ({"model_type": "llama"}, "tokenizer"),
    ],
)
def test_a_model_that_cannot_be_measured_is_a_failed_row_with_its_cause(tmp_path, config, words):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert words in generate(tmp_path, tmp_path, 1)[0]["reason"]


def test_kl_and_agreement_match_a_worked_example():
    reference, candidate = torch.tensor([[0.8, 0.2], [0.6, 0.4]] * 20), torch.tensor([[0.8, 0.2], [0.3, 0.7]] * 20)
    found = quality.compare([reference.log()], iter([candidate.log() + 5]))
    assert found["kl"].value == pytest.approx(0.192042 / 2, rel=1e-4)  # 0.6 ln 2 + 0.4 ln (4/7), at half the places.
    assert found["top1_agreement"].value == 0.5


def test_prefill_decoding_and_energy_are_told_apart(llama, monkeypatch):
    """On a clock that only the model moves: 2 s and 200 J for a prompt, 0.5 s and 50 J for a step."""
    model, now_s = transformers.AutoModelForCausalLM.from_pretrained(llama), [0.0]

    def tick(module, arguments, output):
        now_s[0] += 2 if arguments[0].shape[1] > 1 else 0.5

    model.get_input_embeddings().register_forward_hook(tick)
    monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
    runs = Generations(
        model, torch.ones(3, 8, dtype=torch.long), 5, CPU, meters.EnergyMeter("", lambda: 100 * now_s[0])
    )
    for _ in range(6):
        runs.time_one()
    assert {name: metric.value for name, metric in runs.metrics().items()} == pytest.approx(
        {"prefill_s": 2, "per_token_s": 0.5, "decode_tokens_per_s": 6, "end_to_end_s": 4, "tokens_per_kwh": 216_000}
    )


def test_rapl_counts_packages_once_and_across_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(meters, "RAPL", tmp_path)
    assert meters.energy_meter(CPU) is None
    for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "psys")):
        (folder := tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, text in {"name": name, "energy_uj": 9_000_000, "max_energy_range_uj": 10_000_000}.items():
            (folder / file).write_text(f"{text}\n")
    meter = meters.energy_meter(CPU)
    for counter in tmp_path.glob("*/energy_uj"):
        counter.write_text("2000000\n")
    assert meter.read_j() == 3


def test_a_static_recipe_is_calibrated_for_a_whole_model(tmp_path, llama):
    (row,) = generate(tmp_path, llama, recipes=["int8-static"], dtype="float32")
    assert (row["converted_layers"], 0 < float(row["kl"]) < 1e-3) == ("14", True)


@pytest.mark.gpu
def test_a_gpu_reports_its_allocators_peak(tmp_path):
    """In a worker: a CUDA context in pytest's own process would be another user of the GPU in later tests."""
    (entry,) = whole_config(tmp_path)["generate"]
    entry |= {"model": str(tmp_path / "model"), "device": "cuda", "dtype": "bfloat16"}
    (row,) = measure(tmp_path, {"generate": [entry]}, "--no-plots", study="generate")
    assert row["memory_kind"] == "allocator peak"
    assert int(row["weight_bytes"]) < 1e6 * float(row["peak_memory_mb"]) < 1e9
