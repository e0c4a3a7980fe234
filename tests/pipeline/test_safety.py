"""A user's files are never lost, and nothing stale passes for current."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from boards import benchmark, raw_csv
from quirky_server import MODEL, Quirky, serving, write_tokenizer
from support import contents, infersweep, read_table, run_inline, snakemake, write_config

from infersweep.cli import main
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic

DUMP = {"name": "a", "path": "dump.csv"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    write_synthetic(Synthetic(), folder / "dump.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["measure", str(write_config(folder, {"opdumps": [DUMP]}))]) == 0
    return folder


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def set_aside(results):
    return {str(Path(*name.parts[1:])): content for name, content in contents(results / "set-aside").items()}


def edited_targets(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=7))
    return path.read_bytes()


def test_an_edited_targets_file_can_be_the_gate_where_it_lies(folder):
    path = Path("results/opdumps/a/targets.json")
    edited, gated = edited_targets(path), {"opdumps": [DUMP | {"targets": str(path)}]}
    output = snakemake(folder, gated, "--", "all", path)
    assert "The gate passed" in output
    assert f"{path} is an input of this run" in output
    assert main(["opdump", "dump.csv", "--name", "a", "--targets", str(path), "--out", "results", "--no-plots"]) == 0
    assert path.read_bytes() == edited

    run_inline(folder, {"opdumps": [DUMP]})
    assert set_aside(folder / "results") == {"opdumps/a/targets.json": edited}


def test_a_table_that_is_its_own_source_is_refused_before_anything_is_touched(folder, capsys):
    (folder / "runs.csv").write_text(raw_csv([benchmark()]))
    run_inline(folder, {"leaderboard": {"sources": ["runs.csv"]}})
    before = contents(folder / "results")
    (folder / "link.csv").symlink_to("results/tables/leaderboard.csv")
    for source in ("results/tables/leaderboard.csv", "link.csv", "results/*/leaderboard.csv"):
        assert main(["measure", str(write_config(folder, {"leaderboard": {"sources": [source]}}))]) == 2
        assert "both an input of this run and one of its outputs" in capsys.readouterr().err
    assert contents(folder / "results") == before


def test_the_resolved_config_stays_as_it_is_when_it_is_the_one_that_runs(folder):
    path = folder / "results/config.resolved.yaml"
    path.write_text(edited := path.read_text().replace("full_layers: null", "full_layers: 9"))
    assert main(["measure", str(path), "--no-plots"]) == 0
    assert path.read_text() == edited
    assert read_table(folder / "results/tables/opdumps.csv")[0]["projected_ms"]


@pytest.mark.parametrize(
    "name",
    ["results.csv", "summary.txt", "report.html", "tables/opdumps.csv", "logs/results.log", "jobs/opdumps/dump.json"],
)
def test_a_users_file_with_an_outputs_name_is_refused(tmp_path, finished, name, capsys):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert main(["opdump", str(finished / "dump.csv"), "--out", str(tmp_path)]) == 2
    assert f"has {name}, which infersweep did not write" in capsys.readouterr().err
    assert contents(tmp_path) == {Path(name): b"mine"}


def test_edited_and_damaged_outputs_are_moved_aside_and_rebuilt(folder):
    results = folder / "results"
    changes = {
        "results.csv": b"",
        "tables/opdumps.csv": (results / "tables/opdumps.csv").read_bytes()[:99],
        "plots/opdumps/a_time_by_op.png": b"",
        "opdumps/a/report.txt": b"my notes",
    }
    before = {name: (results / name).read_bytes() for name in changes}
    for name, content in changes.items():
        (results / name).write_bytes(content)
    output = snakemake(folder, folder / "config.yaml")
    assert "Edited or damaged, so moved to results/set-aside/" in output
    assert set_aside(results) == changes
    assert {name: (results / name).read_bytes() for name in changes} == before


def test_an_edit_outlives_its_entry_and_its_study(folder):
    edited = edited_targets(folder / "results/opdumps/a/targets.json")
    (folder / "runs.csv").write_text(raw_csv([benchmark()]))
    run_inline(folder, {"leaderboard": {"sources": ["runs.csv"]}})
    assert set_aside(folder / "results") == {"opdumps/a/targets.json": edited}
    assert not (folder / "results/tables/opdumps.csv").exists()
    assert not (folder / "results/plots").exists()


def test_a_folder_of_records_alone_is_rebuilt_and_keeps_an_edit(folder):
    shutil.rmtree(folder / "results/jobs")
    edited = edited_targets(folder / "results/opdumps/a/targets.json")
    assert main(["measure", "config.yaml", "--no-plots"]) == 0
    assert set_aside(folder / "results")["opdumps/a/targets.json"] == edited
    assert "tables/opdumps.csv" not in set_aside(folder / "results")


def test_compare_keeps_a_users_page_and_replaces_its_own(folder):
    (folder / "compare.md").write_text("mine")
    for threshold in ("0.1", "0.2"):
        assert main(["compare", "results", "results", "--out", ".", "--threshold", threshold]) == 0
    assert set_aside(folder) == {"compare.md": b"mine"}
    assert "20.0%" in (folder / "compare.md").read_text()


def test_one_target_leaves_the_rest_and_names_what_is_out_of_date(folder):
    kept = [folder / "results" / name for name in ("report.html", "results.csv", "plots/opdumps/a_time_by_op.png")]
    before = [path.read_bytes() for path in kept]
    config = {"opdumps": [DUMP, {"name": "b", "synthetic": {}}]}
    output = snakemake(folder, config, "--", "results/opdumps/b/targets.json")
    assert [row["name"] for row in read_table(folder / "results/tables/opdumps.csv")] == ["a", "b"]
    assert "out of date in results: plots/opdumps/, results.csv, report.html." in output
    assert [path.read_bytes() for path in kept] == before


def test_results_dated_in_the_future_never_pass_for_current(folder):
    for path in folder.glob("results/**/*"):
        os.utime(path, (time.time() + 3600,) * 2)
    assert "dated in the future" in snakemake(folder, {"opdumps": [DUMP | {"full_layers": 9}]}, expect=1)


def test_a_plot_that_these_results_do_not_give_is_named(folder):
    output = infersweep(folder, "run", "config.yaml", "results/plots/opdumps/a_pie.png", expect=1)
    assert "These results give no results/plots/opdumps/a_pie.png" in output
    assert "plots/opdumps/a_time_by_op.png" in output
    assert "Open:" not in output


@pytest.mark.parametrize(
    ("quirk", "status", "column"), [("garbled error", "failed", "reason"), ("garbled name", "ok", "served_model")]
)
def test_a_servers_unprintable_words_cost_nothing_else(tmp_path, quirk, status, column):
    with serving(Quirky(quirks={quirk})) as url:
        entry = {
            "name": "a",
            "model": MODEL,
            "url": url,
            "tokenizer": write_tokenizer(tmp_path),
            "isl": [20],
            "samples": 2,
        }
        config = {"serving": [entry], "opdumps": [{"name": "red\x1b[31m", "synthetic": {"layers": 2}}]}
        run_inline(tmp_path, config, expect=int(status == "failed"))
    (row,) = read_table(tmp_path / "results/tables/serving.csv")
    assert row["status"] == status
    assert r"half \ud83d nul \x00 esc \x1b[2J" in row[column]
    assert read_table(tmp_path / "results/tables/opdumps.csv")[0]["status"] == "ok"
    for name in ("results.csv", "summary.txt"):
        assert not {0, 27} & set((tmp_path / "results" / name).read_bytes())
