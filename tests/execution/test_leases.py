import getpass
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infersweep.errors import InputError
from infersweep.execution import leases
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic


def hold(lease):
    with lease() as position:
        start = time.monotonic()
        time.sleep(0.05)
        return position, start, time.monotonic()


def overlap(first, second):
    return first[1] < second[2] and second[1] < first[2]


def two_gpus():
    return leases.one_device(["GPU-a", "GPU-b"])


def test_cpu_timing_overlaps_nothing_and_a_gpu_has_one_holder():
    wanted = [leases.whole_host, two_gpus, leases.shared_host, two_gpus] * 3
    with ThreadPoolExecutor(len(wanted)) as pool:
        spans = list(pool.map(hold, wanted))
    for index, (lease, span) in enumerate(zip(wanted, spans, strict=True)):
        beside = [other for at, other in enumerate(spans) if at != index and overlap(span, other)]
        if lease is leases.whole_host:
            assert not beside
        if lease is two_gpus:
            assert span[0] not in [other[0] for other in beside]


def test_two_gpus_are_used_at_once():
    both = threading.Barrier(2, timeout=20)

    def meet(_):
        with two_gpus() as position:
            both.wait()
            return position

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(meet, range(2))) == [0, 1]


def test_an_output_folder_has_one_run_at_a_time(tmp_path):
    claim = leases.claim_output(tmp_path)
    with pytest.raises(InputError, match="Another run is using"):
        leases.claim_output(tmp_path)
    os.close(claim)
    os.close(leases.claim_output(tmp_path))


def test_a_command_says_whose_lease_it_waits_for(tmp_path):
    write_synthetic(Synthetic(), tmp_path / "dump.csv")
    command = [sys.executable, "-m", "infersweep", "opdump", tmp_path / "dump.csv"]
    with leases.whole_host():
        waiting = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        line = waiting.stderr.readline()
    assert line.startswith("Waiting for this host")
    assert f"of {getpass.getuser()} (process {os.getpid()}, in {Path.cwd()})" in line
    assert waiting.communicate(timeout=60)[1] == ""
    assert waiting.returncode == 0
