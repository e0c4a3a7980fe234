"""The package in a new environment without torch, outside the checkout, in a path with spaces."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from boards import benchmark, raw_csv
from support import ROOT, matmul_config, read_table, write_config

pytestmark = pytest.mark.install

SHOWS_THE_PATH = """
import infersweep

module sweep:
    snakefile: infersweep.SNAKEFILE
    config: {"opdumps": [{"name": "a", "synthetic": {}}]}

use rule * from sweep as sweep_*

rule path:
    default_target: True
    output: "path"
    shell: "printenv PYTHONPATH >{output}"
"""


def run(*command, cwd=None, expect=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_and_a_git_url_both_run(tmp_path):
    clone, programs, work = tmp_path / "a clone", tmp_path / "an env" / "bin", tmp_path / "my work"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "--message=copy"],
    ):
        run("git", *arguments, cwd=clone)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=clone)
    run(sys.executable, "-m", "venv", programs.parent)
    pip = [programs / "python", "-m", "pip", "install", "--no-compile", "--constraint", ROOT / "requirements.lock"]
    run(*pip, *clone.glob("dist/*.whl"))

    run(programs / "infersweep", "init", work)
    assert "matmul" in run(programs / "infersweep", "check", "config.yaml", cwd=work)
    (work / "runs.csv").write_text(raw_csv([benchmark()]))
    light = {"opdumps": [{"name": "a", "synthetic": {"layers": 2}}], "leaderboard": {"sources": ["runs.csv"]}}
    heavy = matmul_config(["baseline"], [[1, 8, 8]]) | {
        "memory": [{"name": "a", "model": "config/demo/dense-30b.json", "device": "H100"}],
        "generate": [{"name": "a", "model": "config/demo"}],
        "quantize": [{"name": "a", "model": "config/demo"}],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERSWEEP_CACHE_DIR", str(tmp_path / "cache"))
        run(programs / "infersweep", "run", write_config(work, light | heavy), cwd=work, expect=1)
    rows = read_table(work / "results/results.csv")
    assert {row["study"] for row in rows if row["status"] == "ok"} == {"opdumps", "leaderboard"}
    assert {row["study"] for row in rows if "[torch] extra" in row["reason"]} == heavy.keys()

    # With `--sdm conda`, whatever else is on the jobs' PYTHONPATH would come before the conda environment's own.
    (work / "outer.smk").write_text(SHOWS_THE_PATH)
    run(programs / "snakemake", "--snakefile", "outer.smk", "--cores", "1", cwd=work)
    assert [path.name for path in Path((work / "path").read_text().strip()).iterdir()] == ["infersweep"]

    run(*pip, "--force-reinstall", "--no-deps", f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    run(programs / "infersweep", "run", write_config(work, light | {"output_dir": "from git"}), cwd=work)
    assert len(read_table(work / "from git/tables/leaderboard.csv")) == 1
