"""The baseline against its own copy while a bursty process competes for the cores. The true speed-up is 1.

The peer is the usual method: warm up, take the mean of 100 calls of one copy, then do the same for the other.
"""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml
from process import read_table

DTYPES = ("float32", "bfloat16")
SHAPES = [
    [m, k, n]
    for m in (1, 2, 8, 16, 32)
    for k, n in ((256, 512), (512, 512), (512, 1024), (1024, 1024), (2048, 512), (768, 768))
]
TOLERANCE = 0.03
TARGET = 0.95


def compete(seed: int) -> None:
    """Busy for 20 to 400 ms, then idle for as long, with both arithmetic and memory traffic."""
    rng, block = random.Random(seed), np.ones(2**21)
    while multiprocessing.parent_process().is_alive():
        end = time.monotonic() + rng.uniform(0.02, 0.4)
        while time.monotonic() < end:
            np.sqrt(block, out=block)
        time.sleep(rng.uniform(0.02, 0.4))


@contextmanager
def competitor() -> Iterator[None]:
    """Bursts in step on every core."""
    processes = [multiprocessing.Process(target=compete, args=(0,)) for _ in os.sched_getaffinity(0)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def ours() -> list[dict[str, str]]:
    entries = [
        {"name": dtype, "high_precision_dtype": dtype, "matrix_shapes": [{"name": "custom", "shapes": SHAPES}]}
        for dtype in DTYPES
    ]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(yaml.safe_dump({"quantization_config_recipe_names": ["baseline"], "model_params": entries}))
        command = [sys.executable, "-m", "infersweep", "measure", config, "--out", folder, "--no-plots"]
        subprocess.run(command, check=True, capture_output=True)
        return read_table(Path(folder, "tables/matmul.csv"))


def usual(threads: int) -> list[float]:
    import torch

    def mean_s(layer: torch.nn.Module, rows: torch.Tensor) -> float:
        for _ in range(100):
            layer(rows)
        start = time.perf_counter()
        for _ in range(100):
            layer(rows)
        return (time.perf_counter() - start) / 100

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    ratios = []
    for dtype, (m, k, n) in itertools.product((getattr(torch, name) for name in DTYPES), SHAPES):
        rows = torch.randn(m, k, dtype=dtype)
        first, second = (mean_s(torch.nn.Linear(k, n, bias=False, dtype=dtype), rows) for _ in range(2))
        ratios.append(first / second)
    return ratios


def describe(method: str, ratios: list[float], wall_s: float) -> float:
    within = sum(abs(ratio - 1) <= TOLERANCE for ratio in ratios)
    print(f"{method:24} {within}/{len(ratios)} within 3%, {min(ratios):.3f}x to {max(ratios):.3f}x, in {wall_s:.0f} s")
    return within / len(ratios)


def main() -> int:
    with competitor():
        start = time.monotonic()
        rows = ours()
        share = describe("infersweep", [float(row["speedup"]) for row in rows], time.monotonic() - start)
        for threads in dict.fromkeys([int(rows[0]["threads"]), 1]):
            start = time.monotonic()
            describe(f"usual, {threads} thread(s)", usual(threads), time.monotonic() - start)
    covered = sum(float(row["speedup_low"]) <= 1 <= float(row["speedup_high"]) for row in rows)
    load = np.median([float(row["other_load_percent"]) for row in rows])
    print(f"infersweep's 95% interval holds 1 in {covered}/{len(rows)}. The competitor took {load:.0f}% of the CPU.")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
