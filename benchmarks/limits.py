"""How quickly, and in how much memory, input past each limit is refused. The peer is `infersweep --version`."""

import gzip
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from process import cost_of

HEADER = b"OP CODE,OP TYPE,DEVICE ID,DEVICE KERNEL DURATION [ns]\n"
LLAMA = json.loads((Path(__file__).parents[1] / "config/demo/dense-30b.json").read_text())


def sparse(path: Path, start: bytes, size: int) -> str:
    with path.open("wb") as stream:
        stream.write(start)
        stream.truncate(size)
    return path.name


def configs(folder: Path) -> Iterator[tuple[str, object]]:
    yield "config size", "# " + "x" * 2**23
    yield "config nesting", "[" * 100_000
    yield "config aliases", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
    yield "config values", "[" + "1," * 1_500_000 + "]"
    shapes = [{"name": "sweep", "min_power": 0, "max_power": 24}]
    recipes = [f"intxwo-{bits}-32" for bits in range(1, 9)]
    matmul = {"quantization_config_recipe_names": recipes, "model_params": [{"matrix_shapes": shapes}]}
    yield "matmul cases", {"matmul": matmul}
    sweep = {
        "model": "m",
        "url": "http://127.0.0.1:1",
        "isl": [*range(1, 1001)],
        "decode": {"concurrency": [*range(1, 101)]},
    }
    yield "serving cases", {"serving": [{"name": f"s{number}", **sweep} for number in range(50)]}
    memory = {
        "name": "m",
        "model": [f"a/{number}" for number in range(1000)],
        "device": "H100",
        "tp": [*range(1, 1001)],
    }
    yield "memory cases", {"memory": [memory]}
    machines = [
        {"machine": number, "hardware": "a", "subsets": [*range(99)], "backends": [*range(99)]} for number in range(99)
    ]
    (folder / "hardware.yml").write_text(json.dumps(machines))
    yield "leaderboard files", {"leaderboard": {"hardware": "hardware.yml"}}
    yield "CSV size", {"opdumps": [{"name": "a", "path": sparse(folder / "big.csv", HEADER, 2**36)}]}
    yield (
        "ragged CSV size",
        {"opdumps": [{"name": "a", "path": sparse(folder / "ragged.csv", HEADER + b"a\n" * 2**22, 2**30)}]},
    )
    (folder / "packed.csv.gz").write_bytes(
        gzip.compress(HEADER) + gzip.compress(b"Op,tt_dnn_device,0,1\n" * 2**20) * 1000
    )
    yield "gzip size", {"opdumps": [{"name": "a", "path": "packed.csv.gz"}]}
    yield "JSON size", {"leaderboard": {"sources": [sparse(folder / "big.json", b"{", 2**29)]}}
    (folder / "deep.json").write_text(json.dumps(LLAMA | {"num_hidden_layers": 10**6}))
    yield "model layers", {"memory": [{"name": "a", "model": "deep.json", "device": "H100"}]}


def main() -> int:
    infersweep, met = [sys.executable, "-m", "infersweep"], True
    peer = cost_of([*infersweep, "--version"])
    with tempfile.TemporaryDirectory() as name:
        for title, config in configs(Path(name)):
            Path(name, "config.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
            cost = cost_of([*infersweep, "measure", "config.yaml", "--no-plots"], Path(name), refusal="limit of")
            print(f"{title:20} {cost.wall_s:4.1f} s {cost.peak_mb:4.0f} MB  {cost.wall_s / peer.wall_s:4.1f}x start-up")
            met &= cost.wall_s < 5 and cost.peak_mb < 500
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
