"""What takes one card's memory, and what that leaves for the KV cache."""

from dataclasses import dataclass

from infersweep.models.inventory import DTYPE_BYTES, Inventory
from infersweep.models.sharding import share_per_card
from infersweep.studies.memory.deployment import GIB, Deployment

# benchmarks/memory.py fits these three on half of the models in vLLM 0.19's logs, and tests them on the other half.
SAMPLER_BYTES_PER_LOGIT = 15.35
GPU_RUNTIME_GIB = 0.25
GPU_RUNTIME_WITH_NCCL_GIB = 2.1
# Each from a single vllm-ascend log.
_ASCEND_RUNTIME_GIB = 0.8
_ASCEND_RUNTIME_WITH_HCCL_GIB = 1.35


@dataclass(frozen=True)
class CardBudget:
    """In bytes, on one card."""

    weights: int
    activations: int
    runtime: int
    room: int | None
    """What the engine may use, less those three. It can be negative, and is None without a card."""


def budget_of(inventory: Inventory, weight_bytes: list[int], deployment: Deployment) -> CardBudget:
    # vLLM and MindIE both spread experts over every card of every replica, with expert parallelism or without.
    shares = (share_per_card(inventory, each, deployment.tp, deployment.cards) for each in inventory.weights)
    weights = round(sum(size * share for size, share in zip(weight_bytes, shares, strict=True)))
    card = deployment.card
    linked_cards = deployment.cards if inventory.experts or deployment.service else deployment.tp
    is_alone = linked_cards == 1
    if card.is_ascend:
        runtime_gib = _ASCEND_RUNTIME_GIB if is_alone else _ASCEND_RUNTIME_WITH_HCCL_GIB
    else:
        runtime_gib = GPU_RUNTIME_GIB if is_alone else GPU_RUNTIME_WITH_NCCL_GIB
    activations, runtime = _activation_bytes(inventory, deployment), round(runtime_gib * GIB)
    allowed = card.total_bytes and round(card.total_bytes * deployment.fraction) - card.used_bytes
    return CardBudget(
        weights, activations, runtime, None if allowed is None else allowed - weights - activations - runtime
    )


def _activation_bytes(inventory: Inventory, deployment: Deployment) -> int:
    """The peak is in one layer of the largest prefill step, or in vLLM's sampler, which tp does not split."""
    hidden, tp = inventory.hidden_size, deployment.tp
    inner = max((each.matrix[1] for each in inventory.weights if each.matrix and each.role.endswith("_out")), default=0)
    if deployment.eager_attention:
        width = 4 * hidden + (inventory.heads * deployment.max_input_length + inner) / tp
    else:
        width = 4 * hidden + 3 * inner / tp
    prefill = deployment.prefill_tokens * width * DTYPE_BYTES[deployment.dtype]
    sampler = (
        0 if deployment.card.is_ascend else SAMPLER_BYTES_PER_LOGIT * deployment.max_num_seqs * inventory.vocab_size
    )
    return round(max(prefill, sampler))
