"""The whole study, on small models with random weights."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import contents, matmul_config, measure_inline, read_table, run_inline

from infersweep.config import parse_config
from infersweep.errors import InputError
from infersweep.measuring.sampling import Budget
from infersweep.orchestration.plan import make_plan
from infersweep.records.record import Metric
from infersweep.studies.quantize import bench, speed
from infersweep.studies.quantize.text import read_parts

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}

# As a user would, without infersweep.
OWN_KL = """
import json, sys, torch, transformers
source, folder, windows = sys.argv[1:]
ids = torch.tensor(json.loads(windows))
load = transformers.AutoModelForCausalLM.from_pretrained
p, q = (load(each, dtype=torch.float32)(ids).logits.log_softmax(-1) for each in (source, folder))
print((p.exp() * (p - q)).sum(-1).mean().item())
"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    gc.freeze()
    monkeypatch.setattr(speed, "_BUDGET", Budget(0.5, 0.01))


@pytest.fixture(scope="module")
def tokenizer():
    text = [bench.CALIBRATION_TEXT.read_text()]
    return transformers.AutoTokenizer.from_pretrained(SMOL).train_new_from_iterator(text, 512, show_progress=False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, tokenizer):
    def save(model_type, **sizes):
        folder = tmp_path_factory.mktemp(model_type)
        transformers.set_seed(0)
        config = transformers.AutoConfig.for_model(model_type, vocab_size=512, initializer_range=0.1, **SIZES | sizes)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="module")
def llama(saved):
    return saved("llama", tie_word_embeddings=True)


def entry(model, **keys):
    return {"name": "a", "model": model, "device": "cpu", "tokens": 900, "max_kl": 0.01, **keys}


def search(folder, model, expect=0, plots=False, others=None, **keys):
    rows = measure_inline(folder, {"quantize": [entry(model, **keys)], **(others or {})}, "quantize", expect, plots)
    return {row["plan"]: row for row in rows}


@pytest.fixture(scope="module")
def searched(tmp_path_factory, llama):
    folder = tmp_path_factory.mktemp("searched")
    return folder / "results", search(folder, llama, plots=True, others={"advise": {"max_kl": 0.01}})


def test_the_mix_is_smaller_than_any_one_recipe_that_holds_the_budget(searched):
    results, rows = searched
    assert {plan: row["chosen"] for plan, row in rows.items()} == dict.fromkeys(rows, "false") | {"mixed": "true"}
    assert float(rows["int8wo"]["kl"]) < float(rows["mixed"]["kl"]) <= 0.01 < float(rows["int4wo-32"]["kl"])
    assert int(rows["mixed"]["weight_bytes"]) < int(rows["int8wo"]["weight_bytes"])
    (answer,) = read_table(results / "tables/advice.csv")
    assert (answer["question"], answer["answer"]) == ("model", "mixed")
    assert {path.name for path in results.glob("plots/quantize/*")} == {"a_front.png", "a_layers.png"}


def test_fused_layers_share_a_recipe_and_the_tied_embedding_has_one(searched):
    recipes = {row["layer"]: row["recipe"] for row in read_table(searched[0] / "quantize/a/layers.csv")}
    assert recipes["model.embed_tokens"] == "int8wo"
    for layer in (0, 1):
        assert len({recipes[f"model.layers.{layer}.self_attn.{each}_proj"] for each in "qkv"}) == 1
        assert len({recipes[f"model.layers.{layer}.mlp.{each}_proj"] for each in ("gate", "up")}) == 1


def test_summed_sensitivities_come_near_the_measured_kl(searched):
    results, rows = searched
    layers = read_table(results / "quantize/a/layers.csv")
    for recipe in ("int8wo", "int4wo-32"):
        predicted = sum(float(layer[f"sensitivity_{recipe}"] or 0) for layer in layers)
        assert predicted == pytest.approx(float(rows[recipe]["kl"]), rel=0.35)


