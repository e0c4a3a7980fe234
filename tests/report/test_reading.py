"""Sentences and plots, as their reader meets them."""

import os
import warnings

import pytest
from matplotlib import font_manager
from PIL import Image
from support import ROOT, matmul_config, run_inline

from infersweep.outputs import plotting
from infersweep.records.record import Host

MODEL = str(ROOT / "config/demo/dense-30b.json")


@pytest.fixture
def saved_figures(monkeypatch):
    figures = {}
    monkeypatch.setattr(plotting, "save", lambda figure, path: figures.update({path.name: figure}))
    return figures


def test_chinese_is_drawn_with_an_installed_font(tmp_path):
    if not any(font_manager.get_font(path).get_char_index(ord("模")) for path in font_manager.findSystemFonts()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a Chinese font")
    figure, (axes,) = plotting.panels(1, "Which?", "模型")
    axes.set_yticks([0], ["测试"])
    plotting.save(figure, tmp_path / "a.png")
    assert "Warning" not in Image.open(tmp_path / "a.png").info
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # matplotlib warns of each box that it draws.
        figure.savefig(tmp_path / "again.png")


def test_a_letter_that_no_font_has_gives_a_warning(tmp_path):
    summary = run_inline(
        tmp_path, {"opdumps": [{"name": "\U00012000\U0002ebe0", "synthetic": {"layers": 2}}]}, plots=True
    )
    assert summary.count("Warning: no installed font has") == 1


def test_many_deployments_are_summed_up_by_their_best_and_all_cards_share_a_panel(tmp_path, saved_figures):
    cards = ["L40S", "A100-SXM-80GB", "H20", "H200-SXM"]
    entry = {"name": "a", "model": MODEL, "device": cards, "tp": [8, 4, 2], "context": "8k"}
    summary = run_inline(tmp_path, {"memory": [entry]}, plots=True)
    # The last card has the most memory, and more cards spread the weights further.
    assert "the fewest cards are with dense-30b, H200-SXM, tp 2" in summary
    assert "the most users for each card are with dense-30b, H200-SXM, tp 8" in summary
    figure = saved_figures["a_batch_vs_context.png"]
    assert [axes.get_title() for axes in figure.axes] == [f"dense-30b, tp {tp}" for tp in (8, 4, 2)]
    assert [text.get_text().split()[0] for text in figure.legends[0].get_texts()] == cards


def test_rows_that_share_a_timing_count_it_once_and_the_roofline_names_its_ceilings(tmp_path, saved_figures):
    config = matmul_config(["baseline"], [[1, 8, 8]], device="cpu")
    entries = config["matmul"]["model_params"]
    entries.append(entries[0] | {"name": "twin"})
    assert "2 cases: 1 measured, 1 the same as another" in run_inline(tmp_path, config, plots=True)
    (axes,) = saved_figures["test_roofline.png"].axes
    assert [text.get_text().split()[0] for text in axes.texts] == ["memory:", "compute:"]


def test_a_full_stop_in_a_name_does_not_end_a_decision(tmp_path):
    run_inline(tmp_path, {"opdumps": [{"name": "Dec. Run", "synthetic": {"layers": 2}}]}, plots=True)
    assert "<span>Dec. Run (synthetic): Matmul takes" in (tmp_path / "results/report.html").read_text()


def test_one_core_is_singular():
    assert str(Host(cpu="A CPU", cores=1, gpus=[])) == "A CPU (1 core)"
