"""How far a model's next-token predictions are from a reference model's, on one text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from infersweep.errors import CaseFailed
from infersweep.measuring.stats import mean_of_series
from infersweep.records.record import Metric

WINDOW_TOKENS = 512
EXACT = {
    "kl": Metric(value=0, unit="nats", kind="computed"),
    "top1_agreement": Metric(value=1, unit="share", kind="computed"),
}


def predictions(model: Any, tokens: Sequence[int], window: int) -> Iterator[torch.Tensor]:
    """The logits of each window of the text, on the CPU."""
    for start in range(0, len(tokens), window):
        yield logits_of(model, tokens[start : start + window]).cpu()


@torch.no_grad()
def logits_of(model: Any, tokens: Sequence[int]) -> torch.Tensor:
    logits: torch.Tensor = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
    if logits.isnan().any() or logits.isposinf().any():
        raise CaseFailed(f"The model's output in {model.dtype} is not finite. Use bfloat16 or float32.")
    return logits


def compare(reference: Iterable[torch.Tensor], candidate: Iterable[torch.Tensor]) -> dict[str, Metric]:
    """`kl` is KL(reference || candidate), averaged over the positions."""
    kl: list[float] = []
    agreed: list[float] = []
    for expected, got in zip(reference, candidate, strict=True):
        agreed += (expected.argmax(-1) == got.argmax(-1)).float().tolist()
        for rows in zip(expected.split(32), got.split(32), strict=True):
            p, q = (each.double().log_softmax(-1) for each in rows)
            kl += torch.where(p.isneginf(), 0, p.exp() * (p - q)).sum(-1).clamp(min=0).tolist()
    divergence, agreement = mean_of_series(kl), mean_of_series(agreed)
    # The rule of three: agreement at every position still leaves room for rare differences.
    low = min(agreement.low, 1 - 3 / len(agreed))
    return {
        "kl": Metric(value=divergence.value, unit="nats", low=max(0, divergence.low), high=divergence.high),
        "top1_agreement": Metric(value=agreement.value, unit="share", low=max(0, low), high=min(1, agreement.high)),
    }
