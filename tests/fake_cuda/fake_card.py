"""Runs matmul cases on fake CUDA tensors: shapes and types, without values. Usage: GUARD_LIBRARY

It patches torch for good, so it needs a process of its own. Each line of its input is a case as JSON, and each line
of its output says what became of one.
"""

import ctypes
import json
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import kernel_rules
import stand_ins
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode

from infersweep.errors import CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.recipes import hardware, kernels
from infersweep.recipes.storage import separate_copy
from infersweep.studies.matmul import candidate
from infersweep.studies.matmul.spec import MatmulSpec
from infersweep.studies.matmul.workload import Workload

DEFAULTS = {"m": 32, "k": 256, "n": 256, "sparsity": None, "block_sparsity_level": None, "model_type": "linear"}
DEFAULTS |= {"dtype": "bfloat16", "device": "cuda", "mode": "inference", "compile_mode": None, "threads": None}
DEFAULTS |= {"profile": False, "profile_memory": False, "precision": 1, "max_time_s": 1, "cache": "cold"}
DEFAULTS |= {"cuda_graphs": "auto"}


class Card(TorchDispatchMode):
    """Lists the ops that would run, and refuses those that a card of this compute capability would."""

    supports_higher_order_operators = True

    def __init__(self, sm):
        super().__init__()
        self.sm, self.ops = sm, []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if any(kind.__name__ not in ("FakeTensor", "Tensor", "Parameter") for kind in types):
            return NotImplemented  # A quantized tensor first turns it into ops on plain ones.
        self.launch(op, arguments, is_compiled=False)
        if op is torch.ops.aten._scaled_mm_v2.default:  # Its shape function, which eager code never calls, is wrong.
            return arguments[0].new_empty(len(arguments[0]), arguments[1].shape[1], dtype=torch.bfloat16)
        return op(*arguments, **(keywords or {}))

    def launch(self, op, arguments, is_compiled):
        name = str(getattr(op, "overloadpacket", op))
        if name == "out_dtype":
            name, arguments = "aten._int_mm", arguments[2:]
            if not is_compiled and arguments[0].shape[0] <= 16:
                name = "float32 fallback"  # torchao catches the refusal.
        self.ops.append(name)
        kernel_rules.check(name, arguments, self.sm)

    def backend(self, graph, inputs):
        """As far as compiling goes without Triton: the graph that Inductor would be given."""
        for node in (node for node in graph.graph.nodes if node.op == "call_function"):
            self.launch(node.target, torch.fx.map_arg(node.args, lambda each: each.meta["val"]), is_compiled=True)
        return graph.forward


def run(sm, plant=None, **keys):
    spec, card = MatmulSpec(**DEFAULTS | keys), Card(sm)
    device = Device("cuda", "fake", 0, sm=sm, multiprocessors=132)
    torch.set_default_dtype(getattr(torch, spec.dtype) if spec.is_block else torch.float32)
    torch.cuda.get_device_capability = lambda *_: divmod(sm, 10)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(major=sm // 10, minor=sm % 10)
    with mock.patch.multiple(kernels, is_installed=lambda package: package != "gemlite", **PLANTS[plant]):
        kernel = candidate.kernel_for(spec, device)
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), torch.set_grad_enabled(spec.training):
        workload = Workload(replace(spec, compile_mode=None), device)
        model, density = candidate.pruned_copy(spec, workload)
        candidate.apply_recipe_(model, spec, kernel, workload, density)
        model = separate_copy(model)
        if spec.compile_mode:
            torch.compiler.reset()
            backend = aot_autograd(fw_compiler=card.backend)
            output = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)(workload.input)
        else:
            with card:
                output = model(workload.input)
    form = [list(output.shape), str(output.dtype), str(output.device)]
    return {"status": "ok", "output": form, "ops": card.ops, "is_emulated": bool(kernel.emulation)}


def with_every_kernel(**changes):
    return {"KERNELS": [replace(kernel, **changes) for kernel in kernels.KERNELS]}


# Each takes away one of the product's own checks.
PLANTS = {
    None: {},
    "any dtype": with_every_kernel(dtypes=("bfloat16", "float16", "float32")),
    "any K": with_every_kernel(k_multiple=1),
    "any card": with_every_kernel(hardware=hardware.ANY),
    "all compile": with_every_kernel(compiles=True),
    "any M": {"FEWEST_INT8_ROWS": 1},
}


def main(guard_library):
    if not torch.backends.cuda.is_built():
        ctypes.CDLL(guard_library)
    stand_ins.install()
    torch.cuda.is_available, torch.version.cuda = (lambda: True), "13.0"
    torch.cuda.current_device = lambda: 0
    torch.cuda._lazy_init = torch.manual_seed = lambda *_: None
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = (lambda *_: torch.get_rng_state()), (lambda *_: None)
    torch.nn.Module.to = lambda module, *_: module  # It cannot swap fake weights. They are made in the default dtype.
    FakeTensorMode.avoid_device_init = property(lambda self: True)
    for line in sys.stdin:
        try:
            result = run(**json.loads(line))
        except CaseSkipped as refusal:
            result = {"status": "skipped", "reason": str(refusal)}
        except Exception as error:
            result = {"status": "failed", "reason": f"{type(error).__name__}: {error}"[:2000]}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
