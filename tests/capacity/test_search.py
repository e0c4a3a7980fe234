"""Searching a model's cards and layouts."""

import importlib.util
import json

import pytest
from support import ROOT

MODEL = str(ROOT / "config/demo/dense-30b.json")
CHAT = {"traffic": {"isl": 1024, "osl": 16}, "slo": {"ttft_ms": 4000, "percentile": 50}, "requests_per_s": 40}
OWN_CARD = {"devices": [{"name": "mine", "memory_gib": 24, "tflops": 100, "gbps": 1000}]}


def test_only_layouts_that_fit_are_searched_and_a_roofline_says_what_it_is(plan):
    """The weights are some 60 GB, so it takes four cards of 24 GiB."""
    rows, summary = plan({"model": MODEL, "device": "mine", "max_cards": 4}, others=OWN_CARD, **CHAT)
    by_layout = {(row["tp"], row["pp"]): row for row in rows}
    assert set(by_layout) == {("4", "1"), ("2", "2"), ("1", "4")}
    assert {row["basis"] for row in rows} == {"floor"}
    assert "at the physical limit, which no server reaches" in summary
    assert "so plan for at least" in summary
    # 30 billion weights take two operations each for a token, and four cards do 400 trillion a second.
    assert float(by_layout["4", "1"]["saturation_per_s"]) == pytest.approx(400e12 / 60e9 / 1040, rel=0.15)
    assert "--tensor-parallel-size 4" in by_layout["4", "1"]["command"]


def test_a_pipelines_lower_bound_does_not_count_on_overlap(plan):
    (row,), _ = plan({"model": MODEL, "device": "mine", "tp": 1, "pp": 4}, others=OWN_CARD, **CHAT)
    one_cards_worth_per_s = 100e12 / 60e9 / 1040
    assert float(row["max_rate_low_per_s"]) < one_cards_worth_per_s < float(row["max_rate_per_s"]) / 2


def test_a_layout_that_was_asked_for_says_why_it_does_not_fit(plan):
    rows, _ = plan({"model": MODEL, "device": "mine", "tp": [1, 4, 5], "pp": 1}, others=OWN_CARD, **CHAT)
    assert [(row["tp"], row["status"]) for row in rows] == [("4", "ok"), ("5", "skipped"), ("1", "skipped")]
    assert "does not fit 1 card" in rows[2]["reason"]


def test_a_bad_model_costs_only_itself(plan, one_at_a_time, tmp_path):
    (bad := tmp_path / "config.json").write_text(json.dumps({"model_type": "no-such-type"}))
    rows, _ = plan({"model": str(bad), "device": "H100"}, one_at_a_time(100), expect=1)
    assert [row["status"] for row in rows] == ["ok", "failed"]


def test_ranks_that_share_experts_add_their_cards_work(plan, samples):
    candidate = {"model": str(samples / "memory/models/qwen3-30b-a3b"), "device": "H20", "tp": 1, "pp": 1, "dp": [1, 4]}
    rows, _ = plan(candidate, **CHAT)
    saturation_per_s = {(row["dp"], row["ep"]): float(row["saturation_per_s"]) for row in rows}
    assert saturation_per_s["4", "4"] == pytest.approx(4 * saturation_per_s["1", "1"], rel=0.1)


@pytest.mark.skipif(not importlib.util.find_spec("aiconfigurator"), reason="aiconfigurator is not installed")
def test_measured_kernels_rank_before_a_roofline_however_cheap(plan, samples, tmp_path):
    (model := tmp_path / "my-model.json").write_bytes((samples / "memory/models/qwen3-8b/config.json").read_bytes())
    candidate = {"model": str(model), "device": ["H20", "H100"], "max_cards": 1}
    rows, summary = plan(candidate, prices={"H100": 100, "H20": 1}, **CHAT)
    assert [(row["device"], row["basis"]) for row in rows] == [("H100-SXM", "estimate"), ("H20", "floor")]
    assert "by estimate" in summary
    # Its 7 billion weights in layers, on 989 TFLOPS at the very most.
    assert 0.4 < float(rows[0]["saturation_per_s"]) / (989e12 / 14e9 / 1040) < 1
