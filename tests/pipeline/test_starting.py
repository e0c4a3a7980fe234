import os
import subprocess
import sys

import pytest
from support import ROOT, matmul_config, read_table, snakemake, write_config

from infersweep.cli import main
from infersweep.config import load_config
from infersweep.core.leases import claim_output
from infersweep.reference import generated_files


def test_a_bad_config_stops_before_any_job_without_a_traceback(tmp_path):
    output = snakemake(tmp_path, matmul_config(["int8w0"], [[1, 8, 8]]), expect=1)
    assert "Did you mean 'int8wo'" in output
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_a_config_that_asks_for_nothing_does_not_run_the_demo(tmp_path):
    assert "asks for nothing" in snakemake(tmp_path, {"machine": "x"}, "-n", expect=1)


def test_the_demo_takes_overrides_from_the_command_line(tmp_path):
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "--summary",
        "--config",
        "output_dir=elsewhere",
    ]
    assert "elsewhere/tables/matmul.csv" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_cuda_without_a_gpu_fails_and_never_runs_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    config = matmul_config(["baseline", "int8wo"], [[1, 8, 8]], device="cuda") | {"output_dir": "out $(x) 'y'"}
    assert "finds no CUDA device" in snakemake(tmp_path, config, expect=1)
    out = tmp_path / config["output_dir"]
    assert [(row["status"], row["time_ms"]) for row in read_table(out / "tables/matmul.csv")] == [("failed", "")] * 2
    assert load_config(out / "config.resolved.yaml") == load_config(tmp_path / "config.yaml")


def test_a_second_run_on_the_same_folder_is_refused(tmp_path):
    claim = claim_output(tmp_path / "results")
    assert "Another run is using" in snakemake(tmp_path, matmul_config(["baseline"], [[1, 8, 8]]), expect=1)
    os.close(claim)


@pytest.mark.parametrize("name", generated_files())
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == generated_files()[name], "run: make reference"


def test_check_counts_the_cases_and_names_a_missing_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["check", str(write_config(tmp_path, matmul_config(["baseline", "int8wo"], [[1, 8, 8]])))]) == 0
    assert main(["check", "absent.yaml"]) == 2
    assert capsys.readouterr() == (
        "matmul cpu-small: 2 cases, to run\n",
        "absent.yaml: cannot be read: No such file or directory.\n",
    )
