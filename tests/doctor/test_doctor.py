import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch
from support import infersweep

from infersweep.doctor import report, timing
from infersweep.doctor.checks import Check, Finding
from infersweep.doctor.setup import driver_cure, trouble_with
from infersweep.doctor.visit import examine
from infersweep.errors import CaseFailed


@pytest.mark.alone
@pytest.mark.slow
def test_a_new_cpu_passes_without_snakemake(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    (tmp_path / "snakemake.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "infersweep", "doctor", "--device", "cpu", "--out", "out"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ("FAIL" not in run.stdout, run.stderr) == (True, ""), run.stdout
    assert run.returncode == ("\nopen  " in run.stdout)  # A busy host may leave the timer undecided.
    (file,) = (tmp_path / "out").iterdir()
    assert "pass  int4wo-32                   int4-cpu kernel: SQNR 22 dB, 5.0 bits a weight." in file.read_text()
    assert "skip  float8dq-row                float8dq-row needs an NVIDIA GPU" in file.read_text()


@pytest.mark.alone
@pytest.mark.slow
def test_planted_faults_cost_only_their_own_lines_and_the_file_names_no_one(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from planted_faults import FaultyRunner

    for name, value in {"HF_TOKEN": "hf_0123456789abcdef", "USER": "mmiller", "LOGNAME": "mmiller"}.items():
        monkeypatch.setenv(name, value)
    checks = [Check("timer"), *(Check("recipe", name) for name in ("int8wo", "nf4", "float8wo", "int8dq"))]
    findings = list(examine(checks, "cpu", tmp_path / "log", FaultyRunner()))
    assert [finding.status for finding in findings] == ["FAIL", "FAIL", "FAIL", "FAIL", "pass"]
    for finding, cause in zip(findings, ("within 5%", "wrong result", "SIGSEGV", "RuntimeError"), strict=False):
        assert cause in finding.text
    text = report.file_text(findings, tmp_path / "log", datetime.now(UTC))
    assert "Traceback" in text
    assert [each for each in ("hf_0123", "mmiller", str(tmp_path), sys.prefix, str(Path.cwd())) if each in text] == []


def test_a_broken_driver_and_a_broken_torchao_fail_once_each(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Driver/library version mismatch; exit 18\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "torchao.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "nvidia-smi is installed, and fails" in trouble_with("auto")
    printed = infersweep(tmp_path, "doctor", "--device", "cpu", expect=1)
    assert [line.split()[1] for line in printed.splitlines() if line.startswith("FAIL")] == ["versions"]
    assert "undefined symbol" in printed


def test_checks_that_did_not_run_are_no_clean_bill():
    findings = [Finding(Check("versions"), "pass", ""), Finding(Check("timer"), "open", "Not run.")]
    assert report.verdict(findings).startswith("It is not known")


@pytest.mark.parametrize(
    ("driver", "cuda", "sm", "cure"),
    [
        ("580.65.06", "13.0", 90, ""),
        ("535.104.05", "12.6", 80, ""),
        ("570.86.15", "13.0", None, "needs driver 580 or newer. Upgrade it, or install torch's CUDA 12.6 build"),
        ("470.57.02", "13.0", None, "needs driver 580 or newer. Upgrade it."),
        ("580.65.06", "13.0", 70, "needs compute capability 7.5"),
        ("570.86.15", "12.6", 100, "no code for this card"),
        ("580.65.06", None, None, "built without CUDA"),
    ],
)
def test_the_driver_torch_and_the_card_must_go_together(driver, cuda, sm, cure):
    found = driver_cure(driver, cuda, sm)
    assert cure in found if cure else not found


@pytest.mark.parametrize(("time_us", "cause"), [(400, "That is slow"), (150, "too fast to be right")])
def test_a_time_far_from_the_published_one_fails(time_us, cause):
    assert timing.against_published({1: 23, 4096: 300}, "NVIDIA H100 80GB HBM3").status == "ok"
    with pytest.raises(CaseFailed, match=cause):
        timing.against_published({1: 23, 4096: time_us}, "NVIDIA H100 80GB HBM3")
