"""The range of each layer's input, from which a static recipe takes its activation scale."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

Peaks = dict[nn.Module, torch.Tensor]


@torch.no_grad()
def input_peaks(layers: Iterable[nn.Module], run: Callable[[], object]) -> Peaks:
    """The largest magnitude that reaches each layer during the run. A layer that did not run is left out."""
    peaks: Peaks = {}

    def observe(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if inputs[0].numel():
            peak = inputs[0].abs().max().float()
            peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(observe) for layer in layers]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return peaks