def test_the_folder_loads_without_infersweep_and_has_the_bytes_and_the_kl(searched, llama):
    folder, mixed = searched[0] / "quantize/a/model", searched[1]["mixed"]
    stored = sum(each.nbytes for each in load_file(folder / "model.safetensors").values())
    assert stored == int(mixed["weight_bytes"]) + 512 * 2  # The tied head has the embedding's scales again.
    assert float(mixed["reloaded_kl"]) == pytest.approx(float(mixed["kl"]), rel=0.02)  # It is unpacked to 16 bits.
    windows = read_parts(bench.CALIBRATION_TEXT, transformers.AutoTokenizer.from_pretrained(folder), 900, None).testing
    command = [sys.executable, "-c", OWN_KL, llama, folder, json.dumps(windows)]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(float(mixed["kl"]), rel=1e-3)


def test_the_memory_and_generate_studies_take_the_folder(searched, tmp_path):
    folder, mixed = str(searched[0] / "quantize/a/model"), searched[1]["mixed"]
    short = {"device": "cpu", "prompt_tokens": 8, "new_tokens": 2, "max_time_s": 0.01}
    config = {"memory": [{"name": "a", "model": folder, "device": "L4", "context": 64}]}
    (row,) = measure_inline(tmp_path, config | {"generate": [{"name": "a", "model": folder, **short}]}, "generate")
    assert (row["recipe"], row["kernel"].count("+"), row["converted_layers"]) == ("mixed", 1, "15")
    assert 0.5 < float(row["kl"]) / float(mixed["kl"]) < 2  # On another text.
    (row,) = read_table(tmp_path / "results/tables/memory.csv")
    assert int(row["weight_bytes"]) == pytest.approx(int(mixed["weight_bytes"]), rel=0.01)


def test_a_new_budget_scores_nothing_and_measures_no_uniform_recipe_again(tmp_path, llama, monkeypatch):
    first = search(tmp_path, llama, save=False)
    monkeypatch.setattr(bench, "scores_of", None)
    second = search(tmp_path, llama, save=False, max_kl=0.03)
    assert second["int8wo"]["record"] == first["int8wo"]["record"]
    assert int(second["mixed"]["weight_bytes"]) < int(first["mixed"]["weight_bytes"])
    assert not (tmp_path / "results/quantize/a/model").exists()


@pytest.mark.parametrize(
    ("model_type", "recipes"),
    [
        ("gpt_neox", ["int8wo-32", "intxwo-5-32"]),
        ("gemma3_text", ["int8wo", "int4wo-32-hqq"]),
        ("qwen2", ["int8dq"]),
        ("mistral", ["float8wo", "float8dq-row"]),
    ],
)
def test_other_families_and_recipes_load_again_with_the_same_kl(tmp_path, saved, model_type, recipes):
    model = saved(model_type, num_key_value_heads=2, head_dim=32)
    mixed = search(tmp_path, model, recipes=recipes, max_kl=0.05, tokens=400)["mixed"]
    assert float(mixed["kl"]) > 0
    assert float(mixed["reloaded_kl"]) == pytest.approx(float(mixed["kl"]), rel=0.02, abs=2e-5)


def test_a_budget_that_no_plan_meets_says_so_and_saves_nothing(tmp_path, llama):
    summary = run_inline(tmp_path, {"quantize": [entry(llama, recipes=["int4wo-32", "int8wo"], max_kl=1e-7)]})
    rows = {row["plan"]: row for row in read_table(tmp_path / "results/tables/quantize.csv")}
    assert "No plan of a holds a KL of 1e-07. The nearest is" in summary
    assert (rows["mixed"]["chosen"], rows["mixed"]["kl"]) == ("false", rows["int8wo"]["kl"])
    assert not (tmp_path / "results/quantize/a/model").exists()


