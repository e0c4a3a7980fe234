"""An entry of the `quantize` section."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from infersweep.inputs.schema import Count, ExistingFile, FloatType, Name, Positive, Section, as_list
from infersweep.measuring.devices import DeviceRequest
from infersweep.recipes.names import RecipeName
from infersweep.studies.quantize.formats import format_of

FEWEST_TOKENS = 192

Goal = Literal["bytes", "decode_time", "prefill_time"]


def _can_be_saved(name: str) -> str:
    format_of(name)
    return name


_Recipes = Annotated[list[Annotated[RecipeName, AfterValidator(_can_be_saved)]], BeforeValidator(as_list)]


class QuantizeEntry(Section):
    name: Name
    """Labels the entry's rows, plots and folder."""
    model: Annotated[str, Field(min_length=1)]
    """A Hugging Face id, or a folder with unquantized weights and a tokenizer."""
    recipes: Annotated[_Recipes, Field(min_length=1)] = ["baseline", "int8wo", "int4wo-32"]
    """What each layer may get."""
    max_kl: Positive = 0.02
    """The most that the next-token predictions may diverge from the unquantized model's, in nats."""
    minimize: Goal = "bytes"
    """A time needs a matmul section with the model's shapes, on the same device."""
    save: bool = True
    """Writes the chosen model to `quantize/<name>/model/`."""
    embeddings: bool = True
    """Whether the embedding and the output head may be quantized. Many engines cannot serve them if they are."""
    device: DeviceRequest = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:1`, `mps` or `xpu`."""
    dtype: FloatType | None = None
    """Of the scales and of all that stays unquantized. Default: the checkpoint's, else `float32`."""
    text: ExistingFile | None = None
    """A text like the model's real input. Default: a built-in one of about 7,000 tokens of prose and code."""
    tokens: Annotated[Count, Field(ge=FEWEST_TOKENS, le=2**20)] = 24_576
    """How much of the text to use, at most. A third scores the layers, a third tunes the plan, and a third tests it."""
    timeout_s: Positive = 7200.0
    """The most that one row may take, download included. Changing it measures nothing again."""
