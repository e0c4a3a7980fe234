"""False and missed steps, beside Apache Otava and asv. Usage: TIGERBEETLE_CSV PATH_TO_THEIR_PYTHON

    python3 -m venv .venv-steps && .venv-steps/bin/pip install apache-otava==0.8.0 asv==0.6.6

Each history is searched alone, and all three report only steps of more than 5%. A step counts as found if it is
reported within one run of its place. Any other report is false.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from process import read_table

from infersweep.compare.config import History
from infersweep.compare.history import follow
from infersweep.outputs.tables import write_table
from infersweep.records.results import RESULTS_COLUMNS

TRIALS, RUNS, STEP = 200, 40, 1.12
FLAT_FROM = 215
"""TigerBeetle's history has no step after this run."""
PEERS = """
import itertools, json, sys
from asv.step_detect import detect_steps
from otava.analysis import compute_change_points

def otava(values):
    return [int(point.index) for point in compute_change_points(values, min_magnitude=0.05)[0]]

def asv(values):
    return [int(new[0]) for old, new in itertools.pairwise(detect_steps(values)) if abs(new[2] / old[2] - 1) > 0.05]

histories = json.load(sys.stdin)
json.dump({"Otava": [*map(otava, histories)], "asv": [*map(asv, histories)]}, sys.stdout)
"""

Noise = Callable[[random.Random], list[float]]


def normal(deviation: float, spike_share: float = 0) -> Noise:
    return lambda chance: [
        chance.lognormvariate(0, deviation) * (chance.uniform(1.2, 2) if chance.random() < spike_share else 1)
        for _ in range(RUNS)
    ]


def stretch_of(values: list[float]) -> Noise:
    return lambda chance: values[(start := chance.randrange(FLAT_FROM, len(values) - RUNS)) : start + RUNS]


def trials(noise: Noise) -> Iterator[tuple[list[float], int | None]]:
    """Every second history has a step, with at least three runs after it."""
    chance = random.Random(2027)
    for trial in range(2 * TRIALS):
        start = chance.randrange(5, RUNS - 2) if trial % 2 else None
        yield [value * (STEP if start and run >= start else 1) for run, value in enumerate(noise(chance))], start


def ours(values: list[float]) -> list[int]:
    cells = {"study": "serving", "name": "a", "metric": "ttft_ms", "status": "ok", "noise_kind": "timing"}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        folders = [f"{scratch}/{run}" for run in range(len(values))]
        for folder, value in zip(folders, values, strict=True):
            write_table(Path(folder, "results.csv"), RESULTS_COLUMNS, [cells | {"value": value}])
        return sorted(folders.index(step.first_run) for step in follow(History(), folders).steps)


def reported(histories: list[list[float]], their_python: str) -> dict[str, list[list[int]]]:
    theirs = subprocess.check_output([their_python, "-c", PEERS], input=json.dumps(histories), text=True)
    return {"infersweep": [*map(ours, histories)], **json.loads(theirs)}


def main(table: Path, their_python: str) -> int:
    real = [float(row["value"]) for row in read_table(table)]
    found = {tool: steps for tool, (steps,) in reported([real], their_python).items()}
    print(f"TigerBeetle, whose steps are at 15 and 71: {found}")
    noises = {
        "TigerBeetle's own noise": stretch_of(real),
        "normal, 2%": normal(0.02),
        "normal, 5%": normal(0.05),
        "normal, 2%, and a spike in 5% of runs": normal(0.02, 0.05),
    }
    for title, noise in noises.items():
        histories, starts = zip(*trials(noise), strict=True)
        print(title)
        for tool, reports in reported(list(histories), their_python).items():
            near = [
                [bool(start) and abs(step - start) <= 1 for step in own]
                for own, start in zip(reports, starts, strict=True)
            ]
            false = sum(not all(own) for own in near)
            missed = sum(not any(own) for own, start in zip(near, starts, strict=True) if start)
            print(
                f"  {tool:11} false in {false} of {2 * TRIALS} histories; missed {missed} of {TRIALS} steps", flush=True
            )
    return 0 if found["infersweep"] == [15, 71] else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
