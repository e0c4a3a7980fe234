"""A case with every default filled in."""

import math
from dataclasses import asdict, dataclass, replace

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


@dataclass(frozen=True)
class _EngineSettings:
    """The config keys whose default depends on the engine. The defaults here are vLLM's."""

    block_size: int
    max_num_seqs: int
    dp: int = 1
    ep: int = 1
    mem_coefficient: float = 0.9
    kv_budget_gib: float | None = None
    max_input_length: int = 8192
    max_output_length: int = 256
    max_prefill_tokens: int = 8192


def resolve(spec: MemorySpec, inventory: Inventory, notes: list[str]) -> Deployment:
    """Fills in every default, and adds to `notes` whatever it had to assume or cut."""
    settings, service = spec.settings, spec.service
    is_from_service = service and service.tp == spec.tp
    require_valid_tp(inventory, spec.tp, ", from the MindIE config's tp or worldSize," if is_from_service else "")
    card = _card(spec.device, settings, service, notes)
    defaults = _engine_defaults(card, service)
    engine = replace(defaults, **settings.model_dump(include=set(asdict(defaults)), exclude_none=True))
    dtype = settings.dtype or inventory.dtype
    if dtype == "float32" and not settings.dtype:
        notes.append(
            "The config says float32, and engines usually load such a model in 16 bits. Set dtype if yours does."
        )
    input_length, output_length = _lengths(settings.avg_input_length, engine, service, notes)
    if not card.total_bytes:
        notes.append("No device is given, so the weights are not checked against a card.")
    deployment = Deployment(
        card=card,
        service=service,
        tp=spec.tp,
        dp=engine.dp,
        ep=engine.ep,
        dtype=dtype,
        kv_dtype=dtype if spec.kv_dtype == "auto" else spec.kv_dtype,
        fraction=engine.mem_coefficient,
        given_budget_bytes=round(engine.kv_budget_gib * GIB) if engine.kv_budget_gib else None,
        block_size=engine.block_size,
        input_length=input_length,
        output_length=output_length,
        max_input_length=engine.max_input_length,
        prefill_tokens=engine.max_prefill_tokens,
        max_num_seqs=engine.max_num_seqs,
        eager_attention=settings.attention == "eager",
    )
    if engine.ep > max(1, inventory.experts) or deployment.cards % engine.ep:
        raise InputError(
            f"{inventory.source}: ep (moe_ep) {engine.ep} must divide the {deployment.cards} cards of tp x dp, "
            f"and not exceed the model's {inventory.experts} experts."
        )
    return deployment.at_tp(deployment.tp)


def _engine_defaults(card: Card, service: Service | None) -> _EngineSettings:
    is_large = (card.total_bytes or 0) >= 70 * GIB
    vllm = _EngineSettings(block_size=128 if card.is_ascend else 16, max_num_seqs=1024 if is_large else 256)
    if not service:
        return vllm
    return replace(
        vllm,
        block_size=service.block_size,
        dp=service.dp,
        ep=service.ep,
        mem_coefficient=0.8,
        kv_budget_gib=service.kv_budget_gib,
        max_input_length=service.max_input_length,
        max_output_length=service.max_iter_times,
        max_prefill_tokens=service.max_prefill_tokens,
    )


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


def _lengths(prompt: int, engine: _EngineSettings, service: Service | None, notes: list[str]) -> tuple[int, int]:
    """A typical request's prompt and reply, cut to the limits of the MindIE config."""
    reply = engine.max_output_length
    if not service:
        return prompt, reply
    cap = max(1, min(engine.max_input_length, service.max_seq_len - 1))
    if prompt > cap:
        notes.append(f"avg_input_length {prompt} is cut to the MindIE config's input cap of {cap}.")
        prompt = cap
    if reply > service.max_iter_times:
        notes.append(f"max_output_length {reply} needs a maxIterTimes above the config's {service.max_iter_times}.")
    if prompt + reply > service.max_seq_len:
        reply = max(1, service.max_seq_len - prompt)
        notes.append(f"Replies are cut to {reply} tokens by maxSeqLen {service.max_seq_len}.")
    return prompt, reply
