"""The model and input of a case, and one call of it: eager or compiled, forward or forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torchao.testing.model_architectures import LNLinearActivationModel, TransformerBlock

from infersweep.measuring.devices import Device
from infersweep.measuring.timers import Call
from infersweep.recipes.convert import linears
from infersweep.studies.matmul.spec import HEADS, MatmulSpec

# What torchao's `quantize_` would switch on globally. Here the baseline gets it too.
_GPU_OPTIONS = ("coordinate_descent_tuning", "coordinate_descent_check_all_directions", "force_fuse_int_mm_with_mul")
_CALIBRATION_ROWS = 64


class Workload:
    def __init__(self, spec: MatmulSpec, device: Device) -> None:
        torch.manual_seed(0)
        self._training = spec.training
        self.model = _build_model(spec, device)
        self.input = torch.randn(
            spec.input_shape, dtype=getattr(torch, spec.dtype), device=str(device), requires_grad=spec.training
        )
        self._output_gradient = torch.empty(0)
        if spec.training:
            with torch.no_grad():
                self._output_gradient = torch.randn_like(self.model(self.input))
        self.options: dict[str, Any] = {}
        self._forward: Callable[[nn.Module, torch.Tensor], torch.Tensor] = _forward
        if spec.compile_mode:
            self._compile(spec.compile_mode, device)

    def other_input(self) -> torch.Tensor:
        """To calibrate on, so that the accuracy is not measured on the same values."""
        return self.input.new_empty(_CALIBRATION_ROWS, *self.input.shape[1:]).normal_()

    def output(self, model: nn.Module) -> torch.Tensor:
        with torch.set_grad_enabled(self._training):
            return self._forward(model, self.input).detach()

    def call(self, model: nn.Module) -> Call:
        """The caller switches gradients on or off beforehand, to keep that out of the timing."""
        if not self._training:
            return partial(self._forward, model, self.input)
        wanted = [self.input, *model.parameters()]
        return lambda: torch.autograd.grad(self._forward(model, self.input), wanted, self._output_gradient)

    def _compile(self, mode: str, device: Device) -> None:
        torch.compiler.reset()
        self.options = dict(torch._inductor.list_mode_options(mode))
        # Inductor's own graphs would be recorded anew for each copy of the weights, so the timer makes them instead.
        self.options.pop("triton.cudagraphs", None)
        if device.type == "cuda":
            self.options |= {name: True for name in _GPU_OPTIONS if name in torch._inductor.list_options()}
        # With `fullgraph`, what cannot be compiled fails instead of running eagerly under the compiled name.
        self._forward = torch.compile(_forward, fullgraph=True, dynamic=False, options=self.options)


def _forward(model: nn.Module, input: torch.Tensor) -> torch.Tensor:
    return model(input)  # type: ignore[no-any-return]


def _build_model(spec: MatmulSpec, device: Device) -> nn.Module:
    dtype = getattr(torch, spec.dtype)
    model: nn.Module
    with torch.device(str(device)):
        if spec.is_block:
            model = TransformerBlock(spec.k, num_heads=HEADS, dtype=dtype)
        elif spec.model_type == "linear":
            model = nn.Sequential(nn.Linear(spec.k, spec.n, bias=False, dtype=dtype))
        else:
            activation = spec.model_type.removeprefix("ln_linear").lstrip("_") or "relu"
            model = LNLinearActivationModel(spec.k, spec.n, dtype, activation)
    for layer in linears(model):
        # Trained weights are close to Gaussian. torch's uniform default would flatter the SQNR by up to 5 dB.
        nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return model.requires_grad_(spec.training)
