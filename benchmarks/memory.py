"""The memory model against vLLM 0.19's start-up logs, and its speed. Usage: FOLDER (with models/ and engine_logs.csv)

It fits the three constants of studies/memory/budget.py on every second model in alphabetical order, and gives the
error of the shipped values on the others. The peer reserves a flat 3.5 GiB, as aiconfigurator does.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from process import cost_of, read_table

from infersweep.models.loading import load_inventory

GIB = 2**30
SEQUENCES = 1024
FLAT_RESERVE_GIB = 3.5


def sized(entries: list[dict[str, object]]) -> tuple[list[dict[str, str]], float]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["INFERSWEEP_CACHE_DIR"] = folder
        Path(folder, "config.json").write_text(json.dumps({"memory": entries}))
        snakefile = Path(__file__).resolve().parents[1] / "Snakefile"
        cost = cost_of(
            [sys.executable, "-m", "snakemake", "-s", snakefile, "-c2", "--configfile", "config.json"], Path(folder)
        )
        del os.environ["INFERSWEEP_CACHE_DIR"]
        return read_table(Path(folder, "results/tables/memory.csv")), cost.wall_s


def main(data: Path) -> int:
    logs = [log for log in read_table(data / "engine_logs.csv") if log["engine"] == "vLLM 0.19"]
    fitted = sorted({log["model"] for log in logs})[1::2]
    own = [log for log in logs if log["model"] in fitted]
    peaks = {log["model"]: float(log["activation_gib"]) * GIB for log in own}
    per_logit = median(
        peak / SEQUENCES / load_inventory(str(data / "models" / name)).vocab_size for name, peak in peaks.items()
    )
    runtimes = [
        median(float(log["non_torch_gib"]) for log in own if (log["tp"] == "1") == alone) for alone in (True, False)
    ]
    print(f"Fitted on {', '.join(fitted)}: {per_logit:.2f} bytes a logit, {runtimes[0]:.2f} and {runtimes[1]:.2f} GiB")

    # One log does not state its utilization. Its figures add up to vLLM's default.
    entries = [
        {"name": index, "model": str(data / "models" / log["model"]), "device": "H100-SXM", "tp": int(log["tp"])}
        | {"dtype": "bfloat16", "mem_coefficient": float(log["utilization"] or 0.9)}
        for index, log in enumerate(logs)
    ]
    errors: dict[str, list[float]] = {"fitted half": [], "other half": [], "flat reserve, all": []}
    for log, row in zip(logs, sized(entries)[0], strict=True):
        error = int(row["kv_budget_bytes"]) / GIB - float(log["available_kv_gib"])
        overhead = (int(row["activation_bytes_per_card"]) + int(row["runtime_bytes_per_card"])) / GIB
        errors["fitted half" if log["model"] in fitted else "other half"].append(abs(error))
        errors["flat reserve, all"].append(abs(error + overhead - FLAT_RESERVE_GIB))
    for title, each in errors.items():
        within = sum(error <= 1 for error in each)
        print(f"{title:18} {within}/{len(each)} within 1 GiB, mean {mean(each):.2f}, worst {max(each):.2f}")

    rows, wall_s = sized([{"name": "all", "model": sorted(map(str, data.glob("models/*"))), "device": "H100-SXM"}])
    print(f"{len(rows)} configs through Snakemake, with plots and nothing cached: {wall_s:.1f} s")
    return 0 if wall_s < 40 and sum(e <= 1 for e in errors["fitted half"] + errors["other half"]) >= 17 else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