def test_the_least_time_follows_the_stored_timings_and_never_an_emulated_one(tmp_path, llama):
    recipes = ["baseline", "int8wo", "int4wo-32", "intxwo-4-32"]
    config = matmul_config(recipes[1:], [], device="cpu", matrix_shapes=[{"name": "model", "model": llama}])
    run_inline(tmp_path, config)
    for path in tmp_path.glob("results/cases/matmul/*.json"):
        record = json.loads(path.read_text())
        if speedup := {"int8wo": 3, "int4wo-32": 2, "intxwo-4-32": 9}.get(record["spec"].get("quantization")):
            record["metrics"]["speedup"]["value"] = speedup
            path.write_text(json.dumps(record))
    mixed = search(tmp_path, llama, plots=True, others=config, recipes=recipes, minimize="decode_time", max_kl=1)[
        "mixed"
    ]
    assert {row["recipe"] for row in read_table(tmp_path / "results/quantize/a/layers.csv")} == {"int8wo"}
    assert "intxwo-4-32 has no measured time" in mixed["note"]
    assert float(mixed["speedup_low"]) <= float(mixed["speedup"]) <= float(mixed["speedup_high"])


@pytest.mark.parametrize(("model_type", "sizes"), [("gpt2", {}), ("mixtral", {"num_key_value_heads": 2})])
def test_gpt2_and_fused_experts_are_searched_but_cannot_be_saved(tmp_path, saved, model_type, sizes):
    model, keys = saved(model_type, **sizes), {"recipes": ["int8wo"], "tokens": 200, "max_kl": 0.1}
    assert "Set save: false" in search(tmp_path, model, expect=1, **keys)["mixed"]["reason"]
    assert search(tmp_path, model, save=False, **keys)["mixed"]["chosen"] == "true"


def test_a_plan_that_misses_only_on_the_unseen_text_is_not_saved(tmp_path, llama, monkeypatch):
    real = bench.Bench.quality_of

    def worse_when_unseen(self, plan, part):
        return real(self, plan, part) | (
            {"kl": Metric(value=9, unit="nats", low=8, high=10)} if part == "testing" else {}
        )

    monkeypatch.setattr(bench.Bench, "quality_of", worse_when_unseen)
    assert search(tmp_path, llama, recipes=["int8wo"], tokens=200)["mixed"]["chosen"] == "false"
    assert "but not on unseen text" in (tmp_path / "results/summary.txt").read_text()
    assert not (tmp_path / "results/quantize/a/model").exists()


def test_where_no_recipe_fits_the_budget_the_model_is_left_alone(tmp_path, llama):
    assert "Ship a unquantized" in run_inline(tmp_path, {"quantize": [entry(llama, tokens=200, max_kl=1e-12)]})
    assert not (tmp_path / "results/quantize/a/model").exists()


def test_repeated_text_is_not_passed_off_as_unseen_and_the_ends_can_be_spared(tmp_path, llama):
    (text := tmp_path / "text.txt").write_text("The same few words come again. " * 200)
    search(tmp_path, llama, recipes=["int8wo"], text=str(text), embeddings=False)
    assert "100% of that text repeats the rest" in (tmp_path / "results/summary.txt").read_text()
    weights = load_file(tmp_path / "results/quantize/a/model/model.safetensors")
    assert weights["model.embed_tokens.weight"].dtype == torch.bfloat16


def test_the_saved_model_keeps_the_sources_files_and_survives_as_the_next_runs_input(tmp_path, llama):
    search(tmp_path, llama, recipes=["int8wo"], tokens=200)
    folder = tmp_path / "results/quantize/a/model"
    assert (folder / "tokenizer_config.json").read_bytes() == Path(llama, "tokenizer_config.json").read_bytes()
    before = contents(folder)
    run_inline(tmp_path, {"memory": [{"name": "a", "model": str(folder), "device": "L4", "context": 64}]})
    assert contents(folder) == before


def test_a_model_that_does_not_fit_is_refused_from_its_config_alone(tmp_path):
    transformers.LlamaConfig(hidden_size=16384, intermediate_size=2**17, num_hidden_layers=400).save_pretrained(
        tmp_path / "m"
    )
    assert "needs twice the model's size" in search(tmp_path, str(tmp_path / "m"), expect=1)["mixed"]["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"recipes": ["nf4"]}, "nf4 cannot be saved"), ({"minimize": "prefill_time"}, "Add to matmul.model_params")],
)
def test_a_search_that_cannot_work_stops_before_any_job(keys, message):
    with pytest.raises(InputError, match=message):
        make_plan(parse_config({"quantize": [entry(SMOL, **keys)]}))
