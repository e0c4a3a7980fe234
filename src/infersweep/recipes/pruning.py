"""Magnitude pruning. torchao's sparse conversions only repack a weight, so the zeros must be there first."""

import torch

from infersweep.recipes.names import Sparsity


@torch.no_grad()
def prune_(weight: torch.Tensor, sparsity: Sparsity, block_level: float) -> float:
    """Zeroes part of the weight in place, and gives the share that is kept."""
    if sparsity.pattern == "2:4":
        fours = weight.view(-1, 4)
        fours.scatter_(1, fours.abs().topk(2, dim=1, largest=False).indices, 0)
        return 0.5
    size = sparsity.block
    blocks = weight.view(weight.shape[0] // size, size, weight.shape[1] // size, size)
    norms = torch.linalg.vector_norm(blocks, dim=(1, 3), dtype=torch.float32)
    kept = max(1, round(norms.numel() * (1 - block_level)))
    mask = torch.zeros(norms.numel(), dtype=torch.bool, device=weight.device)
    mask[norms.flatten().topk(kept).indices] = True
    blocks.masked_fill_(~mask.view_as(norms)[:, None, :, None], 0)
    return float(kept / norms.numel())
