"""The config's `advise` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from infersweep.inputs.schema import Count, Positive, Section


class Advise(Section):
    isl: Count | None = None
    """A request's prompt tokens."""
    osl: Count | None = None
    """A request's generated tokens."""
    ttft_ms: Positive | None = None
    """The longest acceptable time to first token."""
    itl_ms: Positive | None = None
    """The longest acceptable mean time between one request's tokens."""
    percentile: Annotated[Positive, Field(ge=50, le=99.99)] = 50
    """For the number of GPUs: both limits must hold at this percentile. The other answers are about medians."""
    requests_per_s: Annotated[Positive, Field(le=1e9)] | None = None
    """The load to size for."""
    min_sqnr_db: float | None = None
    """The lowest acceptable accuracy of a matmul recipe. Default: any."""
    max_kl: Positive | None = None
    """The most KL for a whole model. It picks one of the quantize study's plans, or of the generate study's rows."""

    @model_validator(mode="after")
    def _describes_its_workload(self) -> Self:
        if (self.itl_ms or self.requests_per_s) and not (self.isl and self.osl):
            raise ValueError("itl_ms and requests_per_s need isl and osl")
        return self
