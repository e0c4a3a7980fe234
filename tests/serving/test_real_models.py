"""Real tokenizers, a real model server and the real aiconfigurator."""

import itertools

import numpy as np
import pytest
from support import measure, read_table

from infersweep.servers.prompts import Prompts

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sweep(folder, *entries, expect=0):
    return measure(folder, {"serving": list(entries)}, "--no-plots", study="serving", expect=expect)


@pytest.mark.parametrize(
    ("model", "api"),
    [(SMOL, "chat"), ("google/flan-t5-small", "completions"), ("google-bert/bert-base-uncased", "completions")],
)
def test_prompts_have_the_length_that_transformers_counts(model, api):
    from transformers import AutoTokenizer

    tokenizer, prompts = AutoTokenizer.from_pretrained(model), Prompts(model, api)
    for isl in (31, 32, 64, 100, 5000):
        text = prompts.make(isl)
        if api == "chat":
            encoded = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
        else:
            encoded = tokenizer(text)
        assert len(encoded["input_ids"]) == isl


@pytest.mark.slow
def test_transformers_serve_is_launched_and_swept(tmp_path):
    decode = {"isl": [40], "osl": 6, "concurrency": [1], "samples": 1}
    entry = {"name": "smol", "model": SMOL, "launch": {"engine": "transformers", "device": "cpu"}, "decode": decode}
    short, long, too_long, decoding = sweep(
        tmp_path, entry | {"isl": [40, 600, 9000], "samples": 2, "warmup": 0}, expect=1
    )
    assert (short["prompt_tokens"], long["prompt_tokens"], long["template_tokens"]) == ("40", "600", "30")
    # Its role chunk comes before the prefill, so timing that would give a flat curve.
    assert float(long["ttft_ms"]) > 1.5 * float(short["ttft_ms"])
    assert "too long for the server" in too_long["reason"]
    assert "takes at most 8192" in too_long["reason"]
    assert (decoding["status"], float(decoding["output_tokens"]), decoding["dtype"]) == ("ok", 6, "float32")


def test_without_network_or_cache_the_entry_fails_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    (row,) = sweep(
        tmp_path, {"name": "smol", "model": SMOL, "launch": {"engine": "transformers"}, "isl": [64]}, expect=1
    )
    assert "Hugging Face cannot be reached" in row["reason"]


def estimate(name, model, system, engine="vllm", **keys):
    pytest.importorskip("aiconfigurator", reason="aiconfigurator does not support this Python")
    return {
        "name": name,
        "model": model,
        "estimate": {"backend": "aiconfigurator", "system": system, "engine": engine},
        **keys,
    }


@pytest.mark.slow
def test_aiconfigurators_own_figures_are_reproduced(samples, tmp_path):
    expected = read_table(samples / "serving/aic012_ttft.csv")
    groups = itertools.groupby(expected, lambda row: (row["model"], row["system"], row["backend"]))
    entries = [estimate(str(setting), *setting, isl=[int(row["isl"]) for row in rows]) for setting, rows in groups]
    rows = sweep(tmp_path, *entries)
    assert [float(row["ttft_ms"]) for row in rows] == pytest.approx(
        [float(row["context_latency_ms"]) for row in expected], rel=0.01
    )
    assert {row["kind"] for row in rows} == {"estimated"}


def test_an_estimate_makes_its_own_grid_and_refuses_what_cannot_run(tmp_path):
    small = estimate(
        "small", "meta-llama/Meta-Llama-3.1-8B", "h200_sxm", isl=[1024, 8192, 200_000], decode={"osl": 500}
    )
    large = estimate("large", "meta-llama/Meta-Llama-3.1-70B", "h100_sxm", isl=[128])
    rows = sweep(tmp_path, small, large, expect=1)
    assert "past the model's context of 131,072" in rows[2]["reason"]
    assert "does not fit h100_sxm at tp 1" in rows[-1]["reason"]
    # 141 GiB less 15 of weights and 3.5 of overhead, at 128 KiB for each token.
    decode = np.load(tmp_path / "results/serving/small/selected_decode_interpolation/raw_data.npz")
    assert decode["max_kv_tokens"][0] == pytest.approx((141 - 15 - 3.5) * 2**13, rel=0.01)
    assert 0.7 < decode["x_kv_usage"].max() <= 1
