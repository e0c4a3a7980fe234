"""What defines a quantize case."""

from infersweep.inputs.schema import Section
from infersweep.studies.quantize.config import Goal

# Raise it when a change to the rounding, the scores or the search changes the results.
METHOD = 1


class Subject(Section):
    """The model and the text. `QuantizeEntry` describes the fields."""

    model: str
    dtype: str | None = None
    text: str | None = None
    tokens: int
    embeddings: bool
    digest: str
    """Of these, of the files' content and of the libraries' versions. The scores are stored under it."""


class QuantizeSpec(Section):
    subject: Subject
    plan: str
    """A recipe for every layer that can take it, or `mixed`."""

    # For `mixed` alone.
    recipes: list[str] | None = None
    max_kl: float | None = None
    minimize: Goal | None = None
    save: bool | None = None
