"""An entry of the `opdumps` section."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from infersweep.inputs.schema import Count, ExistingFile, Index, Name, Section, as_list

Arch = Literal["wormhole", "blackhole", "p150", "p100", "bh20", "n1"]
_NonNegative = Annotated[float, Field(ge=0)]


class Synthetic(Section):
    layers: Annotated[Count, Field(le=200)] = 4
    """Decoder layers."""
    devices: Annotated[Count, Field(le=32)] = 2
    """Chips."""
    replays: Annotated[Index, Field(le=50)] = 2
    """Trace replays that follow the compile run."""
    seed: Index = 0
    """For the made-up timings."""


class DumpEntry(Section):
    name: Name
    """Labels the entry's row, plots and folder."""
    path: Annotated[list[ExistingFile], Field(min_length=1), BeforeValidator(as_list)] | None = None
    """An `ops_perf_results` CSV. A list means one file for each host."""
    baseline: Annotated[list[ExistingFile], Field(min_length=1), BeforeValidator(as_list)] | None = None
    """An earlier dump, to say what changed since. The run fails if it got slower. The keys below apply to both."""
    synthetic: Synthetic | None = None
    """In place of `path`: a made-up dump of a small decoder, for trying the study out."""
    start_signpost: str | None = None
    """Use only what follows the first signpost of this name."""
    end_signpost: str | None = None
    """Use only what precedes the next signpost of this name."""
    num_runs: Count | None = None
    """How many times the model ran. Default: found."""
    num_layers: Count | None = None
    """How many layers a run has. Default: found."""
    head_ops: Index | None = None
    """How many ops precede the first layer. Default: found."""
    tail_ops: Index | None = None
    """With `num_layers: 1`, where nothing repeats to show it: how many ops follow the layer."""
    arch: Arch | None = None
    """Default: from the dump or its clock. `blackhole` has the peaks of a P150."""
    active_experts: Count | None = None
    """For sparse matmuls that do not record `nnz`: the experts that each token group uses."""
    full_layers: Count | None = None
    """Projects the latency of a model with this many layers."""
    batch_size: Count = 1
    """For the projection: the tokens that one run yields."""
    overhead_us: _NonNegative = 0.0
    """For the projection: host time to add to each run."""
    targets: ExistingFile | None = None
    """A targets JSON to gate on."""
    tolerance_ns: _NonNegative = 0.0
    """A diff and the gate pass a difference this small, whatever the margin. A target of 0 needs it."""

    @model_validator(mode="after")
    def _has_one_dump(self) -> Self:
        if (self.path is None) == (self.synthetic is None):
            raise ValueError("give exactly one of path and synthetic")
        if self.path and len(set(map(Path.resolve, self.path))) < len(self.path):
            raise ValueError("path lists a file twice. Each file is another host")
        if self.tail_ops is not None and self.num_layers != 1:
            raise ValueError("tail_ops goes with num_layers: 1. With more layers it follows from head_ops")
        return self
