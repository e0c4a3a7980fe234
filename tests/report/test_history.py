"""`infersweep history`, and the drift that `compare` learns from it."""

import random
from pathlib import Path

import pytest
from PIL import Image
from support import read_table

from infersweep.cli import main
from infersweep.outputs.tables import write_table
from infersweep.records.results import RESULTS_COLUMNS

TTFT = {"study": "serving", "name": "a", "metric": "ttft_ms", "unit": "ms", "kind": "measured", "noise_kind": "timing"}
RATE = TTFT | {"metric": "tokens_per_s", "unit": "tokens/s"}
SPEEDUP = TTFT | {"study": "matmul", "metric": "speedup", "unit": "x", "noise_kind": "paired"}


def write_runs(folder, trends, figure=TTFT, cells=lambda run: {}):
    """`trends` has each case's value in each run."""
    folders = []
    for run, values in enumerate(zip(*trends.values(), strict=True)):
        shared = figure | {"status": "ok", "hardware": "A CPU", "measured_at": f"night {run:03}"} | cells(run)
        rows = (
            shared | {"case": case, "value": value, "low": value * 0.99, "high": value * 1.01}
            for case, value in zip(trends, values, strict=True)
            if value
        )
        write_table(folder / f"run{run}/results.csv", RESULTS_COLUMNS, rows)
        folders.append(str(folder / f"run{run}"))
    return folders


def history(folder, trends, *options, **settings):
    code = main(
        ["history", *write_runs(folder, trends, **settings), "--out", str(folder / "out"), "--no-plots", *options]
    )
    return code, read_table(folder / "out/tables/history.csv")


def gist(steps):
    return [(step["first_run"].rpartition("run")[2], step["verdict"]) for step in steps]


def noisy(levels, deviation=0.01, seed=0):
    chance = random.Random(seed)
    return [level * chance.lognormvariate(0, deviation) for level in levels]


def test_tigerbeetles_two_steps_are_found_and_its_spike_is_not(samples, tmp_path):
    values = [float(row["value"]) for row in read_table(samples / "history/history_tigerbeetle.csv")]
    code, steps = history(tmp_path, {"tps": values}, figure=RATE)
    assert (code, gist(steps)) == (0, [("71", "improvement"), ("15", "regression")])
    assert float(steps[1]["change"]) == pytest.approx(23680 / 26745 - 1, abs=0.005)


@pytest.mark.parametrize(
    ("levels", "code", "steps"),
    [
        ([100] * 10 + [120] * 2, 1, [("10", "regression")]),
        ([100] * 10 + [120], 0, []),
        ([100] * 10 + [120, 100], 0, []),
        ([130] + [100] * 10, 0, []),
        ([100] * 6 + [150] * 2 + [100] * 6, 0, []),
        ([100] * 10 + [80] * 4, 0, [("10", "improvement")]),
        ([100] * 10 + [103] * 10, 0, []),
        ([100] * 6 + [120] * 14, 0, [("6", "regression")]),
        ([100] * 8 + [120] * 4 + [100] * 3, 0, [("12", "improvement"), ("8", "regression")]),
        ([100] * 4 + [0] * 3 + [120] * 3, 1, [("7", "regression")]),
    ],
    ids=["two-runs", "one-run", "spike", "first-run", "two-spikes", "faster", "small", "long-ago", "mended", "missing"],
)
@pytest.mark.parametrize("deviation", [0, 0.01])
def test_only_a_lasting_step_counts_and_only_a_new_regression_fails(tmp_path, levels, code, steps, deviation):
    found = history(tmp_path, {"a": noisy(levels, deviation)})
    assert (found[0], gist(found[1])) == (code, steps)


def test_a_latest_run_that_is_out_of_line_is_mentioned(tmp_path, capsys):
    history(tmp_path, {"a": noisy([100] * 10 + [130])})
    assert "The next run will tell a step from a spike" in capsys.readouterr().out


def test_a_computed_figure_needs_one_run_to_show_a_step(tmp_path):
    weights = TTFT | {"study": "memory", "metric": "weight_bytes", "kind": "computed", "noise_kind": "none"}
    code, steps = history(tmp_path, {"a": [100, 100, 170, 100, 100, 110]}, figure=weights)
    assert (code, gist(steps)) == (1, [("5", "regression")])


def test_many_noisy_trends_hide_no_step_and_raise_no_alarm(tmp_path):
    trends = {str(case): noisy([100] * 20, 0.04, case) for case in range(200)}
    trends["slower"] = noisy([100] * 14 + [130] * 6, 0.04)
    code, steps = history(tmp_path, trends)
    assert (code, [step["case"] for step in steps], gist(steps)) == (1, ["slower"], [("14", "regression")])


