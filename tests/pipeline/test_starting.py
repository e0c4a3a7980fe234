import os
import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from support import ROOT, infersweep, matmul_config, plain_snakemake, read_table, run_inline, snakemake, write_config

from infersweep.cli import main
from infersweep.execution.leases import claim_output
from infersweep.reference import generated_files


def test_a_bad_config_stops_before_any_job_without_a_traceback(tmp_path):
    output = snakemake(tmp_path, matmul_config(["int8w0"], [[1, 8, 8]]), expect=1)
    assert "Did you mean 'int8wo'" in output
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_a_bad_config_makes_the_run_command_exit_with_2(tmp_path):
    write_config(tmp_path, {"opdumps": [{"name": "a"}]})
    assert "exactly one of path and synthetic" in infersweep(tmp_path, "run", "config.yaml", expect=2)


def test_check_counts_the_timings_behind_a_placeholder(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"serving": [{"name": "a", "model": "m", "url": "http://127.0.0.1:9", "decode": {}}]}
    assert main(["check", str(write_config(tmp_path, config))]) == 0
    # By the reference: 17 prefill lengths, and 6 decode lengths at 3 concurrencies.
    assert re.search(r"In all: About 35 timings, roughly \d+ min\.", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("init", []),
        ("check", []),
        ("run", ["--again NAME", "Default: --cores all"]),
        ("measure", ["--again NAME"]),
        ("compare", ["Default: 0.05"]),
        ("history", ["oldest first", "Default: 10"]),
        ("opdump", ["wormhole, blackhole", "one run yields. Default: 1."]),
        ("memory", ["H100-SXM", "fused, eager. Default: fused.", "Default: 254."]),
    ],
)
def test_help_has_examples_choices_and_defaults(command, words, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert [each for each in (f"examples:\n  infersweep {command} ", *words) if each not in text] == []


def test_a_config_that_asks_for_nothing_does_not_run_the_demo(tmp_path):
    assert "asks for nothing" in snakemake(tmp_path, {"machine": "x"}, "-n", expect=1)


def test_the_demo_takes_overrides_from_the_command_line(tmp_path):
    output = plain_snakemake(tmp_path, "-s", ROOT / "Snakefile", "--summary", "--config", "output_dir=elsewhere")
    assert "elsewhere/tables/matmul.csv" in output


def test_cuda_without_a_gpu_fails_and_never_runs_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    config = matmul_config(["baseline", "int8wo"], [[1, 8, 8]], device="cuda")
    assert "finds no CUDA device" in run_inline(tmp_path, config, expect=1, plots=True)
    rows = read_table(tmp_path / "results/tables/matmul.csv")
    assert [(row["status"], row["time_ms"]) for row in rows] == [("failed", "")] * 2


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
        "matmul cpu-small: 2 timings, roughly 15 s.\nIn all: 2 timings, roughly 15 s.\n",
        "absent.yaml: cannot be read: No such file or directory.\n",
    )


def test_init_overwrites_nothing_and_its_config_is_usable_as_notepad_saves_it(tmp_path, capsys):
    assert main(["init", str(tmp_path)]) == 0
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text(), encoding="utf-16", newline="\r\n")
    assert main(["init", str(tmp_path)]) == 2
    assert "config.yaml exists already" in capsys.readouterr().err
    command = [sys.executable, "-m", "infersweep", "run", "config.yaml", "--summary", "--config", "output_dir=there"]
    assert "there/tables/memory.csv" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_conda_environment_has_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    *from_conda, from_pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]

    def names(requirements):
        return {re.match(r"[\w-]+", each)[0].removesuffix("-base") for each in requirements}

    assert names(project["dependencies"] + project["optional-dependencies"]["torch"]) <= names(
        from_conda + from_pip["pip"]
    )


@pytest.mark.parametrize("page", ["docs/estimates.md", "docs/generate.md", "docs/quantize.md"])
def test_the_configs_in_the_docs_can_be_planned(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    for snippet in snippets:
        (tmp_path / "my.yaml").write_text(snippet)
        assert main(["check", "my.yaml"]) == 0
