"""The memory behind a weight. A quantized tensor reports the size and dtype of the weight that it stands for."""

import copy
from typing import Any

import torch
from torch import nn


def stored_bytes(tensor: Any) -> int:
    if hasattr(tensor, "__tensor_flatten__"):
        return sum(stored_bytes(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
    if tensor.layout == torch.sparse_bsr:
        return sum(map(stored_bytes, (tensor.values(), tensor.crow_indices(), tensor.col_indices())))
    return int(tensor.numel() * tensor.element_size())


def weight_bytes(model: nn.Module) -> int:
    return sum(map(stored_bytes, model.parameters()))


def separate_copy(model: nn.Module) -> nn.Module:
    """A copy that shares no memory. `deepcopy` alone fails on the sparse tensor types."""
    with torch.no_grad():
        memo = {id(each): nn.Parameter(_clone(each), each.requires_grad) for each in model.parameters()}
    return copy.deepcopy(model, memo)


def _clone(tensor: Any) -> Any:
    if not hasattr(tensor, "__tensor_flatten__"):
        return tensor.detach().clone()
    names, context = tensor.__tensor_flatten__()
    parts = {name: _clone(getattr(tensor, name)) for name in names}
    return type(tensor).__tensor_unflatten__(parts, context, tensor.shape, tensor.stride())
