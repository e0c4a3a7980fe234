"""The physical floor: a step takes at least its arithmetic at the chip's peak, and at least its bytes at the bus's."""

import math
from dataclasses import dataclass

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.models.catalogue import find_accelerator
from infersweep.models.inventory import DTYPE_BYTES, LayerCache, Weight
from infersweep.models.loading import load_inventory
from infersweep.models.quantized import LEFT_ALONE, bytes_of_weights
from infersweep.models.sharding import kv_share, require_valid_tp, share_per_card
from infersweep.recipes.names import parse_recipe
from infersweep.records.record import Metric, Outcome
from infersweep.studies.serving.config import EstimateSettings
from infersweep.studies.serving.estimates import decode_outcome, require_within_context, stated_context


@dataclass
class _Weights:
    """One card's part of them."""

    stored_bytes: float = 0
    read_bytes: float = 0
    """By one step."""
    token_s: float = 0
    """The arithmetic for each token."""
    head_s: float = 0
    """And for each token that is predicted from."""


class Roofline:
    def __init__(self, model: str, settings: EstimateSettings) -> None:
        self._inventory, self._tp = load_inventory(model), settings.tp
        require_valid_tp(self._inventory, settings.tp)
        card, dtype = find_accelerator(str(settings.device)), settings.dtype or self._inventory.dtype
        self._peaks, self._kv_bytes = card.peaks, DTYPE_BYTES[settings.kv_dtype or dtype]
        self._state_bytes = 4 if self._inventory.state_is_float32 else DTYPE_BYTES[dtype]
        self._weights = self._add_up(dtype, parse_recipe(settings.recipe).bits if settings.recipe else None)
        self._room_bytes = card.memory_gib * 2**30 - self._weights.stored_bytes
        if self._room_bytes <= 0:
            raise CaseFailed(
                f"The model does not fit {card.name} at tp {settings.tp}: each card's weights take "
                f"{self._weights.stored_bytes / 2**30:,.1f} GiB of {card.memory_gib:g} in {dtype}. "
                "Raise tp, or give a narrower dtype or a recipe."
            )
        title = f"{model}{f' in {settings.recipe}' if settings.recipe else ''} on {card.name}, tp {settings.tp}"
        self._details = {"served_model": title, "dtype": dtype}
        self._notes = [f"A floor, which no server reaches. The peaks are from {card.peaks.source}."]
        if self._inventory.quantization:
            self._notes.append("The weights have the checkpoint's own quantization, unless a recipe has fewer bits.")

    @property
    def capacity(self) -> dict[str, int]:
        """As if the cache had all that the weights leave, and no layer had a window."""
        if not (token_bytes := self._cache_bytes(1) - self._cache_bytes(0)):
            return {}
        state_tokens = math.ceil(self._cache_bytes(0) / token_bytes)
        return {"max_kv_tokens": int(self._room_bytes // token_bytes), "state_tokens": state_tokens}

    def context_limit(self) -> int:
        return stated_context(self._inventory.context_length)

    def prefill(self, isl: int) -> Outcome:
        self._require_fit(isl, 1)
        pairs = sum(_causal_pairs(isl, cache) for cache in self._inventory.caches if cache.kv_elements)
        compute_s = isl * self._weights.token_s + self._weights.head_s + self._attention_s(pairs)
        ttft_ms, details = self._floor(compute_s, self._cache_bytes(isl))
        return Outcome(kind="estimated", metrics={"ttft_ms": ttft_ms}, details=details, notes=self._notes)

    def decode(self, isl: int, osl: int, concurrency: int) -> Outcome:
        self._require_fit(isl + osl, concurrency)
        context = isl + osl // 2
        pairs = sum(min(context, cache.window or context) for cache in self._inventory.caches if cache.kv_elements)
        compute_s = concurrency * (self._weights.token_s + self._weights.head_s + self._attention_s(pairs))
        itl_ms, details = self._floor(compute_s, concurrency * self._cache_bytes(context))
        return decode_outcome(itl_ms, context, concurrency, {**details, **self.capacity}, self._notes)

    def _floor(self, compute_s: float, cache_bytes: float) -> tuple[Metric, dict[str, object]]:
        memory_s = (self._weights.read_bytes + cache_bytes) / (1e9 * self._peaks.gbps)
        bound = "compute" if compute_s > memory_s else "memory"
        return Metric(value=1e3 * max(compute_s, memory_s), unit="ms"), {**self._details, "bound": bound}

    def _add_up(self, dtype: str, recipe_bits: int | None) -> _Weights:
        inventory, total = self._inventory, _Weights()
        is_tied = all(weight.role != "head" for weight in inventory.weights)
        for weight, size in zip(inventory.weights, bytes_of_weights(inventory, dtype), strict=True):
            is_convertible = weight.matrix and weight.role not in LEFT_ALONE
            bits = 8 * size / max(1, weight.elements)
            bits = min(bits, recipe_bits) if recipe_bits and is_convertible else bits
            elements = weight.elements * share_per_card(inventory, weight, self._tp, self._tp)
            total.stored_bytes += elements * bits / 8
            if not weight.matrix or (weight.role == "embedding" and not is_tied):
                continue
            elements *= self._active_share(weight)
            total.read_bytes += elements * bits / 8
            if weight.role in ("head", "embedding"):
                total.head_s += 2 * elements / self._peaks.flops_per_s(bits)
            else:
                total.token_s += 2 * elements / self._peaks.flops_per_s(bits)
        return total

    def _active_share(self, weight: Weight) -> float:
        """At best, every token of a step goes through the same experts."""
        if not weight.role.startswith("expert"):
            return 1
        if not self._inventory.experts:
            raise CaseFailed(f"The experts of a {self._inventory.model_type} cannot be counted. Use backend: layer.")
        return (self._inventory.active_experts or 1) / self._inventory.experts

    def _attention_s(self, pairs: float) -> float:
        """For pairs of a query and a key, summed over the layers."""
        weights = self._inventory.weights
        width = min((each.matrix[1] for each in weights if each.role == "attention_out" and each.matrix), default=0)
        return 4 * pairs * width / self._tp / self._peaks.flops_per_s(8 * self._kv_bytes)

    def _cache_bytes(self, tokens: int) -> float:
        """Of one stream, with its recurrent state."""
        return sum(
            min(tokens, cache.window or tokens)
            * cache.kv_elements
            * kv_share(cache.kv_heads, self._tp)
            * self._kv_bytes
            + cache.state_elements * self._state_bytes / self._tp
            for cache in self._inventory.caches
        )

    def _require_fit(self, tokens: int, streams: int) -> None:
        require_within_context(tokens, self._inventory.context_length)
        if streams * self._cache_bytes(tokens) > self._room_bytes:
            raise CaseSkipped("The point's KV cache does not fit beside the weights. Ask for less, or raise tp.")


def _causal_pairs(tokens: int, cache: LayerCache) -> float:
    """A window counts as a chunk, which has fewer pairs than one that slides."""
    return tokens * min(tokens, cache.window or tokens) / 2
