"""A decode step that can be timed again and again at one length."""

import copy
from typing import Any

import torch


def branch_of(cache: Any) -> Any:
    """A cache that shares this one's tensors, and grows without it. So every sample has the same length.

    cuDNN's attention makes a plan for each new length, which takes far longer than a step.
    """
    branch = copy.copy(cache)
    for name, part in vars(cache).items():
        if isinstance(part, list):
            setattr(branch, name, [each if isinstance(each, torch.Tensor) else copy.copy(each) for each in part])
    return branch
