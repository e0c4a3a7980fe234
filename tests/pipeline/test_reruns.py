"""What runs again, and what does not, under real Snakemake.

A job that imports torch takes ten seconds to start, so Snakemake runs real kernels in one test only.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import (
    ROOT,
    copy_checkout,
    infersweep,
    matmul_config,
    read_table,
    records,
    run_inline,
    snakemake,
    snakemake_command,
    wait_for,
    write_config,
)

from infersweep.config import load_config

SMALL, OTHER = [1, 64, 64], [2, 64, 64]
START = matmul_config(["baseline", "int8wo"], [SMALL])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a finished run's folder")
    with contextlib.chdir(folder):  # The folder's own path must stay out of the results, for them to be copied.
        assert "matmul: 2 cases: 2 measured" in run_inline(Path(), START, plots=True)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    """A copy without .snakemake/, as results fetched from a cluster are."""
    shutil.copytree(finished / "results", tmp_path / "results")
    return tmp_path


def rows(folder):
    return [(row["m"], row["quantization"]) for row in read_table(folder / "results/tables/matmul.csv")]


def dumps(names):
    """Each letter is an entry with a dump of its own."""
    return {"opdumps": [{"name": name, "synthetic": {"seed": ord(name)}} for name in names]}


def test_a_second_run_has_nothing_to_do_and_says_how_old_its_figures_are(folder):
    output = snakemake(folder, START)
    assert "Nothing to be done" in output
    assert "Nothing was measured in this run" in output
    first = min(row["measured_at"] for row in read_table(folder / "results/results.csv"))
    assert f"2 measured ({first[:10]} {first[11:16]}" in output
    assert "results/tables/matmul.csv" in output


def test_adding_measures_only_the_new_cases_and_removing_drops_rows(tmp_path):
    def names_in(table):
        return list(dict.fromkeys(row["name"] for row in read_table(tmp_path / "results" / table)))

    run_inline(tmp_path, dumps("ab"))
    before = records(tmp_path, "opdumps")
    assert "1 to run, 2 already stored" in snakemake(tmp_path, dumps("abc"), "--", "results/tables/opdumps.csv")
    grown = records(tmp_path, "opdumps")
    assert len(grown) == len(names_in("tables/opdumps.csv")) == 3
    assert before.items() <= grown.items()

    snakemake(tmp_path, dumps("c"))
    assert names_in("tables/opdumps.csv") == names_in("results.csv") == ["c"]

    shutil.rmtree(tmp_path / ".snakemake")
    snakemake(tmp_path, dumps("ba"), "--", "results/tables/opdumps.csv")
    assert names_in("tables/opdumps.csv") == ["b", "a"]
    assert records(tmp_path, "opdumps") == grown


def test_a_timing_is_kept_whichever_recipes_and_shapes_stand_beside_it(folder):
    before = records(folder)
    run_inline(folder, matmul_config(["baseline", "int8wo", "int8dq"], [SMALL, OTHER]))
    grown = records(folder)
    assert len(grown) == len(rows(folder)) == 6
    assert before.items() <= grown.items()

    run_inline(folder, matmul_config(["int8dq", "baseline"], [OTHER]))
    assert rows(folder) == [("2", "int8dq"), ("2", "baseline")]
    assert len({row["case"] for row in read_table(folder / "results/results.csv")}) == 2

    run_inline(folder, START)
    assert rows(folder) == [("1", "baseline"), ("1", "int8wo")]
    assert records(folder) == grown


def test_editing_plot_code_redraws_and_measures_nothing(folder):
    checkout = copy_checkout(folder / "check out")
    plots = checkout / "src/infersweep/studies/matmul/plots.py"
    plots.write_text(plots.read_text().replace('"roofline"', '"edited"'))
    before = records(folder)
    assert "Nothing to measure" in snakemake(folder, START, root=checkout)
    assert (folder / "results/plots/matmul/test_edited.png").exists()
    assert not (folder / "results/plots/matmul/test_roofline.png").exists()
    assert records(folder) == before


def test_deleted_outputs_are_rebuilt_and_the_users_own_files_stay(folder):
    ours = [folder / "results" / name for name in ("tables/matmul.csv", "plots/matmul/test_heatmap.png")]
    before = [path.read_bytes() for path in ours]
    names = ("matmul/kernel.py", "jobs/train/params.json", "tables/matmul_by_hand.csv", "plots/matmul/mine.png")
    theirs = [folder / "results" / name for name in names]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    for path in ours:
        path.unlink()
    snakemake(folder, START)
    assert [path.read_bytes() for path in ours] == before
    assert all(path.exists() for path in theirs)


def test_again_measures_one_entry_and_forcing_a_rule_or_all_rules_every_entry(tmp_path):
    def analysed_again(start, *arguments):
        before = records(tmp_path, "opdumps")
        start(*arguments)
        after = records(tmp_path, "opdumps")
        assert after.keys() == before.keys()
        return sorted(json.loads(new)["spec"]["name"] for _, new in after.items() - before.items())

    run_inline(tmp_path, dumps("ab"))
    config, receipt = write_config(tmp_path, dumps("ab")), "results/jobs/opdumps/synthetic.json"
    assert analysed_again(infersweep, tmp_path, "run", "config.yaml", receipt, "--again", "b") == ["b"]
    assert analysed_again(snakemake, tmp_path, config, "-F", "--", receipt) == ["a", "b"]
    table = "results/tables/opdumps.csv"
    assert analysed_again(snakemake, tmp_path, config, "-R", "opdumps_measure", "--", table) == ["a", "b"]
    assert "unknown entry 'c'" in infersweep(tmp_path, "check", "config.yaml", "--again", "c", expect=2)


def test_a_sweep_is_not_passed_over_when_the_memory_study_that_it_reads_is_due(tmp_path):
    model = {"model": str(ROOT / "config/demo/dense-30b.json")}
    card = {"name": "card", "device": "H100-SXM", "tp": 2, **model}
    sweep = {"name": "floor", "estimate": {"backend": "roofline", "device": "H100-SXM", "tp": 2}, "decode": {}, **model}
    run_inline(tmp_path, {"memory": [card], "serving": [sweep | {"isl": [128]}]})
    config = {"memory": [card, card | {"name": "other", "device": "H200"}], "serving": [sweep | {"isl": [256]}]}
    snakemake(tmp_path, config, "--", "results/tables/serving.csv")
    assert {row["isl"] for row in read_table(tmp_path / "results/tables/serving.csv")} == {"256"}


def test_renaming_a_dumps_entry_analyses_nothing(tmp_path):
    run_inline(tmp_path, {"opdumps": [{"name": "before", "synthetic": {}}]})
    stored, renamed = records(tmp_path, "opdumps"), {"opdumps": [{"name": "after", "synthetic": {}}]}
    assert "rule opdumps_measure" not in snakemake(tmp_path, renamed, "-n")
    run_inline(tmp_path, renamed)
    assert records(tmp_path, "opdumps") == stored
    (folder,) = (tmp_path / "results/opdumps").iterdir()
    assert (folder / "report.txt").read_text().startswith("after: 195 ops")
    assert json.loads((folder / "trace.json").read_text())["traceEvents"][0]["args"] == {"name": "after (synthetic)"}


@pytest.mark.slow
def test_a_worker_killed_by_a_signal_costs_one_case_which_the_next_run_retries(tmp_path):
    # An interval this tight is out of reach, so every case takes its full second.
    config = matmul_config(["baseline", "int8wo", "int8dq"], [SMALL], {"timing": {"max_time_s": 1, "precision": 1e-9}})
    config["output_dir"] = "out $(x) 'y'"  # Every rule has to quote it.
    out = tmp_path / config["output_dir"]
    run = subprocess.Popen(
        snakemake_command(tmp_path, config), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_for(lambda: any("--- test: custom 1x64x64 int8wo" in log.read_text() for log in out.glob("logs/matmul/*")))
    (worker,) = [
        each for each in psutil.Process(run.pid).children(recursive=True) if "spawn_main" in " ".join(each.cmdline())
    ]
    os.kill(worker.pid, signal.SIGSEGV)
    output = run.communicate(timeout=120)[0]

    assert run.returncode == 1
    assert output.partition("\n[")[0].endswith("3 timings, roughly 20 s.")
    assert "[1/3, about" in output
    assert "killed by SIGSEGV" in output.partition("Failed (")[2]
    assert not re.search("Exception|Error|Select jobs|Execute|rule ", output)
    assert [row["status"] for row in read_table(out / "tables/matmul.csv")] == ["ok", "failed", "ok"]
    assert list(out.glob("plots/matmul/*.png"))
    assert load_config(out / "config.resolved.yaml") == load_config(tmp_path / "config.yaml")

    before = records(tmp_path, output_dir=out)
    output = snakemake(tmp_path, config)
    assert "1 to run, 2 already stored" in output
    assert "matmul: 3 cases: 3 measured" in output
    assert len(before.items() & records(tmp_path, output_dir=out).items()) == 2


def test_a_named_target_is_never_stale_and_snakemakes_own_report_has_the_plots(tmp_path):
    def config(layers):
        return {"opdumps": [{"name": "a", "synthetic": {"layers": layers}}]}

    run_inline(tmp_path, config(2), plots=True)
    assert "out of date" in snakemake(tmp_path, config(3), "--report", "theirs.html", expect=1)
    assert not (tmp_path / "theirs.html").exists()
    snakemake(tmp_path, config(3), "--", "results/results.csv")
    assert read_table(tmp_path / "results/tables/opdumps.csv")[0]["layers"] == "3"
    snakemake(tmp_path, config(3), "--report", "theirs.html")
    page = (tmp_path / "theirs.html").read_text()
    assert "a_time_by_op.png" in page
    assert "Where a Tenstorrent run spends its device time" in page
