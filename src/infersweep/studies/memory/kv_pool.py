"""A KV budget as blocks, and the requests that those hold."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass

from infersweep.models.inventory import DTYPE_BYTES, Inventory
from infersweep.models.sharding import kv_share
from infersweep.studies.memory.deployment import Deployment

_LONGEST = 2**30


@dataclass(frozen=True)
class _Layers:
    """Those with the same cache."""

    count: int
    charged: int
    token_bytes: float
    window: int | None


class KvPool:
    def __init__(self, inventory: Inventory, deployment: Deployment, budget_bytes: int) -> None:
        self._deployment, self._context_length = deployment, inventory.context_length
        service, tp = deployment.service, deployment.tp
        kinds: Counter[tuple[float, int | None]] = Counter()
        for cache in inventory.caches:
            if cache.kv_elements:
                share = kv_share(cache.kv_heads, tp)
                if (
                    service
                ):  # sp cuts MLA's latent by position, as tp cannot by head. MindIE frees nothing behind a window.
                    share /= service.cp * (service.sp if cache.is_latent else 1)
                kinds[
                    cache.kv_elements * share * DTYPE_BYTES[deployment.kv_dtype], None if service else cache.window
                ] += 1
        # vLLM pools unlike layers in groups of one size, and charges for the places that a last group leaves empty.
        group = min(kinds.values(), default=1)
        self._layers = [_Layers(count, math.ceil(count / group) * group, *kind) for kind, count in kinds.items()]
        state_element_bytes = 4 if inventory.state_is_float32 else DTYPE_BYTES[deployment.dtype]
        self.state_bytes = sum(cache.state_elements for cache in inventory.caches) * state_element_bytes // tp
        self.token_bytes = round(sum(each.count * each.token_bytes for each in self._layers))
        self.block_bytes = round(deployment.block_size * sum(each.charged * each.token_bytes for each in self._layers))
        self.blocks = budget_bytes // self.block_bytes if self.block_bytes else 0
        self.usable_bytes = (
            self.blocks * self.block_bytes if self.block_bytes and not self.state_bytes else budget_bytes
        )

    def request_bytes(self, prompt: int, reply: int = 0, in_prefill: bool = False) -> int:
        size = self._deployment.block_size
        # MindIE's documented rule starts the reply in a new block.
        parts = (prompt, reply) if self._deployment.service else (prompt + reply,)
        blocks = sum(math.ceil(part / size) for part in parts)
        step = self._deployment.prefill_tokens if in_prefill else 1
        held = (
            min(blocks, math.ceil((each.window - 1 + step) / size) + 1) if each.window else blocks
            for each in self._layers
        )
        return self.state_bytes + round(
            size * sum(n * each.charged * each.token_bytes for n, each in zip(held, self._layers, strict=True))
        )

    def batch(self, prompt: int, reply: int = 0) -> int:
        return self.usable_bytes // self.request_bytes(prompt, reply)

    @property
    def longest_context(self) -> int:
        """Of a request that is alone, within the model's own limit."""
        lengths = range(1, (self._context_length or _LONGEST) + 1)
        return bisect.bisect_right(
            lengths, self.usable_bytes, key=lambda length: self.request_bytes(length, in_prefill=True)
        )
