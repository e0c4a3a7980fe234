import subprocess
import sys
from collections import Counter
from contextlib import suppress

import psutil
import pytest
import yaml
from every_study import computed_rows, light_config, whole_config
from support import ROOT, measure, records, wait_for, write_config

pytestmark = pytest.mark.slurm

SITE = {
    "default-resources": {"slurm_partition": "site", "mem_mb": 2500, "slurm_extra": "'--nice=7'"},
    "set-resources": {"opdumps_measure": {"runtime": 11}},
    "slurm-init-seconds-before-status-checks": 2,
    "seconds-between-status-checks": 2,
}


def start(slurm, folder, *options):
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--configfile", "config.yaml"]
    command += ["--profile", ROOT / "profiles/slurm", "--profile", "site", *options]
    with (folder / "run.log").open("w") as log:
        return subprocess.Popen(slurm.inside(*command, cwd=folder), stdout=log, stderr=log)


def finish(run, folder, expect):
    assert run.wait(600) == expect, (folder / "run.log").read_text()


def jobs_of(slurm, study):
    return [job for job in slurm.jobs() if f"rule_{study}_measure" in job["Comment"]]


def matmul_worker(folder):
    """Slurm started it, so it is found by its folder and by the job that its parent runs."""
    for process in psutil.process_iter(["cmdline", "cwd"]):
        with suppress(psutil.NoSuchProcess):
            is_worker = process.info["cwd"] == str(folder) and "spawn_main" in " ".join(process.info["cmdline"] or [])
            if is_worker and "cpu-small" in " ".join(process.parent().cmdline()):
                return process
    return None


def test_a_cancelled_and_resumed_cluster_run_equals_a_local_one(slurm, tmp_path, monkeypatch):
    folder = tmp_path / "my runs"
    (folder / "site").mkdir(parents=True)
    (folder / "site/config.yaml").write_text(yaml.safe_dump(SITE))
    config = whole_config(folder)
    config["serving"][0]["launch"]["env"]["DELAY_S"] = "0.2"  # Long enough to be cancelled halfway.
    write_config(folder, config)

    run = start(slurm, folder, "--retries", "0")
    try:
        wait_for(lambda: run.poll() is not None or len(slurm.jobs()) == 7, 120)
        (folder / "config.yaml").write_text("matmul: [half typed")
        assert "PENDING" in {job["JobState"] for job in slurm.jobs()}
        wait_for(lambda: run.poll() is not None or records(folder, "serving"), 400)
        slurm.ask("scancel", jobs_of(slurm, "serving")[0]["JobId"])
        finish(run, folder, expect=1)
        assert Counter(job["JobState"] for job in slurm.jobs()) == {"COMPLETED": 6, "CANCELLED": 1}
        assert not (folder / "results/results.csv").exists()
        finished = records(folder, "*")
        assert 0 < len(records(folder, "serving")) < 5

        # The resumed run also has a new case, whose worker meets the fate of a job that is short of memory.
        config["matmul"]["quantization_config_recipe_names"].append("int8dq")
        write_config(folder, config)
        run = start(slurm, folder)
        wait_for(lambda: matmul_worker(folder), 200).kill()
        finish(run, folder, expect=0)
    finally:
        run.kill()
    assert finished.items() <= records(folder, "*").items()

    first, starved, retried = jobs_of(slurm, "matmul")
    assert [(job["MinMemoryNode"], job["TimeLimit"]) for job in (starved, retried)] == [
        ("6000M", "00:10:00"),
        ("12000M", "00:20:00"),
    ]
    assert (first["OverSubscribe"], first["NumCPUs"], "gpu" in first["TRES"]) == ("NO", "8", False)
    assert all("gpu:1" in job["TresPerJob"] for job in jobs_of(slurm, "serving"))
    assert {job["TimeLimit"] for job in jobs_of(slurm, "serving")} == {"00:25:00"}  # The partition's limit.
    (dump,) = jobs_of(slurm, "opdumps")
    assert (dump["MinMemoryNode"], dump["TimeLimit"], dump["NumCPUs"]) == ("2500M", "00:11:00", "1")
    assert {(job["Partition"], job["Nice"]) for job in slurm.jobs()} == {("site", "7")}
    assert len(slurm.jobs()) == 10  # The light rules stayed here.

    monkeypatch.chdir(folder)
    measure(tmp_path, config, "--no-plots")
    local = computed_rows(tmp_path / "results", config)
    assert len(local) == 7
    assert computed_rows(folder / "results", config) == local


def test_another_partition_gets_its_own_job_where_the_machine_is_local(slurm, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/config.yaml").write_text(yaml.safe_dump(SITE))
    write_config(tmp_path, {"serving": light_config(tmp_path)["serving"]})
    earlier = len(slurm.jobs())
    for options in ([], [], ["--set-resources", "serving_measure:slurm_partition=main"]):
        finish(start(slurm, tmp_path, *options, "--", "results/tables/serving.csv"), tmp_path, expect=0)
    assert [(job["Partition"], job["NumNodes"]) for job in slurm.jobs()[earlier:]] == [("site", "1"), ("main", "1")]
    assert not list(tmp_path.glob("results/cases/*/replaced"))  # Both partitions have the same node.
