"""False and missed regressions, over ten pairs of real runs each. The peer calls any change above the threshold."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml
from process import cost_of, read_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from quirky_server import MODEL, Quirky, serving, write_tokenizer

from infersweep.outputs.tables import write_table
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic

PAIRS = 10
INFERSWEEP = [sys.executable, "-m", "infersweep"]
KERNEL = "DEVICE KERNEL DURATION [ns]"


def measure(folder: Path, config: dict[str, object]) -> None:
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"output_dir": "."}))
    cost_of([*INFERSWEEP, "measure", "config.yaml", "--no-plots"], folder)


def matmul(folder: Path, slower: bool, seed: int) -> None:
    shapes = [{"name": "custom", "shapes": [[1, 1024, 1024], [16, 1024, 1024], [64, 512, 512]]}]
    section = {"quantization_config_recipe_names": ["baseline", "int8wo", "int4wo-32"], "timing": {"max_time_s": 1}}
    measure(folder, {"matmul": section | {"model_params": [{"name": "a", "device": "cpu", "matrix_shapes": shapes}]}})


def server(folder: Path, slower: bool, seed: int) -> None:
    with serving(Quirky(delay_s=0.06 if slower else 0.05)) as url:
        entry = {"name": "a", "model": MODEL, "tokenizer": write_tokenizer(folder), "url": url, "isl": [32, 64, 128]}
        measure(folder, {"serving": [entry]})


def dump(folder: Path, slower: bool, seed: int) -> None:
    write_synthetic(Synthetic(layers=4, devices=2, seed=seed), path := folder / "dump.csv")
    rows = [row | {KERNEL: round(int(row[KERNEL]) * (1.2 if slower else 1))} for row in read_table(path)]
    write_table(path, list(rows[0]), rows)
    measure(folder, {"opdumps": [{"name": "a", "path": "dump.csv"}]})


def called(run: Callable[[Path, bool, int], None]) -> tuple[int, int]:
    """In how many pairs infersweep, and the peer, call a regression."""
    ours = peer = 0
    for pair in range(PAIRS):
        with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
            run(Path(old), False, 2 * pair)
            run(Path(new), True, 2 * pair + 1)
            ours += subprocess.run([*INFERSWEEP, "compare", old, new], capture_output=True).returncode == 1
            rows = read_table(Path(new, "tables/compare.csv"))
        worse = [float(row["change"]) * (1 if row["better"] == "lower" else -1) for row in rows]
        peer += max(worse) > 0.05
    return ours, peer


def main() -> int:
    counts = {
        "identical matmul runs": called(matmul),
        "a server 20% slower": called(server),
        "a dump 20% slower": called(dump),
    }
    for title, (ours, peer) in counts.items():
        print(f"{title}: a regression in {ours} of {PAIRS} pairs. The threshold alone: {peer}")
    false, *caught = (ours for ours, _ in counts.values())
    return 0 if false <= 1 and caught == [PAIRS, PAIRS] else 1


if __name__ == "__main__":
    sys.exit(main())
