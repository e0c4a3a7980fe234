"""What one study hands to another. It stands here because a study never imports another."""

from dataclasses import dataclass
from math import nan
from typing import Any

from infersweep.records.results import CaseRow


@dataclass(frozen=True, kw_only=True)
class PlannedDeployment:
    """A case of the memory study, before it has run."""

    name: str
    case: str
    key: str
    model: str
    device: str
    tp: int
    dtype: str | None
    kv_dtype: str


class MemoryRow(CaseRow):
    model: str
    short_model: str
    device: str
    tp: int
    kv_dtype: str
    has_own_kv_dtype: bool = False
    fits: bool = False
    max_batch_lb: int = 0
    max_batch_ub: int = 0
    max_context: int = 0
    kv_tokens: int = 0
    kv_blocks: int = 0
    kv_budget_bytes: int = 0
    kv_bytes_per_token: int = 0
    kv_bytes_per_token_per_card: int = 0
    state_bytes_per_sequence_per_card: int = 0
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
    """The batch size at each context length."""
    working_settings: dict[str, Any] | None = None

    @property
    def title(self) -> str:
        kv = f"{self.kv_dtype} KV" if self.has_own_kv_dtype else ""
        return ", ".join(filter(None, [self.short_model, self.device, f"tp {self.tp}", kv]))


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
