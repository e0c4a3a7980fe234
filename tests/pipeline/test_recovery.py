"""Kills, interrupts and a full disk, under real Snakemake. INFERSWEEP_KILLS=30 tries more moments."""

import json
import math
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from every_study import computed_rows, light_config
from support import records, run_inline, snakemake, snakemake_command, wait_for, write_config

from infersweep.config import parse_config
from infersweep.orchestration.here import run_here
from infersweep.orchestration.plan import make_plan


def kill_everything(run):
    """As a power cut would: nothing gets to clean up."""
    with suppress(psutil.NoSuchProcess):
        os.killpg(run.pid, signal.SIGSTOP)
        for process in psutil.Process(run.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    os.killpg(run.pid, signal.SIGKILL)


def heed_ctrl_c():
    """A shell that starts the tests in the background has them, and their children, ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


WAYS = {
    "kill -9 of everything": kill_everything,
    "kill -9 of Snakemake, whose jobs live on": lambda run: run.kill(),
    "Ctrl-C": lambda run: os.killpg(run.pid, signal.SIGINT),
}
ROUNDS = math.ceil(int(os.environ.get("INFERSWEEP_KILLS", "3")) / len(WAYS))


def steps_done(folder):
    patterns = (".lock", "cases/*/*.json", "jobs/*/*.json", "jobs/*/*.manifest")
    return sum(len(list(folder.glob(f"results/{pattern}"))) for pattern in patterns)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """A whole run's steps and rows. It has more jobs than cores, which Snakemake then runs all at once."""
    folder = tmp_path_factory.mktemp("undisturbed")
    config = light_config(folder)
    snakemake(folder, config, "--cores", "4", "--jobs", "4")
    return steps_done(folder), computed_rows(folder / "results", config), folder


@pytest.mark.slow
def test_no_job_runs_during_a_timing_however_many_snakemake_starts(undisturbed):
    spans = [json.loads(content) for content in records(undisturbed[2], "*").values()]
    timed, others = ([each for each in spans if (each["study"] == "serving") == wanted] for wanted in (True, False))
    start, end = (
        min(each["started_at"] for each in timed),
        max(each["started_at"] + each["duration_s"] for each in timed),
    )
    assert (len(timed), len(others)) == (5, 4)
    assert all(each["started_at"] + each["duration_s"] < start or each["started_at"] > end for each in others)


def kill_a_run(folder, config, way, step, delay_s):
    """The moment goes by the run's own progress, so that the kill lands in it on any machine."""
    log = folder / "run.log"
    with log.open("w") as stream:
        command = snakemake_command(folder, config)
        run = subprocess.Popen(command, stderr=stream, start_new_session=True, preexec_fn=heed_ctrl_c)
    wait_for(lambda: run.poll() is not None or re.search("roughly|Nothing to measure", log.read_text()), 200)
    wait_for(lambda: run.poll() is not None or steps_done(folder) >= step, 200)
    time.sleep(delay_s)
    assert run.poll() is None, log.read_text()
    way(run)
    assert run.wait(120) != 0


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.slow
def test_the_same_command_resumes_after_a_kill_at_any_moment(undisturbed, tmp_path, seed):
    """One folder's run is killed in each of the ways, in its first, second and last third, and resumed each time."""
    steps, expected, _ = undisturbed
    config, chance, finished = light_config(tmp_path), random.Random(seed), {}
    for third in range(len(WAYS)):
        share = (third + (seed + chance.random()) / ROUNDS) / len(WAYS)
        step = 1 + int((steps - 2) * share)  # The last two steps are left for after.
        kill_a_run(tmp_path, config, list(WAYS.values())[(seed + third) % len(WAYS)], step, chance.uniform(0, 0.2))
        assert not (tmp_path / "results/jobs/report/passed").exists()
        assert finished.items() <= records(tmp_path, "*").items()
        finished = records(tmp_path, "*")

    snakemake(tmp_path, config)
    assert computed_rows(tmp_path / "results", config) == expected
    assert finished.items() <= records(tmp_path, "*").items()
    assert not list(tmp_path.glob("results/cases/*/replaced"))
    assert not (tmp_path / "results/set-aside").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_no_old_results_looking_current(tmp_path):
    dumps = [{"name": f"dump{layers}", "synthetic": {"layers": layers, "devices": 2}} for layers in (2, 3)]
    script = """
        mount -t tmpfs -o size=8m tmpfs disk && cd disk && cp ../one.yaml ../two.yaml . || exit 99
        "$@" measure one.yaml --no-plots && cp -r results/cases ../before
        head -c 8m /dev/zero >ballast; truncate --size=-40k ballast
        "$@" run two.yaml 2>../full.log && exit 1
        test -e results/results.csv && exit 2
        rm ballast; "$@" run two.yaml && cp -r results ../results
    """
    for name, count in (("one", 1), ("two", 2)):
        write_config(tmp_path, {"opdumps": dumps[:count]}).rename(tmp_path / f"{name}.yaml")
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "bash", "-c", script, "bash", sys.executable, "-m", "infersweep"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    if run.returncode == 99 or "unshare failed" in run.stderr:
        pytest.skip("this host lets root mount nothing")
    assert run.returncode == 0, run.stderr
    assert "No space left on device" in (tmp_path / "full.log").read_text()
    (before,) = tmp_path.glob("before/opdumps/*.json")
    assert records(tmp_path, "opdumps")[before.name] == before.read_bytes()
    rows = computed_rows(tmp_path / "results", {"opdumps"})["opdumps"]
    assert [(row["status"], row["layers"]) for row in rows] == [("ok", "2"), ("ok", "3")]


def test_a_file_edited_while_its_job_waits_is_not_stored_under_the_old_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"leaderboard": light_config(tmp_path)["leaderboard"]}
    plan, source = make_plan(parse_config(config)), tmp_path / "runs0.csv"
    original = source.read_text()
    source.write_text(original.replace("model-0", "an-edit"))
    run_here(plan, with_plots=False, quick=True)
    assert "runs0.csv changed after the run began" in (tmp_path / "results/summary.txt").read_text()
    source.write_text(original)
    run_inline(tmp_path, config)
    assert "an-edit" not in (tmp_path / "results/tables/leaderboard.csv").read_text()


def test_a_record_whose_attachment_is_cut_short_is_set_aside_and_redone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"leaderboard": light_config(tmp_path)["leaderboard"]}
    run_inline(tmp_path, config)
    before, expected = records(tmp_path, "*"), computed_rows(tmp_path / "results", config)
    next(tmp_path.glob("results/cases/leaderboard/*/rows.parquet")).write_bytes(b"PAR1")
    run_inline(tmp_path, config)
    assert computed_rows(tmp_path / "results", config) == expected
    assert len(before.items() & records(tmp_path, "*").items()) == 2
    assert len(list(tmp_path.glob("results/cases/leaderboard/damaged/*.json"))) == 1
