"""The quantize study's plan beside other ways to choose one, and beside llama.cpp. Usage: FOLDER

Every KL is on the same unseen third of the built-in text. llama.cpp's files are unpacked and run by the same code.
It needs `make engines`.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf
import torch
from process import cost_of, read_table

from infersweep.execution.worker import Workspace
from infersweep.measuring.devices import Device
from infersweep.records.results import HandedRows
from infersweep.records.store import Store
from infersweep.studies.quantize import solver
from infersweep.studies.quantize.bench import Bench, Plan
from infersweep.studies.quantize.menu import by_bytes
from infersweep.studies.quantize.spec import Subject
from infersweep.studies.quantize.units import Unit

ROOT = Path(__file__).parents[1]
SMOL, PYTHIA = "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-160m"
BUDGETS = {SMOL: 0.02, PYTHIA: 0.1}
RECIPES = ["baseline", "int8wo", "int4wo-32"]
FINER = ["int8wo", "int4wo-32", "intxwo-5-32-asym", "intxwo-6-32-asym"]
RANDOM_MIXES = 7


def searched(model: str, folder: Path) -> tuple[dict[str, str], Bench]:
    """The command's own row for the mix, and a bench that has its scores."""
    entry = {"name": "a", "model": model, "recipes": RECIPES, "max_kl": BUDGETS[model], "device": "cpu"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps({"quantize": [entry], "output_dir": str(folder / "results")}))
    cost = cost_of([sys.executable, "-m", "infersweep", "measure", folder / "config.yaml"])
    rows = read_table(folder / "results/tables/quantize.csv")
    print(f"{model}: {cost.wall_s:.0f} s, {cost.peak_mb:,.0f} MB at the peak")
    for row in rows:
        show(row["plan"], int(row["weight_bytes"]), float(row["kl"]))
    print(
        f"  on disk {int(rows[-1]['disk_bytes']) / 1e6:.2f} MB; loaded again, KL {float(rows[-1]['reloaded_kl']):.4f}"
    )
    subject = Subject(**json.loads((folder / "results" / rows[-1]["record"]).read_text())["spec"]["subject"])
    store = Store(folder / "results/cases/quantize", "any")
    workspace = Workspace(setup={}, store=store, log=folder / "log", forced_at=0, handed=HandedRows({}))
    return rows[-1], Bench(subject, Device("cpu", "cpu"), workspace, Path(tempfile.mkdtemp(dir=folder)))


def show(title: str, size_bytes: float, kl: float) -> None:
    print(f"  {title:40} {size_bytes / 1e6:7.1f} MB  KL {kl:.4f}", flush=True)


def filled(bench: Bench, order: list[Unit], size_bytes: int) -> Plan:
    """From all int8, units go to int4 in that order for as long as the model stays at least that large."""
    plan = {unit.name: "int8wo" for unit in bench.units}
    for unit in order:
        smaller = plan | {unit.name: unit.recipes_among(["int4wo-32", "int8wo"])[0]}
        plan = smaller if bench.bytes_under(smaller) >= size_bytes else plan
    return plan


def weight_noise(bench: Bench) -> Callable[[Unit], float]:
    roundings = bench.roundings_of(filled(bench, bench.units, 0))

    def share(unit: Unit) -> float:
        errors = (roundings[each].rounded(each.weight, slice(None)) - each.weight for each in unit.matrices)
        signal = sum(each.weight.float().square().sum() for each in unit.matrices)
        return float(sum(error.square().sum() for error in errors) / signal)

    return share


def kl_of(bench: Bench, plan: Plan) -> float:
    return bench.quality_of(plan, "testing")["kl"].value


def other_choices(bench: Bench, size_bytes: int) -> float:
    """Gives the mean KL of the random mixes."""
    plan = filled(bench, sorted(bench.units, key=weight_noise(bench)), size_bytes)
    show("by weight SQNR", bench.bytes_under(plan), kl_of(bench, plan))
    orders = (random.Random(seed).sample(bench.units, len(bench.units)) for seed in range(RANDOM_MIXES))
    plans = [filled(bench, order, size_bytes) for order in orders]
    kls = [kl_of(bench, plan) for plan in plans]
    show(f"at random, mean of {RANDOM_MIXES}", statistics.fmean(map(bench.bytes_under, plans)), statistics.fmean(kls))
    print("    each:", ", ".join(f"{kl:.4f}" for kl in sorted(kls)))
    return statistics.fmean(kls)


def beside_llama_cpp(bench: Bench, folder: Path) -> None:
    """With an importance matrix from the text that our scores come from."""
    programs, dense = ROOT / ".engines/llama.cpp/bin", folder / "f16.gguf"
    (folder / "text").write_text("\n".join(bench.source.tokenizer().batch_decode(bench.parts.scoring)))
    cost_of([sys.executable, ROOT / "tests/smol_gguf.py", dense])
    cost_of(
        [programs / "llama-imatrix", "-m", dense, "-f", folder / "text", "-o", folder / "imatrix.gguf", "-c", "256"]
    )
    fronts = {
        "ours": solver.front(by_bytes(bench, RECIPES)),
        "ours, with 5 and 6 bits": solver.front(by_bytes(bench, FINER)),
    }
    for kind in ("Q4_K_M", "Q5_K_M", "Q8_0"):
        command = [programs / "llama-quantize", "--imatrix", folder / "imatrix.gguf", dense, folder / "q.gguf", kind]
        subprocess.run(command, check=True, capture_output=True)
        tensors = {each.name: each for each in gguf.GGUFReader(folder / "q.gguf").tensors}
        size_bytes = sum(int(each.n_bytes) for each in tensors.values())
        show(f"llama.cpp {kind}", size_bytes, bench.quality_of_model(unpacked(bench, tensors), "testing")["kl"].value)
        for title, front in fronts.items():
            plans = ({unit.name: own.recipe for unit, own in zip(bench.units, each, strict=True)} for each in front)
            plan = next(each for each in plans if bench.bytes_under(each) <= size_bytes)
            show(f"  {title}", bench.bytes_under(plan), kl_of(bench, plan))


def unpacked(bench: Bench, tensors: dict[str, gguf.ReaderTensor]) -> torch.nn.Module:
    model = bench.source.model("float32", "auto", Device("cpu", "cpu"))
    names, half = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(model.model.layers)), model.config.head_dim // 2
    for name, weight in model.named_parameters():
        stored = tensors[names.get_name(name, [".weight"])]
        values = torch.tensor(gguf.dequantize(stored.data, stored.tensor_type))
        if "q_proj" in name or "k_proj" in name:  # llama.cpp interleaves the two halves of each rotary head.
            values = values.view(-1, half, 2, values.shape[1]).transpose(1, 2)
        weight.data = values.reshape(weight.shape)
    return model


def main(folder: Path) -> int:
    shares = []
    for model in BUDGETS:
        own = folder / model.partition("/")[2]
        mixed, bench = searched(model, own)
        shares.append(float(mixed["kl"]) / other_choices(bench, int(mixed["weight_bytes"])))
        print(f"  Ours has {shares[-1]:.2f} of the random mixes' KL.")
        if model == SMOL:
            beside_llama_cpp(bench, own)
    return int(max(shares) > 0.5)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
