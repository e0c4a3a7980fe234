"""What defines a matmul case."""

from dataclasses import dataclass
from typing import Any, Literal

# Raise it when a change to the measuring code makes stored results incomparable with new ones.
METHOD = 1

SEQUENCE_LENGTH = 16
HEADS = 8
_MODES_WITH_GRAPHS = ("reduce-overhead", "max-autotune")
# An H100 does this in 0.4 ms, about as long as the host takes to launch an uncompiled quantized product.
_MOST_LAUNCH_BOUND_FLOPS = 2**38


@dataclass(frozen=True)
class ModelShapesSpec:
    """A placeholder that lists a model's projections. That takes transformers, which planning does not import."""

    model: str
    tp: int
    content: str | None
    section: dict[str, Any]
    """The matmul section, cut down to this entry and this model."""


@dataclass(frozen=True)
class MatmulSpec:
    m: int
    k: int
    n: int
    quantization: str
    sparsity: str | None
    block_sparsity_level: float | None
    model_type: str
    dtype: str
    device: str
    mode: str
    compile_mode: str | None
    profile: bool
    profile_memory: bool
    precision: float
    max_time_s: float
    cache: str
    cuda_graphs: Literal["auto", "always", "never"]
    threads: int | None

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def wants_graphs(self) -> bool:
        """On CUDA. It does not depend on the recipe, so that all the rows of a shape are timed alike."""
        if self.cuda_graphs != "auto":
            return self.cuda_graphs == "always"
        return self.compile_mode in _MODES_WITH_GRAPHS or self.flops() <= _MOST_LAUNCH_BOUND_FLOPS

    @property
    def is_block(self) -> bool:
        return self.model_type == "transformer_block"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.m, SEQUENCE_LENGTH, self.k) if self.is_block else (self.m, self.k)

    @property
    def tokens(self) -> int:
        return self.m * SEQUENCE_LENGTH if self.is_block else self.m

    @property
    def weights(self) -> list[tuple[int, int]]:
        """Each linear layer's (N, K)."""
        k = self.k
        return [(3 * k, k), (k, k), (4 * k, k), (k, 4 * k)] if self.is_block else [(self.n, k)]

    @property
    def parameters(self) -> int:
        return sum(n * k for n, k in self.weights)

    def flops(self, density: float = 1.0) -> float:
        """Of the matrix products alone. A backward pass has two for each of the forward pass."""
        attention = 4 * self.tokens * SEQUENCE_LENGTH * self.k if self.is_block else 0
        return (2 * self.tokens * self.parameters * density + attention) * (3 if self.training else 1)

    def traffic_bytes(self, weight_bytes: int) -> int:
        """The least that must cross the memory bus: the weights, the input and the output, once for each pass."""
        elements = self.tokens * (self.k + (self.k if self.is_block else self.n))
        return (weight_bytes + elements * self.element_bytes) * (3 if self.training else 1)

    @property
    def element_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 2


@dataclass(frozen=True)
class ProfileSpec:
    """The profile of a case that has been timed."""

    timed: MatmulSpec


AnySpec = MatmulSpec | ModelShapesSpec | ProfileSpec
