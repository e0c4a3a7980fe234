import os

import pytest
from support import snakemake

from infersweep.orchestration.snakemake.resources import Request
from infersweep.orchestration.snakemake.slurm import Partition, parse_partition
from infersweep.records.cases import Demand, Shard

SINFO = """debug* 30:00 64000 (null)
gpu 1-12:00:00 250000+ gpu:a100:4
gpu 1-12:00:00 500000 gpu:h100:8
long infinite 9 (null)"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, Partition("debug", False, 30, 64000)),
        ("gpu", Partition("gpu", True, 2160, 500000)),
        ("debug,long", Partition("debug,long", False, None, 64000)),
        ("absent", Partition()),
    ],
)
def test_a_partitions_limits_are_read(name, expected):
    assert parse_partition(SINFO, name) == expected


def test_a_request_grows_within_the_partition_and_keeps_the_sites_terms():
    shard = Shard(name="a", cases=[], device="cuda", demand=Demand(memory_mb=20_000, minutes=20))
    site = {"mem_mb_per_cpu": 1800, "gres": "gpu:h100:1"}.get
    requests = [Request(shard, attempt, site, parse_partition(SINFO, None)) for attempt in (1, 2, 3)]
    assert [(each.mem_mb_per_cpu(), each.runtime(), each.gpu()) for each in requests] == [
        (5000, 20, None),
        (10_000, 30, None),
        (16_000, 30, None),
    ]


def test_a_server_on_eight_gpus_gets_one_node_and_enough_cores_in_the_partition_that_was_set(tmp_path, monkeypatch):
    """The stand-in for sbatch notes its arguments, and refuses the job."""
    scripts = {
        "sbatch": f'echo "$@" >>{tmp_path}/submitted; exit 1',
        "sinfo": f"case $1 in --version) echo slurm 22.05.8;; *) echo '{SINFO}';; esac",
        **dict.fromkeys(("sacct", "squeue", "scontrol", "sacctmgr", "sshare"), "true"),
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    entry = {"name": "a", "model": "m", "launch": {"command": "vllm serve --port {port}"}, "num_gpus": 8, "isl": [100]}
    options = ["--executor", "slurm", "--jobs", "1", "--cores", "64", "--slurm-init-seconds-before-status-checks", "1"]
    options += ["--set-resources", "serving_measure:slurm_partition=gpu"]
    output = snakemake(tmp_path, {"serving": [entry]}, *options, expect=1)
    submitted = (tmp_path / "submitted").read_text().replace("'", "")
    # Two cores for vLLM, one for each of its workers, and one for the client.
    assert [each for each in ("-p gpu", "--gpus=8", "--nodes=1", "=11 ", "--mem 64000") if each not in submitted] == []
    assert "A serving_measure job did not finish" in output
