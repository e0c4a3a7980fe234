import random

import pytest
from quirky_server import MODEL, Quirky, serving, write_tokenizer
from support import read_table, run_inline

from infersweep.cli import main
from infersweep.outputs.tables import write_table
from infersweep.records.results import RESULTS_COLUMNS
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic

# Those of the first release, which has no noise_kind.
COLUMNS = [column for column in RESULTS_COLUMNS if column != "noise_kind"]


def figure(case, value, metric="ttft_ms", unit="ms", reach=0.01, **cells):
    row = {"study": "serving", "name": "a", "case": case, "kind": "measured", "status": "ok", "hardware": "CPU + GPU"}
    interval = {"low": value * (1 - reach), "high": value * (1 + reach)} if reach else {}
    return row | {"metric": metric, "value": value, "unit": unit} | interval | cells


def compare(folder, old, new, *options):
    for name, rows in (("old", old), ("new", new)):
        write_table(folder / name / "results.csv", COLUMNS, rows)
    code = main(["compare", str(folder / "old"), str(folder / "new"), *options])
    return code, {row["case"]: row["verdict"] for row in read_table(folder / "new/tables/compare.csv")}


def test_a_change_must_pass_the_threshold_and_the_noise_in_the_metrics_own_direction(tmp_path):
    changes = {
        "regression": (1.2, {}),
        "improvement": (1.2, {"metric": "tokens_per_s", "unit": "tokens/s"}),
        "unchanged": (1.04, {"reach": 1e-6}),
        "unclear": (1.2, {"reach": 0.3}),
    }
    old, new = ([figure(name, 100 * each[0] ** side, **each[1]) for name, each in changes.items()] for side in (0, 1))
    assert compare(tmp_path, old, new) == (1, {name: name for name in changes})
    assert compare(tmp_path, old, new, "--threshold", "0.25")[0] == 0
    assert compare(tmp_path, old, new, "--drift", "0.2")[0] == 0


def test_exact_figures_need_no_noise_and_a_lone_sample_proves_nothing(tmp_path, capsys):
    def rows(tokens, sqnr_db, ms):
        return [
            figure("fits", tokens, "kv_tokens", "tokens", 0, study="memory", kind="estimated"),
            figure("rounding", sqnr_db, "sqnr_db", "dB", 0, study="matmul"),
            figure("once", ms, reach=0),
        ]

    verdicts = {"fits": "regression", "rounding": "unchanged", "once": "unclear"}
    assert compare(tmp_path, rows(900, float("inf"), 10), rows(0, 120, 30)) == (1, verdicts)
    assert "1 timing without an interval" in capsys.readouterr().out


def test_added_removed_and_failing_cases_are_listed_as_text_and_other_hardware_is_named(tmp_path, capsys):
    failed = figure("b|<i>", 0, reach=0) | {"metric": "", "value": "", "status": "failed", "reason": "It crashed."}
    old = [figure("gone", 1), figure("b|<i>", 1), figure("same", 1)]
    new = [figure("new", 1), failed, figure("same", 1, hardware="Other")]
    assert compare(tmp_path, old, new) == (
        1,
        {"gone": "removed", "b|<i>": "newly failing", "same": "unchanged", "new": "added"},
    )
    assert "hardware differs: CPU + GPU before, and Other now" in capsys.readouterr().out
    assert "| serving | a | b\\|\\<i\\> | It crashed. |" in (tmp_path / "new/compare.md").read_text()


@pytest.mark.parametrize("drift", [0.025, 0.1])
def test_many_drifting_cases_raise_few_false_alarms(tmp_path, drift):
    chance = random.Random(0)
    old = [figure(str(case), 100) for case in range(500)]
    codes = [
        compare(tmp_path, old, [figure(str(case), 100 * chance.lognormvariate(0, drift)) for case in range(500)])[0]
        for _ in range(20)
    ]
    assert sum(codes) <= 2


def test_a_folder_that_is_not_a_runs_is_refused(tmp_path, capsys):
    assert main(["compare", str(tmp_path), str(tmp_path)]) == 2
    assert "has no results.csv" in capsys.readouterr().err
    (tmp_path / "results.csv").write_text("a;b\n1;2\n")
    assert main(["compare", str(tmp_path), str(tmp_path)]) == 2
    assert "is not as infersweep wrote it" in capsys.readouterr().err


@pytest.mark.alone
def test_a_slower_server_and_a_scaled_dump_fail_the_run(tmp_path):
    def run(name, factor, expect, **more):
        (folder := tmp_path / name).mkdir()
        write_synthetic(Synthetic(layers=2, devices=1), dump := folder / f"{name}.csv")
        rows, kernel = read_table(dump), "DEVICE KERNEL DURATION [ns]"
        write_table(dump, list(rows[0]), [row | {kernel: round(int(row[kernel]) * factor)} for row in rows])
        with serving(Quirky(delay_s=0.1 * factor)) as url:
            entry = {"name": "a", "model": MODEL, "tokenizer": write_tokenizer(folder), "url": url, "isl": [20]}
            return run_inline(folder, {"serving": [entry], "opdumps": [{"name": "a", "path": dump}], **more}, expect)

    run("old", 1, 0)
    assert "it got worse" in run("new", 1.2, 1, compare={"baseline": tmp_path / "old/results"})
    rows = read_table(tmp_path / "new/results/tables/compare.csv")
    assert {row["metric"] for row in rows if row["verdict"] == "regression"} == {
        "ttft_ms",
        "kernel_ns",
        "run_kernel_ns",
    }


def test_runs_with_nothing_in_common_do_not_pass(tmp_path):
    assert compare(tmp_path, [figure("a", 1)], [figure("b", 1)]) == (2, {"a": "removed", "b": "added"})


def test_the_commands_comparison_goes_when_the_run_changes(tmp_path):
    run_inline(tmp_path, {"opdumps": [{"name": "a", "synthetic": {"layers": 2}}]})
    assert main(["compare", str(tmp_path / "results"), str(tmp_path / "results")]) == 0
    assert (tmp_path / "results/compare.md").exists()
    run_inline(tmp_path, {"opdumps": [{"name": "a", "synthetic": {"layers": 3}}]})
    assert not (tmp_path / "results/compare.md").exists()
