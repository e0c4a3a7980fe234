"""An entry of the `serving` section."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from infersweep.inputs.schema import Count, FloatType, Index, Section, as_list, dtype_name
from infersweep.measuring.devices import check_request
from infersweep.models.catalogue import find_accelerator
from infersweep.recipes.names import RecipeName, parse_recipe
from infersweep.servers.config import ServerSettings
from infersweep.studies.serving.grid import MIN_POINTS, lengths_up_to

# The key that each needs, then those that it may have.
_BACKEND_KEYS = {
    "aiconfigurator": ("system", "engine", "version", "tp"),
    "layer": ("", "device", "dtype", "recipe"),
    "roofline": ("device", "dtype", "recipe", "kv_dtype", "tp"),
}

_Length = Annotated[Count, Field(le=2**24)]
_Lengths = Annotated[
    list[_Length],
    Field(min_length=1, max_length=1000),
    BeforeValidator(as_list),
    AfterValidator(lambda v: sorted(set(v))),
]
_Concurrencies = Annotated[
    list[Annotated[Count, Field(le=10_000)]],
    Field(min_length=1, max_length=100),
    BeforeValidator(as_list),
    AfterValidator(lambda values: sorted(set(values))),
]


class EstimateSettings(Section):
    backend: Literal["aiconfigurator", "layer", "roofline"]
    """What makes the estimate."""
    system: str | None = None
    """For `aiconfigurator`, which needs it: its name for the hardware, such as `h200_sxm`."""
    engine: Literal["vllm", "trtllm", "sglang"] = "vllm"
    """For `aiconfigurator`: the serving engine whose kernels it models."""
    version: str | None = None
    """That engine's version. Default: the latest that aiconfigurator has data for."""
    tp: Count = 1
    """For `aiconfigurator` and `roofline`: tensor parallelism. Experts are split the same way."""
    device: str | None = None
    """For `layer`: where to time it, by default `auto`. For `roofline`, which needs it: a catalogue name."""
    dtype: FloatType | None = None
    """For `layer` and `roofline`: of the unquantized weights. Default: the config's."""
    recipe: RecipeName | None = None
    """For `layer` and `roofline`: one of the matmul study's quantization recipes."""
    kv_dtype: Annotated[Literal["fp8", "int8"], BeforeValidator(dtype_name)] | None = None
    """For `roofline`: a quantized KV cache."""

    @field_validator("device")
    @classmethod
    def _suits_the_backend(cls, device: str | None, info: ValidationInfo) -> str | None:
        if device is None or "backend" not in info.data:
            return device
        return find_accelerator(device).name if info.data["backend"] == "roofline" else check_request(device)

    @model_validator(mode="after")
    def _has_its_backends_keys(self) -> Self:
        needed, *optional = _BACKEND_KEYS[self.backend]
        if needed and getattr(self, needed) is None:
            raise ValueError(f"backend {self.backend} needs {needed}")
        if foreign := sorted(self.model_dump(exclude_defaults=True).keys() - {"backend", needed, *optional}):
            raise ValueError(f"backend {self.backend} does not use {' or '.join(foreign)}. Remove that")
        if self.recipe and (successor := parse_recipe(self.recipe).successor):
            raise ValueError(f"torchao has removed {self.recipe}. Use {successor}")
        return self


class Decode(Section):
    osl: Annotated[_Length, Field(ge=2)] = 128
    """Tokens to generate for each request."""
    isl: _Lengths | None = None
    """Prompt lengths. Default: the entry's `isl`, or six lengths up to its context limit."""
    concurrency: _Concurrencies | None = None
    """Simultaneous streams. Default: six steps up to what the KV cache holds (at most 2,000), else 1, 4 and 16."""
    max_kv_tokens: Count | None = None
    """The tokens that the server's KV cache holds. Default: the memory study's, for this model and `num_gpus`."""
    samples: Annotated[Count, Field(le=1000)] = 3
    """Rounds for each point."""


class ServingEntry(ServerSettings):
    SOURCE_KEYS = ("url", "launch", "estimate")
    ISL_KEYS = "isl or max_context_length"
    OSL_KEY = "decode.osl"

    estimate: EstimateSettings | None = None
    """An estimate, in place of `url` or `launch`. Its `tp` is then the entry's `num_gpus`."""
    isl: _Lengths | None = None
    """Prompt lengths in tokens, chat template included. Default: a grid from 100 to the context limit less 512."""
    max_context_length: _Length | None = None
    """The context limit for that grid. Default: what the server reports."""
    interpolation_granularity: Annotated[Count, Field(ge=MIN_POINTS - 1, lt=1000)] = 16
    """The grid's steps. It has one more point than that."""
    samples: Annotated[Count, Field(le=10_000)] = 10
    """Timed requests for each prefill point."""
    warmup: Annotated[Index, Field(le=1000)] = 1
    """Untimed requests before each prefill point."""
    decode: Decode | None = None
    """Adds a decode sweep. `decode: {}` takes the defaults."""

    @model_validator(mode="after")
    def _is_one_sweep(self) -> Self:
        if self.estimate and self.num_gpus not in (None, self.estimate.tp):
            raise ValueError(
                f"num_gpus is {self.num_gpus}, but the estimate is for tp {self.estimate.tp}. Remove num_gpus"
            )
        if self.max_context_length and self.isl and self.isl[-1] >= self.max_context_length:
            raise ValueError(f"isl {self.isl[-1]} leaves no room in max_context_length {self.max_context_length}")
        if self.max_context_length and not self.isl:
            lengths_up_to(self.max_context_length, self.interpolation_granularity)
        return self

    @property
    def backend(self) -> str | None:
        return self.estimate.backend if self.estimate else None

    @property
    def device(self) -> str | None:
        """Where the job itself runs the model."""
        own = self.launch or (self.estimate if self.backend == "layer" else None)
        return (own.device or "auto") if own else None

    @property
    def gpus(self) -> int:
        return self.estimate.tp if self.estimate else self.num_gpus or 1
