import pytest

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
    shard = Shard("a", "", {}, [], device="cuda", demand=Demand(20_000, 20))
    site = {"mem_mb_per_cpu": 1800, "gres": "gpu:h100:1"}.get
    requests = [Request(shard, attempt, site, parse_partition(SINFO, None)) for attempt in (1, 2, 3)]
    assert [(each.mem_mb_per_cpu(), each.runtime(), each.gpu()) for each in requests] == [
        (5000, 20, None),
        (10_000, 30, None),
        (16_000, 30, None),
    ]
