"""The `layer` estimate beside the whole model's prefill. Usage: [MODEL ...]

The whole model is loaded with its real weights, and timed as a plain forward pass. The two take turns at each length.
"""

import statistics
import sys
import time

import torch
import transformers

from infersweep.estimators.config import EstimateSettings
from infersweep.estimators.layers import Layers
from infersweep.measuring.torch_devices import leased_device

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-160m")
LENGTHS, TURNS = (128, 256, 512, 1024, 2048), 3


@torch.no_grad()
def whole_ms(model: transformers.PreTrainedModel, isl: int) -> float:
    ids, start = torch.randint(100, 10_000, (1, isl)), time.perf_counter()
    model(input_ids=ids, use_cache=True, logits_to_keep=1)
    return 1e3 * (time.perf_counter() - start)


def median_error(name: str) -> float:
    model, errors = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
    with leased_device("cpu") as device:
        estimator = Layers(name, EstimateSettings(backend="layer", dtype="float32"), device, samples=6)
        for isl in LENGTHS:
            whole_ms(model, isl)
            turns = [(estimator.prefill(isl).metrics["ttft_ms"].value, whole_ms(model, isl)) for _ in range(TURNS)]
            estimated_ms, measured_ms = map(statistics.median, zip(*turns, strict=True))
            errors.append(estimated_ms / measured_ms - 1)
            print(f"{name} isl {isl:4}: {estimated_ms:6.0f} ms, whole model {measured_ms:6.0f} ms, {errors[-1]:+.1%}")
    print(f"{name}: the median error is {statistics.median(map(abs, errors)):.1%}")
    return statistics.median(map(abs, errors))


if __name__ == "__main__":
    sys.exit(max(map(median_error, sys.argv[1:] or MODELS)) > 0.15)
