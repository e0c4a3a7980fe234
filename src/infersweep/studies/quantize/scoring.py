"""Estimates the KL that each rounding of each matrix would add, in one forward and one backward pass over the text.

To second order, that KL is the mean over the tokens of (g . dy)^2 / 2. Here dy is the change in the matrix's output,
and g the gradient there of the log-likelihood of tokens that are drawn from the model itself.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from infersweep.models.quality import logits_of
from infersweep.studies.quantize.rounding import Rounding, row_blocks
from infersweep.studies.quantize.simulation import Simulation, Watcher
from infersweep.studies.quantize.text import Window
from infersweep.studies.quantize.units import Matrix

Probes = Mapping[Matrix, Sequence[Rounding]]
_DRAWN_AT_ONCE = 32


def scores_of(simulation: Simulation, probes: Probes, windows: Sequence[Window]) -> dict[Matrix, list[float]]:
    """For each matrix that the text reaches, a score for each of its roundings."""
    model, scorer = simulation.model, _Scorer(probes)
    draws = torch.Generator(model.device).manual_seed(0)
    # Each layer's activations are worked out again when they are needed, so only one layer's are held.
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    hook = model.get_input_embeddings().register_forward_hook(lambda _, ids, rows: rows.requires_grad_())
    simulation.watcher, simulation.roundings = scorer, {}
    try:
        for window in windows:
            with torch.enable_grad():
                logits = model(input_ids=torch.tensor([window], device=model.device), use_cache=False).logits[0]
            logits.backward(_gradient_of_a_draw(logits.detach(), draws))
            del logits
    finally:
        simulation.watcher = None
        hook.remove()
        for layer in layers:
            del layer.forward
    tokens = sum(map(len, windows))
    return {matrix: (total / 2 / tokens).tolist() for matrix, total in scorer.totals.items()}


@torch.no_grad()
def input_squares(
    simulation: Simulation, matrices: Sequence[Matrix], windows: Sequence[Window]
) -> dict[Matrix, torch.Tensor]:
    """For each matrix that multiplies, the summed square of each of its inputs."""
    model, sums = simulation.model, dict[Matrix, torch.Tensor]()

    def add(matrix: Matrix, module: object, inputs: tuple[torch.Tensor, ...]) -> None:
        # A window's first token has huge activations in many models, and would decide every scale.
        sums[matrix] = sums.get(matrix, 0) + inputs[0].flatten(0, -2)[1:].float().square().sum(0)

    modules = ((matrix, model.get_submodule(name)) for matrix in matrices for name in matrix.names)
    simulation.roundings = {}
    with ExitStack() as hooks:
        for matrix, module in modules:
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(partial(add, matrix)))
        for window in windows:
            logits_of(model, window)
    return sums


def _gradient_of_a_draw(logits: torch.Tensor, draws: torch.Generator) -> torch.Tensor:
    """Of the log-likelihood of one drawn token at each position."""
    gradient = torch.empty_like(logits)
    for own, target in zip(logits.split(_DRAWN_AT_ONCE), gradient.split(_DRAWN_AT_ONCE), strict=True):
        chances = own.float().softmax(-1)
        drawn = torch.multinomial(chances, 1, generator=draws)
        target.copy_(chances.neg().scatter_add_(1, drawn, torch.ones_like(drawn, dtype=chances.dtype)))
    return gradient


class _Scorer(Watcher):
    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self.totals: defaultdict[Matrix, torch.Tensor] = defaultdict(lambda: torch.zeros(()))

    def see_product(self, matrix: Matrix, inputs: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        weight, roundings = matrix.weight, self._probes.get(matrix, ())
        at_input = torch.zeros_like(inputs)
        through_errors = [torch.zeros_like(inputs) for _ in roundings]
        for rows in row_blocks(weight):
            block = weight[rows].to(inputs.dtype)
            at_input.addmm_(gradient[:, rows], block)
            for rounding, total in zip(roundings, through_errors, strict=True):
                total.addmm_(gradient[:, rows], (rounding.rounded(weight, rows) - block).to(inputs.dtype))
        changes = []
        for rounding, through_error in zip(roundings, through_errors, strict=True):
            rounded = rounding.rounded_input(inputs).float()
            changes.append((through_error * rounded + at_input * (rounded - inputs)).sum(-1))
        self._add(matrix, changes)
        return at_input

    def see_lookup(self, matrix: Matrix, ids: torch.Tensor, gradient: torch.Tensor) -> None:
        errors = (each.rounded(matrix.weight, ids) - matrix.weight[ids] for each in self._probes.get(matrix, ()))
        self._add(matrix, [(gradient * error).sum(-1) for error in errors])

    def _add(self, matrix: Matrix, changes: list[torch.Tensor]) -> None:
        if changes:
            self.totals[matrix] = self.totals[matrix] + torch.stack(changes).square().sum(-1)
