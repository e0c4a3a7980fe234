"""A matrix's scales under a format, and its weights as they then read. The arithmetic is compressed-tensors' own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from compressed_tensors.quantization import QuantizationArgs, fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams, compute_dynamic_scales_and_zp
from torchao.quantization.quant_primitives import _choose_qparams_and_quantize_scale_only_hqq

from infersweep.studies.quantize.formats import Format

_Grid = tuple[torch.Tensor, torch.Tensor]
"""Each group's scale and zero point."""

# Of a block of rows. Small on a CPU, so that it stays in the cache from one step to the next.
_BLOCK_WEIGHTS, _GPU_BLOCK_WEIGHTS = 2**20, 2**26
_HQQ_ITERATIONS = 6
# Of a group's range. Clipping its ends gives finer steps to the weights between them.
_RANGE_SHARES = (0.8, 0.84, 0.88, 0.91, 0.94, 0.97, 1.03, 1.06, 1.1)


def weight_arguments(stored: Format) -> Any:
    return QuantizationArgs(
        num_bits=stored.bits,
        type=stored.type,
        symmetric=not stored.has_zero_point,
        strategy="group" if stored.group else "channel",
        group_size=stored.group,
    )


def input_arguments(stored: Format) -> Any:
    return QuantizationArgs(num_bits=8, type=stored.type, strategy="token", dynamic=True)


def row_blocks(weight: torch.Tensor) -> Iterator[slice]:
    """No whole matrix is ever held in float32."""
    step = max(1, (_BLOCK_WEIGHTS if weight.is_cpu else _GPU_BLOCK_WEIGHTS) // weight.shape[1])
    return (slice(start, start + step) for start in range(0, len(weight), step))


@dataclass(frozen=True)
class Rounding:
    format: Format
    scale: torch.Tensor
    """In the weight's dtype, as it is saved."""
    zero_point: torch.Tensor

    @classmethod
    @torch.no_grad()
    def fitted(cls, weight: torch.Tensor, stored: Format, input_squares: torch.Tensor | None = None) -> "Rounding":
        """With the mean square of each of the matrix's inputs, it is calibrated. Otherwise it spans each group."""
        pairs = []
        for rows in row_blocks(weight):
            groups = weight[rows].float().unflatten(1, (-1, stored.group or weight.shape[1]))
            scale, zero_point = calculate_qparams(*groups.aminmax(dim=-1), weight_arguments(stored))
            candidates = [(scale, zero_point)]
            candidates += _other_candidates(groups, zero_point, stored) if input_squares is not None else []
            candidates = [(_as_saved(scale, weight.dtype), zero_point) for scale, zero_point in candidates]
            pairs.append(candidates[0] if input_squares is None else _best(groups, candidates, input_squares, stored))
        return cls(stored, *map(torch.cat, zip(*pairs, strict=True)))

    def rounded(self, weight: torch.Tensor, rows: slice | torch.Tensor) -> torch.Tensor:
        """Those rows, in float32."""
        zero_point = self.zero_point[rows] if self.format.has_zero_point else None
        arguments = weight_arguments(self.format)
        return fake_quantize(weight[rows].float(), self.scale[rows].float(), zero_point, arguments)  # type: ignore[no-any-return]

    def rounded_input(self, tokens: torch.Tensor) -> torch.Tensor:
        if not self.format.quantizes_input:
            return tokens
        arguments = input_arguments(self.format)
        scale, zero_point = compute_dynamic_scales_and_zp(tokens, arguments, module=None)
        return fake_quantize(tokens, scale, zero_point, arguments)  # type: ignore[no-any-return]


def _as_saved(scale: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return scale.to(dtype).clamp(min=torch.finfo(dtype).tiny)


def _other_candidates(groups: torch.Tensor, zero_point: torch.Tensor, stored: Format) -> Iterator[_Grid]:
    lowest, highest = groups.aminmax(dim=-1)
    yield from (calculate_qparams(share * lowest, share * highest, weight_arguments(stored)) for share in _RANGE_SHARES)
    # HQQ's own zero point is a fraction, which the format cannot store. So the whole one stays, and HQQ fits the scale
    # to the integers that are left on each side of it.
    half, scale = 2 ** (stored.bits - 1), torch.empty_like(lowest)
    for zero in zero_point.unique().tolist():
        own = zero_point == zero
        scale[own] = _choose_qparams_and_quantize_scale_only_hqq(
            groups[own], [1, groups.shape[-1]], -half - zero, half - 1 - zero, iters=_HQQ_ITERATIONS
        )[1].flatten()
    yield scale, zero_point


def _best(groups: torch.Tensor, candidates: list[_Grid], input_squares: torch.Tensor, stored: Format) -> _Grid:
    """For each group, the candidate that changes the output least. An error counts as much as its input is large."""
    half, errors = 2 ** (stored.bits - 1), []
    for scale, zero_point in candidates:
        step, zero = scale.float()[..., None], zero_point.float()[..., None]
        error = (groups / step).round_().add_(zero).clamp_(-half, half - 1).sub_(zero).mul_(step).sub_(groups)
        errors.append(error.square_().mul_(input_squares.view(groups.shape[1:])).sum(-1))
    best = torch.stack(errors).argmin(0, keepdim=True)
    scales, zero_points = map(torch.stack, zip(*candidates, strict=True))
    return scales.gather(0, best)[0], zero_points.gather(0, best)[0]
