"""A case with every default filled in."""

import math
from dataclasses import dataclass, replace

from infersweep.errors import InputError
from infersweep.models.catalogue import find_accelerator
from infersweep.models.inventory import Inventory
from infersweep.models.kv_pool import KvLayout
from infersweep.models.probe import probe
from infersweep.models.sharding import require_valid_tp
from infersweep.studies.memory.config import Settings
from infersweep.studies.memory.mindie import Service
from infersweep.studies.memory.spec import MemorySpec

GIB = 2**30


@dataclass(frozen=True)
class Card:
    name: str
    total_bytes: int | None
    used_bytes: int
    is_ascend: bool
    source: str


@dataclass(frozen=True)
class Deployment:
    card: Card
    service: Service | None
    tp: int
    dp: int
    ep: int
    dtype: str
    kv_dtype: str
    fraction: float
    given_budget_bytes: int | None
    block_size: int
    input_length: int
    output_length: int
    max_input_length: int
    prefill_tokens: int
    max_num_seqs: int
    eager_attention: bool

    @property
    def cards(self) -> int:
        return self.tp * self.dp * (self.service.cp if self.service else 1)

    @property
    def kv_layout(self) -> KvLayout:
        vllm = KvLayout(
            tp=self.tp,
            dtype=self.dtype,
            kv_dtype=self.kv_dtype,
            block_size=self.block_size,
            prefill_tokens=self.prefill_tokens,
        )
        if mindie := self.service:
            return replace(vllm, cp=mindie.cp, sp=mindie.sp, frees_behind_window=False, reply_starts_a_block=True)
        return vllm

    def at_tp(self, tp: int) -> "Deployment":
        """ep and sp follow tp, as far as they still divide the cards."""
        service = self.service and replace(self.service, sp=tp if self.service.sp > 1 else 1)
        other = replace(self, tp=tp, service=service)
        return replace(other, ep=math.gcd(self.ep, other.cards))


def resolve(spec: MemorySpec, inventory: Inventory, notes: list[str]) -> Deployment:
    """It adds to `notes` whatever it had to assume or cut."""
    settings, service = spec.settings, spec.service
    is_from_service = service and service.tp == spec.tp
    require_valid_tp(inventory, spec.tp, ", from the MindIE config's tp or worldSize," if is_from_service else "")
    card = _card(spec.device, settings, service, notes)
    dtype = settings.dtype or inventory.dtype
    if dtype == "float32" and not settings.dtype:
        notes.append(
            "The config says float32, and engines usually load such a model in 16 bits. Set dtype if yours does."
        )
    budget_gib = settings.kv_budget_gib or (service and service.kv_budget_gib)
    max_input_length = settings.max_input_length or (service.max_input_length if service else 8192)
    input_length, output_length = _lengths(settings, service, max_input_length, notes)
    deployment = Deployment(
        card=card,
        service=service,
        tp=spec.tp,
        dp=settings.dp or (service.dp if service else 1),
        ep=settings.ep or (service.ep if service else 1),
        dtype=dtype,
        kv_dtype=dtype if spec.kv_dtype == "auto" else spec.kv_dtype,
        fraction=settings.mem_coefficient or (0.8 if service else 0.9),
        given_budget_bytes=round(budget_gib * GIB) if budget_gib else None,
        block_size=settings.block_size or (service.block_size if service else 128 if card.is_ascend else 16),
        input_length=input_length,
        output_length=output_length,
        max_input_length=max_input_length,
        prefill_tokens=settings.max_prefill_tokens or (service.max_prefill_tokens if service else 8192),
        max_num_seqs=settings.max_num_seqs or (1024 if (card.total_bytes or 0) >= 70 * GIB else 256),
        eager_attention=settings.attention == "eager",
    )
    if not card.total_bytes:
        notes.append("No device is given, so the weights are not checked against a card.")
    if deployment.ep > 1 and (
        not inventory.experts or deployment.ep > inventory.experts or deployment.cards % deployment.ep
    ):
        raise InputError(
            f"{inventory.source}: ep (moe_ep) {deployment.ep} must divide the {deployment.cards} cards of tp x dp, "
            f"and not exceed the model's {inventory.experts} experts."
        )
    return deployment.at_tp(deployment.tp)


def _card(device: str, settings: Settings, service: Service | None, notes: list[str]) -> Card:
    name, total_mb, used_percent, is_ascend, source = device, None, 0.0, bool(service), ""
    if device == "auto":
        found = probe(service.device_ids if service else (0,))
        name, total_mb, used_percent = found.name, found.total_mb, found.used_percent
        is_ascend, source = found.is_ascend, found.source
    elif device:
        listed = find_accelerator(device)
        total_mb, is_ascend, source = listed.memory_gib * 1024, listed.is_ascend, listed.source
        if not listed.is_visible and not settings.device_memory_mb:
            notes.append(
                f"{name} is planned on its nominal memory, and up to 9% less is visible. Set device_memory_mb."
            )
    if settings.device_memory_mb:
        total_mb, source = settings.device_memory_mb, "device_memory_mb"
        name = name or f"{total_mb:g} MiB"
    if settings.memory_usage_percent is not None:
        used_percent = settings.memory_usage_percent
    total_bytes = round(total_mb * 2**20) if total_mb else None
    return Card(name, total_bytes, round((total_bytes or 0) * used_percent / 100), is_ascend, source)


def _lengths(settings: Settings, service: Service | None, max_input_length: int, notes: list[str]) -> tuple[int, int]:
    prompt, reply = (
        settings.avg_input_length,
        settings.max_output_length or (service.max_iter_times if service else 256),
    )
    if not service:
        return prompt, reply
    cap = max(1, min(max_input_length, service.max_seq_len - 1))
    if prompt > cap:
        notes.append(f"avg_input_length {prompt} is cut to the MindIE config's input cap of {cap}.")
        prompt = cap
    if reply > service.max_iter_times:
        notes.append(f"max_output_length {reply} needs a maxIterTimes above the config's {service.max_iter_times}.")
    if prompt + reply > service.max_seq_len:
        reply = max(1, service.max_seq_len - prompt)
        notes.append(f"Replies are cut to {reply} tokens by maxSeqLen {service.max_seq_len}.")
    return prompt, reply
