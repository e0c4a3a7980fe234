"""Whether a deployment fits, at what batch size, and which settings would work."""

import shlex
from dataclasses import replace
from typing import Any

from infersweep.models.inventory import Inventory
from infersweep.models.kv_pool import KvPool
from infersweep.models.sharding import valid_tps
from infersweep.studies.memory.budget import budget_of
from infersweep.studies.memory.deployment import GIB, Deployment


class Sizing:
    def __init__(self, inventory: Inventory, weight_bytes: list[int], deployment: Deployment) -> None:
        self._inventory, self._weight_bytes, self.deployment = inventory, weight_bytes, deployment
        self.budget = budget = budget_of(inventory, weight_bytes, deployment)
        card, given = deployment.card, deployment.given_budget_bytes
        room = given or budget.room or 0
        self.kv_budget_bytes = max(0, room)
        self.pool = pool = KvPool(inventory, deployment.kv_layout, self.kv_budget_bytes)
        # A given budget stands as it is, unless it and the weights alone are more than the card.
        excess = budget.weights + given + card.used_bytes - card.total_bytes if given and card.total_bytes else 0
        prompt, reply = deployment.input_length, deployment.output_length
        needed = pool.request_bytes(prompt, reply, in_prefill=True)
        self.fits = excess <= 0 and needed <= pool.usable_bytes
        self.shortfall_bytes = 0 if self.fits else max(excess, needed - room, 1)
        self.lower, self.upper = (pool.batch(prompt, reply), pool.batch(prompt)) if self.fits else (0, 0)
        self.longest_context = pool.longest_context if self.fits else 0

    def first_that_fits(self, prefer_own_tp: bool = False) -> "Sizing | None":
        """A budget that was measured at one tp says nothing about another, so with a card it is estimated."""
        base = self.deployment
        tps = valid_tps(self._inventory)
        for tp in [base.tp, *tps] if prefer_own_tp else tps:
            other = replace(
                base.at_tp(tp), given_budget_bytes=None if base.card.total_bytes else base.given_budget_bytes
            )
            sizing = self if tp == base.tp and self.fits else Sizing(self._inventory, self._weight_bytes, other)
            if sizing.fits:
                return sizing
        return None

    def warnings(self) -> list[str]:
        deployment, service = self.deployment, self.deployment.service
        if not self.fits:
            return []
        limit, notes = self._inventory.context_length, []
        card, budget = deployment.card, self.budget
        taken = budget.weights + budget.activations + budget.runtime + card.used_bytes + self.kv_budget_bytes
        if card.total_bytes and taken > card.total_bytes:
            notes.append(
                f"With the estimated activations and runtime, the given KV budget is "
                f"{(taken - card.total_bytes) / GIB:,.2f} GiB more than the card has left."
            )
        if deployment.kv_dtype == "int8":
            notes.append("An int8 KV cache needs a checkpoint with KV scales. No setting alone turns it on.")
        if service and service.max_batch_size > self.lower:
            notes.append(
                f"maxBatchSize {service.max_batch_size:,} cannot be met at full length: {self.lower:,} requests fit."
            )
        if service and service.max_seq_len > self.longest_context:
            notes.append(
                f"maxSeqLen {service.max_seq_len:,} cannot be met: {self.longest_context:,} tokens is the most."
            )
        longest = deployment.max_input_length + deployment.output_length
        if not service and min(longest, limit or longest) > self.longest_context:
            notes.append(f"A request of {longest:,} tokens does not fit: the longest is {self.longest_context:,}.")
        if limit and deployment.input_length + deployment.output_length > limit:
            notes.append(f"A typical request is longer than the model's context of {limit:,} tokens.")
        return notes

    def curve(self) -> dict[int, int]:
        """The batch size at each context length."""
        lengths = [2**power for power in range(7, 31) if 2**power < self.longest_context] + [self.longest_context]
        return {length: self.pool.batch(length) for length in lengths if length}

    def settings(self, model: str) -> dict[str, Any]:
        deployment, service = self.deployment, self.deployment.service
        wanted = service.max_seq_len if service else deployment.max_input_length + deployment.output_length
        length = min(wanted, self.longest_context)
        prompt = min(deployment.max_input_length, length - 1)
        mindie = {
            "worldSize": deployment.cards,
            "tp": deployment.tp,
            "dp": deployment.dp,
            "npuMemSize": round(deployment.given_budget_bytes / GIB)
            if service and deployment.given_budget_bytes
            else -1,
            "cacheBlockSize": deployment.block_size,
            "maxSeqLen": length,
            "maxInputTokenLen": prompt,
            "maxPrefillTokens": max(deployment.prefill_tokens, prompt),
            "maxIterTimes": deployment.output_length,
            "maxBatchSize": min(self.lower, service.max_batch_size) if service else self.lower,
        }
        vllm = {
            "tensor-parallel-size": deployment.tp,
            "data-parallel-size": deployment.dp if deployment.dp > 1 else None,
            "dtype": deployment.dtype,
            "kv-cache-dtype": None if deployment.kv_dtype in (deployment.dtype, "int8") else deployment.kv_dtype,
            "gpu-memory-utilization": deployment.fraction,
            "block-size": deployment.block_size,
            "max-model-len": length,
            "max-num-batched-tokens": deployment.prefill_tokens,
            "max-num-seqs": min(self.lower, deployment.max_num_seqs, deployment.prefill_tokens),
        }
        words = [word for flag, value in vllm.items() if value for word in (f"--{flag}", str(value))]
        if deployment.ep > 1:
            words.append("--enable-expert-parallel")
            mindie |= {"moe_ep": deployment.ep, "moe_tp": deployment.cards // deployment.ep}
        if service:
            mindie |= {key: value for key, value in (("cp", service.cp), ("sp", service.sp)) if value > 1}
        for_ascend = {"mindie": mindie, "mindie_environment": {"NPU_MEMORY_FRACTION": deployment.fraction}}
        return {
            **(for_ascend if deployment.card.is_ascend or deployment.card.source in ("", "device_memory_mb") else {}),
            "vllm": shlex.join(["vllm", "serve", model.removesuffix("/config.json"), *words]),
        }
