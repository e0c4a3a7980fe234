"""Signal to quantization noise ratio (SQNR) against a float32 reference."""

import copy
import math

import torch
from torch import nn

from infersweep.errors import CaseFailed
from infersweep.recipes.names import Recipe

_ROWS = 256  # Rows do not affect each other in any model type, so this many stand for all.
_FEWEST_VALUES_TO_JUDGE = 64


@torch.no_grad()
def reference_output(model: nn.Module, input: torch.Tensor) -> torch.Tensor:
    return copy.deepcopy(model).float()(input[:_ROWS].float()).cpu()  # type: ignore[no-any-return]


def sqnr_db(reference: torch.Tensor, output: torch.Tensor) -> float:
    signal = reference.double()
    noise = (output[:_ROWS].cpu().double() - signal).norm().item()
    if noise == 0:
        return math.inf
    return 20 * float((signal.norm() / noise).log10())


def require_plausible(sqnr: float, recipe: Recipe, values: int) -> None:
    """A bit is worth about 6 dB. A result far below that comes from a wrong kernel, whose speed means nothing."""
    bits = recipe.bits or 16
    floor_db = min(15, 4 * (bits - 2)) if bits > 2 and values >= _FEWEST_VALUES_TO_JUDGE else -math.inf
    if not sqnr >= floor_db:  # Written so that NaN fails too.
        raise CaseFailed(
            f"{recipe.name} gives a wrong result here: its SQNR is {sqnr:.1f} dB, where a working kernel exceeds "
            f"{floor_db:g} dB. Nothing was timed. Try another dtype, eager mode, or the pinned torch and torchao."
        )
