"""Real dumps with planted edits and realistic noise, for checking that a diff finds the edits and nothing else."""

import random
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.diff import Diff
from infersweep.studies.opdumps.dump import KERNEL, read_dump
from infersweep.studies.opdumps.op_kinds import stem

# Each with its runs' starts, and a run's head, layers and ops for each, as its expected.json has them.
DUMPS = {
    "wh_clip_encoder_2.csv": ([0, 936], 4, 32, 29),
    "bh20_oft.csv": ([0], 1031, 8, 59),
    "runs_and_pairs/bh_pairformer512_before.csv.gz": ([4, 492, 980, 1468], 0, 1, 488),
    "runs_and_pairs/bh_pairformer320.csv.gz": ([4, 322], 0, 1, 318),
    "runs_and_pairs/wh_segformer_encoder_2025.csv.gz": ([0], 0, 1, 398),
}
SHORTEST_SLOWED_NS = 20_000
"""Real repeats of shorter ops differ by up to 30%."""


@dataclass(frozen=True)
class Edit:
    verdict: str
    name: str
    layers: int
    """How many."""


class RealDump:
    def __init__(self, folder, name):
        self.entry = DumpEntry(name="test", path=[folder / name])
        self.dump = read_dump(self.entry.path)
        self.starts, self.head, self.layers, self.size = DUMPS[name]
        self.samples = Analysis(self.dump, self.entry).samples

    def trial(self, seed, edits):
        """Gives the edits that were made, and those that the diff found."""
        chance, dump = random.Random(seed), self.dump
        kernel_ns, copies = dump.numbers[KERNEL].copy(), np.ones(len(dump.line), int)
        models, made = np.arange(len(dump.line)), []
        for slot in chance.sample(range(0, self.size - 3, 4), edits):
            slot += chance.randrange(2)
            layers = range(self.layers) if chance.random() < 0.5 else [chance.randrange(self.layers)]
            rows = [start + self.head + layer * self.size + slot for start in self.starts for layer in layers]
            can_slow = kernel_ns[rows].min() >= SHORTEST_SLOWED_NS
            verdict = chance.choice(["added", "removed", *["slower"] * (3 * can_slow)])
            if verdict == "slower":
                kernel_ns[rows] *= chance.uniform(1.3, 2)
            copies[rows] = {"slower": 1, "added": 2, "removed": 0}[verdict]
            if verdict == "added":
                models[rows] = self._another_op(chance, rows[0])
            made.append(Edit(verdict, stem(dump.op.values[dump.op.codes[models[rows[0]]]]), len(layers)))
        rows = np.repeat(np.arange(len(copies)), copies)
        is_added = np.append(False, rows[1:] == rows[:-1])
        sources, rows = dump.line[rows], np.where(is_added, models[rows], rows)
        kernel_ns = np.where(is_added, dump.numbers[KERNEL][rows], kernel_ns[rows])
        diff = Diff(self.samples, Analysis(self._with(rows, _noisy(kernel_ns, seed), sources), self.entry).samples)
        found = [Edit(each.verdict, each.name, max(1, len(each.layers))) for each in diff.changes if each.is_called]
        return Counter(made), Counter(found), diff

    def _another_op(self, chance, row):
        """Of a name that is not near it, since which of two like ops is the new one has no answer."""
        near = set(self.dump.op.codes[max(0, row - 8) : row + 9])
        return chance.choice(np.flatnonzero(~np.isin(self.dump.op.codes, list(near))).tolist() or [row])

    def _with(self, rows, kernel_ns, sources):
        dump = self.dump
        return replace(
            dump,
            op=dump.op.take(rows),
            device=dump.device.take(rows),
            line=np.arange(len(rows)),
            numbers={name: cells[rows] for name, cells in dump.numbers.items()} | {KERNEL: kernel_ns},
            traits={name: cells.take(rows) for name, cells in dump.traits.items()},
            host_lines=np.searchsorted(sources, dump.host_lines) - 0.5,
            is_corrupt=dump.is_corrupt[rows],
            signposts=[(name, int(np.searchsorted(sources, line))) for name, line in dump.signposts],
        )


def _noisy(kernel_ns, seed):
    """On top of the dump's own. In the real repeat pair, long ops vary by about 1%, and short ones by 100 ns."""
    draws = np.random.default_rng(seed)
    drift = 1 + draws.normal(0, 0.001)
    return np.maximum(100, drift * kernel_ns + np.hypot(0.01 * kernel_ns, 100) * draws.standard_t(8, len(kernel_ns)))
