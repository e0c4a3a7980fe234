"""Tenstorrent chips' peaks, as tt-perf-report 1.4.1 gives them, and which chip a dump is from."""

from dataclasses import dataclass

import numpy as np

from infersweep.studies.opdumps.dump import FW_END, FW_NS, FW_START, Dump

FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")


@dataclass(frozen=True)
class Architecture:
    name: str
    dram_gbps: float
    workers: int
    dram_sharded_cores: int
    core_tflops: tuple[float, ...]
    """For each fidelity."""


def _by_passes(lofi_tflops: float) -> tuple[float, ...]:
    return tuple(lofi_tflops / passes for passes in (1, 2, 3, 4))


_WORMHOLE = Architecture("wormhole", 288, 64, 12, (262 / 72, 148 / 72, 74 / 72 * 4 / 3, 74 / 72))
_BLACKHOLE = Architecture("blackhole", 512, 110, 8, _by_passes(5.5296))
_NAMED = {
    "wormhole": _WORMHOLE,
    "wormhole_b0": _WORMHOLE,
    "blackhole": _BLACKHOLE,
    "p150": _BLACKHOLE,
    "p100": Architecture("p100", 448, 110, 7, _by_passes(5.5296)),
    "bh20": Architecture("bh20", 512, 20, 8, _by_passes(5.5296)),
    "n1": Architecture("n1", 120, 20, 8, _by_passes(2.6624)),
}
_CLOCKS_GHZ = ((1.0, _WORMHOLE), (1.35, _BLACKHOLE))
ROUNDED_CYCLES = "cycle counts that a spreadsheet has rounded"


def identify(dump: Dump, told: str | None) -> tuple[Architecture | None, str]:
    """The architecture, and where that comes from."""
    if told:
        return _NAMED[told], "the arch setting"
    if dump.arch_names:
        named = {_NAMED.get(name.lower()) for name in dump.arch_names}
        return named.pop() if len(named) == 1 else None, f"the dump's DEVICE ARCH ({', '.join(dump.arch_names)})"
    cycles, duration_ns = dump.numbers[FW_END] - dump.numbers[FW_START], dump.numbers[FW_NS]
    usable = (cycles >= 0) & (duration_ns > 0)
    if not usable.any():
        return None, "a dump without DEVICE ARCH or a clock"
    ratios = cycles[usable] / duration_ns[usable]
    clock_ghz = float(np.median(ratios))
    agree = np.mean(np.abs(ratios - clock_ghz) < 0.02) > 0.5
    found = next((arch for ghz, arch in _CLOCKS_GHZ if agree and abs(clock_ghz - ghz) < 0.02), None)
    # A spreadsheet keeps six digits of a count that has twelve or more: 1.23457E+11.
    starts = dump.numbers[FW_START][usable]
    if not found and np.mean((starts >= 1e11) & (starts % 1e6 == 0)) > 0.5:
        return None, ROUNDED_CYCLES
    return found, f"a clock of {clock_ghz:.2f} GHz"
