"""An entry of the `generate` section."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from infersweep.inputs.schema import Count, ExistingFile, FloatType, Name, Positive, Section, as_list
from infersweep.measuring.devices import DeviceRequest
from infersweep.recipes.names import RecipeName

MIN_QUALITY_TOKENS = 32

_Attention = Literal["auto", "eager", "sdpa", "flash_attention_2"]
_Tokens = Annotated[Count, Field(le=2**24)]


class GenerateEntry(Section):
    name: Name
    """Labels the entry's rows and plot."""
    model: Annotated[str, Field(min_length=1)]
    """A Hugging Face id, a folder with unquantized weights and a tokenizer, or one that the quantize study saved."""
    recipes: Annotated[list[RecipeName], Field(min_length=1), BeforeValidator(as_list)] = ["baseline"]
    """The matmul study's quantization recipes."""
    device: DeviceRequest = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:1`, `mps` or `xpu`."""
    dtype: FloatType | None = None
    """What the model is loaded in. Default: the checkpoint's, else `float32`."""
    reference_dtype: FloatType | None = None
    """Of the unquantized model that quality is measured against. Default: `dtype`."""
    attention: Annotated[list[_Attention], Field(min_length=1), BeforeValidator(as_list)] = ["auto"]
    """A list gives a row for each. `auto` is `sdpa` where the model has it, else `eager`."""
    batch_size: Annotated[Count, Field(le=2**16)] = 1
    """Sequences generated together."""
    prompt_tokens: _Tokens = 256
    """With `new_tokens` and `batch_size`, the default is the LLM-Perf leaderboard's workload."""
    new_tokens: Annotated[_Tokens, Field(ge=2)] = 64
    """Tokens to generate for each sequence."""
    text: ExistingFile | None = None
    """A text file to measure quality on. Default: a built-in text of about 600 tokens."""
    quality_tokens: Annotated[Count, Field(ge=MIN_QUALITY_TOKENS, le=2**16)] = 2048
    """How much of the text to use, at most."""
    precision: Annotated[Positive, Field(lt=1)] = 0.02
    """Timing stops once the intervals of prefill and decoding are within this share of their medians."""
    max_time_s: Positive = 10.0
    """Or once this time is spent, and six generations are done."""
    timeout_s: Positive = 3600.0
    """The most that one row may take, download included. Changing it measures nothing again."""
