"""An entry of the `memory` section."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from infersweep.inputs.schema import Count, ExistingFile, FloatType, Name, Positive, Section, as_list, dtype_name
from infersweep.models.catalogue import find_accelerator


def _as_matrix(value: object) -> object:
    """On the command line, commas make a list."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else as_list(value)


def _device_name(name: str) -> str:
    return name if name == "auto" else find_accelerator(name, ", auto. Or give device_memory_mb").name


_Device = Annotated[str, AfterValidator(_device_name)]
_KvDtype = Annotated[Literal["auto", "float32", "bfloat16", "float16", "fp8", "int8"], BeforeValidator(dtype_name)]
_Cards = Annotated[Count, Field(le=4096)]
_Tokens = Annotated[Count, Field(le=2**30)]


class Settings(Section):
    """What is the same for all of an entry's deployments."""

    device_memory_mb: Positive | None = None
    """One card's memory in MiB, in place of the catalogue's figure."""
    memory_usage_percent: Annotated[float, Field(ge=0, lt=100)] | None = None
    """How much of it other programs hold. Default: 0, or what a probe finds."""
    mem_coefficient: Annotated[Positive, Field(le=1)] | None = None
    """The share of the card that the engine may use. Default: 0.8 for MindIE, else vLLM's 0.9."""
    kv_budget_gib: Positive | None = None
    """A measured KV budget for each card, as the engine's log gives it. It replaces the estimate."""
    dp: _Cards | None = None
    """Data-parallel replicas. Default: 1, or the MindIE config's."""
    ep: _Cards | None = None
    """Expert parallelism. It changes the suggested settings: experts are spread over all tp x dp cards either way."""
    nodes: _Cards | None = None
    """For a multi-node MindIE config without `tp`, which does not say how many nodes there are. Default: 2."""
    dtype: FloatType | None = None
    """Of the unquantized weights. Default: the config's."""
    block_size: _Tokens | None = None
    """Tokens in a KV block. Default: the MindIE config's, 128 on Ascend, else 16."""
    avg_input_length: _Tokens = 254
    """A typical prompt's tokens."""
    max_input_length: _Tokens | None = None
    """The longest prompt. Default: the MindIE config's cap, else 8192."""
    max_output_length: _Tokens | None = None
    """The longest reply. Default: the MindIE config's `maxIterTimes`, else 256."""
    max_prefill_tokens: _Tokens | None = None
    """The most prompt tokens in one step. Default: the MindIE config's, else 8192."""
    max_num_seqs: Count | None = None
    """vLLM's limit on sequences, which sizes its sampler. Default: 1024 on a GPU of 70 GiB or more, else 256."""
    attention: Literal["fused", "eager"] = "fused"
    """`eager` counts the whole attention matrix among the activations."""
    assume_llama: bool = False
    """Estimates a model of an unknown type as if it were a Llama, and labels it so."""


class MemoryEntry(Settings):
    name: Name
    """Labels the entry's rows, plots and folder."""
    model: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)] | None = None
    """A Hugging Face id, a folder or a config.json. A list here, or under the next three keys, makes a matrix."""
    device: Annotated[list[_Device], Field(min_length=1), BeforeValidator(_as_matrix)] | None = None
    """A catalogue name, or `auto` to probe this host. Default: `auto`, unless a size or a budget is given."""
    tp: Annotated[list[_Cards], Field(min_length=1), BeforeValidator(_as_matrix)] | None = None
    """Tensor parallelism. Default: 1, or the MindIE config's."""
    kv_dtype: Annotated[list[_KvDtype], Field(min_length=1), BeforeValidator(_as_matrix)] = ["auto"]
    """`auto` is the dtype of the unquantized weights."""
    mindie_config: ExistingFile | None = None
    """A MindIE service config. The other keys override what it says."""

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if not self.model and not self.mindie_config:
            raise ValueError("give model or mindie_config")
        if self.max_input_length and self.avg_input_length > self.max_input_length:
            raise ValueError(
                f"avg_input_length {self.avg_input_length} is above max_input_length {self.max_input_length}"
            )
        return self
