"""Runs a model as if some of its matrices were quantized. They are rounded as they are used, and never changed.

So any plan can be tried with one copy of the weights in memory.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from infersweep.studies.quantize.rounding import Rounding, row_blocks
from infersweep.studies.quantize.units import Matrix

Roundings = Mapping[Matrix, Rounding]


class Watcher:
    """Is shown the gradient at each matrix's output, during a backward pass."""

    def see_product(self, matrix: Matrix, inputs: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Gives the gradient at the input. All three have a row for each token."""
        raise NotImplementedError

    def see_lookup(self, matrix: Matrix, ids: torch.Tensor, gradient: torch.Tensor) -> None:
        raise NotImplementedError


class Simulation:
    def __init__(self, model: Any, matrices: Sequence[Matrix]) -> None:
        self.model = model
        self.roundings: Roundings = {}
        self.watcher: Watcher | None = None
        # Most CPUs are many times slower in 16 bits.
        self.dtype = torch.float32 if model.device.type == "cpu" else model.dtype
        ours = {id(matrix.weight) for matrix in matrices}
        for weight in model.parameters():
            if id(weight) not in ours and weight.is_floating_point() and weight.dtype == matrices[0].weight.dtype:
                weight.data = weight.data.to(self.dtype)
        for matrix in matrices:
            for module in map(model.get_submodule, matrix.names):
                step = self._look_up if isinstance(module, nn.Embedding) else self._multiply
                module.forward = partial(step, module, matrix)

    def _multiply(self, module: nn.Linear, matrix: Matrix, input: torch.Tensor) -> torch.Tensor:
        tokens, rounding = input.reshape(-1, input.shape[-1]).to(self.dtype), self.roundings.get(matrix)
        if self.watcher:
            backward = partial(self.watcher.see_product, matrix)
            output = _WatchedProduct.apply(tokens, partial(_product, matrix, None), backward)  # type: ignore[no-untyped-call]
        else:
            output = _product(matrix, rounding, tokens)
        output = output if module.bias is None else output + module.bias
        return output.view(*input.shape[:-1], len(matrix.weight))  # type: ignore[no-any-return]

    def _look_up(self, module: nn.Embedding, matrix: Matrix, ids: torch.Tensor) -> torch.Tensor:
        """Through the module's own class, which may scale the rows, on a table of just these tokens."""
        flat, rounding = ids.flatten(), self.roundings.get(matrix)
        table = (rounding.rounded(matrix.weight, flat) if rounding else matrix.weight[flat]).to(self.dtype)
        if self.watcher:
            table.requires_grad_().register_hook(partial(self.watcher.see_lookup, matrix, flat))
        view = copy.copy(module)
        view._parameters, view.padding_idx = {"weight": table}, None  # type: ignore[dict-item]
        return type(module).forward(view, torch.arange(len(flat), device=ids.device).view_as(ids))


def compute_in(model: Any, dtype: torch.dtype) -> None:
    """Each module widens its own weights while it runs, so the model is never held whole in that dtype."""
    stored: dict[nn.Parameter, torch.Tensor] = {}

    def widen(module: nn.Module, inputs: object) -> None:
        for weight in module.parameters(recurse=False):
            if weight.is_floating_point():
                stored[weight], weight.data = weight.data, weight.data.to(dtype)

    def restore(module: nn.Module, inputs: object, output: object) -> None:
        for weight in module.parameters(recurse=False):
            weight.data = stored.pop(weight, weight.data)

    for module in model.modules():
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(restore)


def _product(matrix: Matrix, rounding: Rounding | None, tokens: torch.Tensor) -> torch.Tensor:
    weight, output = matrix.weight, tokens.new_empty(len(tokens), len(matrix.weight))
    tokens = rounding.rounded_input(tokens) if rounding else tokens
    for rows in row_blocks(weight):
        block = rounding.rounded(weight, rows) if rounding else weight[rows]
        output[:, rows] = tokens @ block.to(tokens.dtype).T
    return output


class _WatchedProduct(torch.autograd.Function):
    """Autograd would keep a widened copy of every weight until the backward pass."""

    @staticmethod
    def forward(context: Any, tokens: torch.Tensor, product: Callable[..., Any], backward: Callable[..., Any]) -> Any:
        context.save_for_backward(tokens)
        context.own_backward = backward
        return product(tokens)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return context.own_backward(context.saved_tensors[0], gradient), None, None
