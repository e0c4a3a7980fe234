"""False and missed regressions, over ten pairs of real runs each. The peer calls any change above the threshold.

Usage: [FOLDER], to keep the matmul runs. They are judged with ten earlier runs as their history, and without.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import yaml
from process import cost_of, read_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from quirky_server import MODEL, Quirky, serving, write_tokenizer

from infersweep.outputs.tables import write_table
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic

PAIRS = HISTORY = 10
INFERSWEEP = [sys.executable, "-m", "infersweep"]
KERNEL = "DEVICE KERNEL DURATION [ns]"


def measure(folder: Path, config: dict[str, object]) -> None:
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"output_dir": "."}))
    cost_of([*INFERSWEEP, "measure", "config.yaml", "--no-plots"], folder)


def matmul(folder: Path, slower: bool) -> None:
    """The same code runs either way, and spins for a fifth of int8wo's time or for none of it."""
    if (folder / "results.csv").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(PYTHONPATH=str(Path(__file__).with_name("slowed")), INT8_SLOWER_BY="0.2" if slower else "0")
    shapes = [{"name": "custom", "shapes": [[1, 1024, 1024], [16, 1024, 1024], [64, 512, 512]]}]
    section = {"quantization_config_recipe_names": ["baseline", "int8wo", "int4wo-32"], "timing": {"max_time_s": 1}}
    measure(folder, {"matmul": section | {"model_params": [{"name": "a", "device": "cpu", "matrix_shapes": shapes}]}})
    del os.environ["PYTHONPATH"]


def server(folder: Path, slower: bool, seed: int) -> None:
    with serving(Quirky(delay_s=0.06 if slower else 0.05)) as url:
        entry = {"name": "a", "model": MODEL, "tokenizer": write_tokenizer(folder), "url": url, "isl": [32, 64, 128]}
        measure(folder, {"serving": [entry]})


def dump(folder: Path, slower: bool, seed: int) -> None:
    write_synthetic(Synthetic(layers=4, devices=2, seed=seed), path := folder / "dump.csv")
    rows = [row | {KERNEL: round(int(row[KERNEL]) * (1.2 if slower else 1))} for row in read_table(path)]
    write_table(path, list(rows[0]), rows)
    measure(folder, {"opdumps": [{"name": "a", "path": "dump.csv"}]})


def regressions(old: Path, new: Path, *options: str | Path) -> tuple[list[dict[str, str]], bool]:
    """Those that infersweep calls, and whether the peer calls any."""
    subprocess.run([*INFERSWEEP, "compare", old, new, *options], capture_output=True)
    rows = read_table(new / "tables/compare.csv")
    worse = [float(row["change"]) * (1 if row["better"] == "lower" else -1) for row in rows]
    return [row for row in rows if row["verdict"] == "regression"], max(worse) > 0.05


def called(title: str, run: Callable[[Path, bool, int], None]) -> int:
    ours = peer = 0
    for pair in range(PAIRS):
        with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
            run(Path(old), False, 2 * pair)
            run(Path(new), True, 2 * pair + 1)
            found, is_called_by_the_peer = regressions(Path(old), Path(new))
        ours, peer = ours + bool(found), peer + is_called_by_the_peer
    print(f"{title}: a regression in {ours} of {PAIRS} pairs. The threshold alone: {peer}", flush=True)
    return ours


def called_in_matmuls(folder: Path) -> tuple[int, int]:
    """False alarms and catches, with a history. Each trial is the night after the ten unchanged ones before it."""
    nights = [folder / f"night-{night:02}" for night in range(HISTORY + PAIRS)]
    for night, path in enumerate(nights):
        matmul(path, False)
        if night >= HISTORY:
            matmul(path.with_suffix(".slower"), True)
    counts: Counter[tuple[str, str]] = Counter()
    for night in range(HISTORY, HISTORY + PAIRS):
        for judge, options in {"history": ["--history", *nights[night - HISTORY : night]], "none": []}.items():
            false, peer_false = regressions(nights[night - 1], nights[night], *options)
            found, peer_found = regressions(nights[night - 1], nights[night].with_suffix(".slower"), *options)
            counts["unchanged", judge] += bool(false)
            counts["slower", judge] += any("int8wo" in row["case"] for row in found)
        counts["unchanged", "peer"] += peer_false
        counts["slower", "peer"] += peer_found
    for kind, title in {"unchanged": "identical matmul runs", "slower": "int8wo 20% slower"}.items():
        print(
            f"{title}: a regression in {counts[kind, 'history']} of {PAIRS} with a history, and in "
            f"{counts[kind, 'none']} without. The threshold alone: {counts[kind, 'peer']}",
            flush=True,
        )
    return counts["unchanged", "history"], counts["slower", "history"]


def main(folder: Path) -> int:
    false, caught = called_in_matmuls(folder)
    others = [called("a server 20% slower", server), called("a dump 20% slower", dump)]
    return 0 if false <= 1 and caught >= PAIRS - 1 and others == [PAIRS, PAIRS] else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)))
