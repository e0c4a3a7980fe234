"""Planning 10,000 cases with `snakemake -n`, beside Snakemake planning one trivial job for each case.

Given the folder of another checkout, it must also be no slower than that one.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from process import cost_of, median_cost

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
MAX_S, MAX_MB = 5, 300


def cpu_ratio(other: Path, folder: Path) -> float:
    """Ours over the other's. They run at once on one core, so that a host whose speed wanders slows both alike."""
    runs = []
    for snakefile in (SNAKEFILE, other / "Snakefile"):
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *SNAKEMAKE, "-s", snakefile]
        command += ["--configfile", folder / "config.yaml"]
        runs.append(
            subprocess.Popen(
                command, cwd=tempfile.mkdtemp(dir=folder), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )
    ours, theirs = (os.wait4(run.pid, 0) for run in runs)
    assert ours[1] == theirs[1] == 0
    return (ours[2].ru_utime + ours[2].ru_stime) / (theirs[2].ru_utime + theirs[2].ru_stime)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "peer.smk").write_text(ONE_JOB_A_CASE)
        peer = cost_of([*SNAKEMAKE, "-s", "peer.smk", "--quiet", "all"], folder)
        print(f"{'one job for each case':38} {peer.wall_s:5.1f} s {peer.peak_mb:5.0f} MB")
        met = True
        for title, (shapes, recipes) in SHAPES.items():
            config = {"quantization_config_recipe_names": recipes, "model_params": [{"matrix_shapes": [shapes]}]}
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
            cost = median_cost([*SNAKEMAKE, "-s", SNAKEFILE, "--configfile", "config.yaml"], cwd=folder)
            print(f"{title:38} {cost.wall_s:5.1f} s {cost.peak_mb:5.0f} MB  {peer.wall_s / cost.wall_s:.1f}x faster")
            met &= cost.wall_s < MAX_S and cost.peak_mb < MAX_MB
            for other in sys.argv[1:]:
                ratio = statistics.median(cpu_ratio(Path(other).absolute(), folder) for _ in range(3))
                print(f"  CPU time, as a share of {other}'s: {ratio:.2f}")
                met &= ratio <= 1
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
