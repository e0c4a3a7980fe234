"""Makes up a dump of a small decoder on Wormhole, in the profiler's format. A column marks it as synthetic."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from infersweep.outputs.tables import Row, write_table
from infersweep.studies.opdumps import dump
from infersweep.studies.opdumps.config import Synthetic

_TOKENS, _WIDTH = 32, 2048


class _Op(NamedTuple):
    name: str
    typical_us: float
    weight: tuple[int, int] | None = None
    """K and N."""
    cores: int = 32


_HEAD = (_Op("Embeddings", 9), _Op("InterleavedToSharded", 2))
_LAYER = (
    _Op("LayerNorm", 9),
    _Op("Matmul", 33, (_WIDTH, 3072)),
    _Op("NLPCreateQKVHeadsDecode", 11),
    _Op("RotaryEmbeddingLlama", 4),
    _Op("PagedUpdateCache", 7),
    _Op("SdpaDecode", 26),
    _Op("Matmul", 41, (_WIDTH, _WIDTH), 8),
    _Op("AllReduceAsync", 17),
    _Op("BinaryNg", 3),
    _Op("LayerNorm", 9),
    _Op("Matmul", 88, (_WIDTH, 8192)),
    _Op("Unary", 6),
    _Op("Matmul", 112, (8192, _WIDTH), 6),
    _Op("AllReduceAsync", 17),
    _Op("BinaryNg", 3),
)
_TAIL = (_Op("ShardedToInterleaved", 3), _Op("Matmul", 172, (_WIDTH, 16384), 64), _Op("ArgMax", 38))


def write_synthetic(settings: Synthetic, path: Path) -> None:
    rows = list(_rows(settings))
    write_table(path, list(dict.fromkeys(column for row in rows for column in row)), rows)


def _rows(settings: Synthetic) -> Iterator[Row]:
    rng = random.Random(settings.seed)
    model = [*_HEAD, *_LAYER * settings.layers, *_TAIL]
    for replay in range(settings.replays + 1):
        # Replays repeat the call counts of the capture, which follows the compile run and leaves no rows.
        for number, op in enumerate(model, 1 + len(model) * bool(replay)):
            for device in range(settings.devices):
                lag = 1 + 0.15 * device / settings.devices * (op.name == "SdpaDecode")
                yield {
                    "OP CODE": f"{op.name}DeviceOperation",
                    "OP TYPE": "tt_dnn_device",
                    dump.CALL: 1024 * number + device,
                    dump.DEVICE: device,
                    "DEVICE ARCH": "wormhole_b0",
                    dump.SYNTHETIC: True,
                    dump.CORES: op.cores,
                    dump.KERNEL: round(op.typical_us * 1e3 * lag * rng.gauss(1, 0.01)),
                    dump.GAP: round(rng.gauss(700, 20) if replay else rng.uniform(2e5, 9e6)),
                    dump.SPREAD: round(rng.gauss(1500, 40)),
                    **({dump.TRACE: 0, dump.REPLAY: replay} if replay else {}),
                    **(_matmul_cells(*op.weight) if op.weight else {}),
                }


def _matmul_cells(k: int, n: int) -> Row:
    cells: Row = {"MATH FIDELITY": "HiFi2", "ATTRIBUTES": "{'program_config': 'Config(in0_block_w=4)'}"}
    tensors = ((_TOKENS, k, "BFLOAT16", "L1"), (k, n, "BFLOAT8_B", "DRAM"), (_TOKENS, n, "BFLOAT16", "L1"))
    for name, (y, x, dtype, memory) in zip(dump.TENSORS, tensors, strict=True):
        cells |= {
            f"{name}_{axis}_PAD[LOGICAL]": f"{size}[{size}]" for axis, size in zip("WZYX", (1, 1, y, x), strict=True)
        }
        cells |= {f"{name}_DATATYPE": dtype, f"{name}_MEMORY": f"DEV_0_{memory}_INTERLEAVED"}
    return cells
