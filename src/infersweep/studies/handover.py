"""What one study hands to another. It stands here because a study never imports another."""

from dataclasses import dataclass
from math import inf, nan
from typing import Any

from infersweep.footprint.sizing import Verdict
from infersweep.models.own_cards import Device
from infersweep.records.results import CaseRow
from infersweep.servers.config import ServerSettings


@dataclass(frozen=True, kw_only=True)
class PlannedDeployment:
    """A case of the memory study, before it has run."""

    name: str
    case: str
    key: str
    model: str
    device: Device
    tp: int
    pp: int
    dtype: str | None
    quantization: str | None
    kv_dtype: str


@dataclass(frozen=True, kw_only=True)
class PlannedSweep:
    """An entry of the serving study, before it has run."""

    name: str
    keys: list[str]
    """Of its first cases."""
    server: ServerSettings | None
    """None for an estimate."""
    device: Device | None
    """The card, where the entry names one."""


@dataclass(frozen=True)
class PlannedTimings:
    """The matmul study's cases, before they have run."""

    keys: list[str]


@dataclass(frozen=True)
class MixedPointsWanted:
    """Of the serving entry of this name."""

    name: str


class MatmulRow(CaseRow):
    """The row of a model whose shapes could not be listed has no shape, and `m` is 0."""

    shape_name: str
    m: int = 0
    k: int = 0
    n: int = 0
    quantization: str = ""
    sparsity: str | None = None
    compiled: bool = False
    execution: str = ""
    model_type: str = ""
    mode: str = ""
    dtype: str = ""
    device_name: str = ""
    baseline_ms: float = nan
    speedup: float = nan
    speedup_low: float = nan
    speedup_high: float = nan
    sqnr_db: float = nan
    pruning_sqnr_db: float = inf

    @property
    def recipe(self) -> str:
        return f"{self.quantization}+{self.sparsity}" if self.sparsity else self.quantization


class MemoryRow(CaseRow):
    """A batch or a count of tokens is for one replica. A figure without an interval has None at both its ends."""

    model: str
    short_model: str
    device: str
    tp: int
    pp: int = 1
    dp: int = 1
    ep: int = 1
    cards: int = 1
    kv_dtype: str
    has_own_kv_dtype: bool = False
    context: int | None = None
    fits: bool = False
    verdict: Verdict = "unknown"
    max_batch_lb: int = 0
    max_batch_lb_low: int | None = None
    max_batch_lb_high: int | None = None
    max_batch_ub: int = 0
    total_batch_lb: int = 0
    total_batch_lb_low: int | None = None
    total_batch_lb_high: int | None = None
    """Over all replicas."""
    max_context: int = 0
    max_context_low: int | None = None
    max_context_high: int | None = None
    kv_tokens: int = 0
    kv_blocks: int = 0
    kv_budget_bytes: int = 0
    kv_budget_low_bytes: int | None = None
    kv_budget_high_bytes: int | None = None
    kv_bytes_per_token: int | None = None
    kv_bytes_per_token_per_card: int = 0
    state_bytes_per_sequence_per_card: int = 0
    block_size: int = 0
    state_tokens: int = 0
    window_tokens: int = 0
    window_share: float = 0
    params: int = 0
    weight_bytes: int = 0
    weight_bytes_per_card: int = 0
    activation_bytes_per_card: int = 0
    runtime_bytes_per_card: int = 0
    used_by_others_bytes: int = 0
    device_bytes: int | None = None
    mem_coefficient: float = nan
    input_length: int = 0
    output_length: int = 0
    curve: list[tuple[int, int]] = []
    """Each context length, with the users that fit at it."""
    curve_ends: list[tuple[int, int]] = []
    """Those users' interval, at the same lengths."""
    working_settings: dict[str, Any] | None = None

    @property
    def layout(self) -> str:
        others = [f"{name} {count}" for name, count in (("pp", self.pp), ("dp", self.dp), ("ep", self.ep)) if count > 1]
        return ", ".join([f"tp {self.tp}", *others])

    @property
    def title_without_context(self) -> str:
        kv = f"{self.kv_dtype} KV" if self.has_own_kv_dtype else ""
        return ", ".join(filter(None, [self.short_model, self.device, self.layout, kv]))

    @property
    def title(self) -> str:
        return self.title_without_context + (f", context {self.context:,}" if self.context else "")


class LoadPoint(CaseRow):
    """A row of the load study. One that is not a point has no `workload`."""

    variant: str = ""
    model: str = ""
    workload: str = ""
    requests: int = 0
    failed: int = 0
    mean_isl: float = 0
    mean_output_tokens: float = 0
    output_tokens_per_s: float = nan
    ttft_p50_ms: float | None = None
    tpot_p50_ms: float | None = None
    tpot_p50_low_ms: float | None = None
    tpot_p50_high_ms: float | None = None
    itl_p50_ms: float | None = None
    e2e_p50_s: float | None = None
    engine: str = ""
    machine: str = ""
    versions: str = ""
    measured_at: str = ""


class GenerateRow(CaseRow):
    model: str
    recipe: str
    attention: str
    batch_size: int
    prompt_tokens: int
    new_tokens: int
    quality_tokens: int
    text: str | None = None
    dtype: str = ""
    reference_dtype: str = ""
    device: str
    device_name: str = ""
    kernel: str = ""
    architecture: str = ""
    params: int = 0
    converted_layers: int = 0
    linear_layers: int = 0
    prefill_s: float = nan
    prefill_low_s: float = nan
    prefill_high_s: float = nan
    per_token_s: float = nan
    decode_tokens_per_s: float = nan
    decode_low_tokens_per_s: float = nan
    decode_high_tokens_per_s: float = nan
    end_to_end_s: float = nan
    weight_bytes: int = 0
    peak_memory_mb: float = nan
    memory_kind: str = ""
    tokens_per_kwh: float = nan
    kl: float = nan
    kl_low: float = nan
    kl_high: float = nan
    top1_agreement: float = nan
    machine: str
    hardware: str
    versions: str
    measured_at: str
