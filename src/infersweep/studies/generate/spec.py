"""What defines a generate case."""

from infersweep.inputs.schema import Section


class GenerateSpec(Section):
    """One recipe and one attention of a `GenerateEntry`, which describes the fields."""

    model: str
    recipe: str
    attention: str
    device: str
    dtype: str | None = None
    reference_dtype: str | None = None
    batch_size: int
    prompt_tokens: int
    new_tokens: int
    text: str | None = None
    quality_tokens: int
    precision: float
    max_time_s: float
