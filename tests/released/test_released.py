"""Results folders that earlier releases stored. They are never regenerated."""

import shutil
from pathlib import Path

import pytest
from support import contents, read_table

from infersweep.cli import main
from infersweep.config import load_config
from infersweep.execution import host
from infersweep.orchestration.here import run_here
from infersweep.orchestration.plan import make_plan
from infersweep.records.store import read_record
from infersweep.studies.matmul import cases as matmul_cases

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
# A tail percentile needs three samples beyond it, and format-1 gave these from six samples in all.
WITHDRAWN = {"ttft_p90_ms", "ttft_p95_ms", "ttft_p99_ms"}
# Format 1 had no rows for the leaderboard's runs. Their entries are named after a machine and a workload.
ADDED = {"1xT4, batch 1, 256 in, 64 out", "fixture, batch 1, 8 in, 3 out"}


def corrected(rows):
    kept = (row for row in rows if row.get("metric") not in WITHDRAWN)
    return [{column: "" if column in WITHDRAWN else cell for column, cell in row.items()} for row in kept]


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: path.name)
def test_a_stored_folder_opens_whole_and_nothing_is_measured_again(stored, tmp_path, monkeypatch, request):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    records = [read_record(path) for path in stored.glob("out/cases/*/*.json")]
    assert len({record.study for record in records}) == 6
    # Keys cover the measured libraries, so this stands for upgrading infersweep alone.
    versions = {name: version for record in records for name, version in record.versions.items()}
    monkeypatch.setattr(host, "version_of", versions.get)
    matmul_cases._keyer.cache_clear()
    request.addfinalizer(matmul_cases._keyer.cache_clear)

    plan = make_plan(load_config(Path("out/config.resolved.yaml")))
    run_here(plan)
    assert contents(Path("out/cases")) == contents(stored / "out/cases")
    for entry in ("opdumps", "memory"):
        assert contents(Path("out", entry)) == contents(stored / "out" / entry)
    for table in (stored / "out/results.csv", *stored.glob("out/tables/*.csv")):
        before, after = corrected(read_table(table)), read_table(table.relative_to(stored))
        after = [row for row in after if row.get("name") not in ADDED]
        assert [{column: new[column] for column in old} for old, new in zip(before, after, strict=True)] == before
    assert Path("out/report.html").exists()
    assert main(["compare", str(stored / "out"), "out"]) == 0
    changes = read_table(Path("out/tables/compare.csv"))
    assert {row["verdict"] for row in changes if row["name"] not in ADDED} == {"unchanged"}
    assert {row["name"] for row in read_table(Path("out/results.csv"))} >= ADDED
