"""Planning 10,000 cases with `snakemake -n`, beside Snakemake planning one trivial job for each case.

Given the folder of another checkout, it also takes turns with that one, and must be no slower.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import yaml
from process import cost_of

SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"
SNAKEMAKE = [sys.executable, "-m", "snakemake", "-n", "--cores", "2"]
RECIPES = [
    "baseline",
    "int8wo",
    "int8dq",
    "float8wo",
    "float8dq-row",
    "float8dq-tensor",
    "mxfp8",
    "mxfp4",
    "nvfp4",
    "int4wo-32",
]
SHAPES = {
    "1,000 generated shapes x 10 recipes": ({"name": "sweep", "min_power": 6, "max_power": 15}, RECIPES),
    "10,000 listed shapes x 1 recipe": (
        {"name": "custom", "shapes": [[4096, 128 * k, 128 * n] for k in range(1, 101) for n in range(1, 101)]},
        ["int8wo"],
    ),
}
ONE_JOB_A_CASE = """
rule all:
    input: expand("{case}.json", case=range(10000))
rule measure:
    output: "{case}.json"
    shell: "touch {output}"
"""
MAX_S, MAX_MB, TURNS = 5, 300, 5


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "peer.smk").write_text(ONE_JOB_A_CASE)
        peer = cost_of([*SNAKEMAKE, "-s", "peer.smk", "--quiet", "all"], folder)
        print(f"{'one job for each case':38} {peer.wall_s:5.1f} s {peer.peak_mb:5.0f} MB")
        met, snakefiles = True, [SNAKEFILE, *(Path(other, "Snakefile").absolute() for other in sys.argv[1:])]
        for title, (shapes, recipes) in SHAPES.items():
            config = {"quantization_config_recipe_names": recipes, "model_params": [{"matrix_shapes": [shapes]}]}
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
            commands = [[*SNAKEMAKE, "-s", each, "--configfile", "config.yaml"] for each in snakefiles]
            turns = [[cost_of(command, folder) for command in commands] for _ in range(TURNS)]
            own_s, *other_s = (statistics.median(cost.wall_s for cost in costs) for costs in zip(*turns, strict=True))
            peak_mb = turns[0][0].peak_mb
            print(f"{title:38} {own_s:5.1f} s {peak_mb:5.0f} MB  {peer.wall_s / own_s:.1f}x faster")
            for each in other_s:
                print(f"{'  the other checkout':38} {each:5.1f} s           ours takes {own_s / each:.2f} of that")
            met &= own_s <= min([MAX_S, *other_s]) and peak_mb < MAX_MB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
