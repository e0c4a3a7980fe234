"""Makes int8 weight-only layers really slower in infersweep's workers, by the share in INT8_SLOWER_BY."""

import os
import sys
import time

if "--multiprocessing-fork" in sys.orig_argv:
    import torch

    SHARE, usual_forward = float(os.environ["INT8_SLOWER_BY"]), torch.nn.Linear.forward

    def forward(self: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        outputs = usual_forward(self, inputs)
        if type(self.weight).__name__ == "Int8Tensor":
            until = start + (time.perf_counter() - start) * (1 + SHARE)
            while time.perf_counter() < until:
                pass
        return outputs

    torch.nn.Linear.forward = forward