def test_changes_of_hardware_and_version_are_marked_and_each_trend_is_drawn(tmp_path, capsys):
    def setup(run):
        return {"versions": f"python 3.11.7, torch 2.{12 + (run >= 8)}", "hardware": "A CPU" if run < 3 else "B CPU"}

    folders = write_runs(tmp_path, {"$a$ 模型": noisy([100] * 8 + [120] * 4)}, cells=setup)
    assert main(["history", *folders]) == 1
    assert f"{folders[3]} changed hardware A CPU to B CPU." in capsys.readouterr().out
    (step,) = read_table(tmp_path / "run11/tables/history.csv")
    assert (step["first_run"], step["setup_change"]) == (folders[8], "torch 2.12 to 2.13")
    assert Image.open(tmp_path / "run11/plots/history/trends.png").info["Title"] == "When did each figure change?"


def test_a_crashed_night_is_left_out_and_a_mistyped_or_unfinished_one_is_refused(tmp_path, capsys):
    folders = write_runs(tmp_path, {"a": noisy([100] * 5)})
    (crashed := tmp_path / "crashed").mkdir()
    assert main(["history", str(crashed), *folders, "--no-plots"]) == 0
    assert "crashed has no results.csv, and is left out" in capsys.readouterr().out
    assert main(["history", *folders, str(crashed)]) == 2
    assert main(["history", str(tmp_path / "typo"), *folders]) == 2
    assert "typo' has no results.csv" in capsys.readouterr().err


def test_a_link_a_stray_file_and_a_damaged_night_change_no_verdict(tmp_path, capsys):
    folders = write_runs(tmp_path, {"a": noisy([100] * 8 + [130])})
    (tmp_path / "latest").symlink_to(folders[-1])
    (tmp_path / "z.log").touch()
    Path(folders[3], "results.csv").write_text("a;b\n1;2\n")
    assert main(["history", *folders, str(tmp_path / "latest"), str(tmp_path / "z.log"), "--no-plots"]) == 0
    assert "8 runs of 1 figure" in capsys.readouterr().out


def test_figures_that_stop_and_folders_out_of_order_are_pointed_out(tmp_path, capsys):
    folders = write_runs(tmp_path, {"a": noisy([100] * 6), "b": [100] * 4 + [0] * 2})
    assert main(["history", folders[1], folders[0], *folders[2:], "--no-plots"]) == 0
    printed = capsys.readouterr().out
    assert f"lacks 1 earlier figure, such as a: b: ttft_ms, last seen in {folders[3]}" in printed
    assert f"{folders[0]} was measured before {folders[1]}" in printed
    assert main(["history", *write_runs(tmp_path / "stopped", {"a": [100] * 5 + [0]})]) == 2


def test_nights_that_reuse_one_measurement_are_pointed_out(tmp_path, capsys):
    history(tmp_path, {"a": [100] * 6}, cells=lambda run: {"measured_at": "once"})
    assert "give each run a new one" in capsys.readouterr().out


def verdicts(folders, *options):
    main(["compare", *folders[-2:], *options])
    return {row["case"]: row["verdict"] for row in read_table(Path(folders[-1], "tables/compare.csv"))}


def test_compare_judges_a_figure_by_the_drift_that_its_history_shows(tmp_path, capsys):
    steady = write_runs(tmp_path / "steady", {"a": noisy([2] * 10 + [1.85])}, SPEEDUP)
    assert verdicts(steady) == {"a": "unclear"}
    assert verdicts(steady, "--history", *steady) == {"a": "regression"}
    wild = write_runs(tmp_path / "wild", {"a": [*noisy([2] * 9, 0.2), 2, 1.6]}, SPEEDUP)
    assert verdicts(wild) == {"a": "regression"}
    assert verdicts(wild, "--history", str(tmp_path / "wild/run?")) == {"a": "unclear"}
    assert verdicts(steady, "--history", *steady[:4]) == {"a": "unclear"}
    assert "fewer than 5 measurements of 1 figure" in capsys.readouterr().out


def test_an_earlier_step_is_not_taken_for_drift_nor_a_lucky_baseline_for_the_level(tmp_path):
    stepped = write_runs(tmp_path / "stepped", {"a": noisy([1] * 6 + [2] * 6 + [1.8])}, SPEEDUP)
    assert verdicts(stepped, "--history", *stepped) == {"a": "regression"}
    lucky = write_runs(tmp_path / "lucky", {"a": [*noisy([2] * 12, 0.03), 2.12, 1.94]}, SPEEDUP)
    assert verdicts(lucky, "--history", *lucky) == {"a": "unclear"}
