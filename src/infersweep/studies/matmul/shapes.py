"""Shape generators, with the names, sizes and labels of torchao's runner."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from infersweep.inputs.schema import Count, Index, Section, as_list


class Shape(NamedTuple):
    name: str
    m: int
    k: int
    n: int


class _Preset(NamedTuple):
    ms: tuple[int, ...]
    weights: dict[str, tuple[int, int]]


_LONG = (16384, 128000)
_PRESETS = {
    "llama": _Preset(
        (16384,), {"attn.wqkv": (8192, 1280), "attn.w0": (1024, 8192), "ffn.w13": (8192, 7168), "ffn.w2": (3584, 8192)}
    ),
    "llama4": _Preset(_LONG, {"FFN": (8192, 5120), "QO_proj": (8192, 8192), "KV_proj": (8192, 1024)}),
    "deepseek_v3_236b": _Preset(_LONG, {"FFN": (1536, 5120), "QKVO_proj": (7168, 7168)}),
    "deepseek_v3_671b": _Preset(_LONG, {"FFN": (2048, 7168), "QKVO_proj": (7168, 7168)}),
    "qwen3_32b": _Preset(_LONG, {"QO_proj": (5120, 5120), "KV_proj": (5120, 640)}),
    "gemma3_27b": _Preset(_LONG, {"QO_proj": (4096, 4096), "KV_proj": (4096, 1024)}),
}


class _Grid(NamedTuple):
    min_power: int
    max_power: int
    combine: Callable[[list[int]], Iterable[tuple[int, ...]]]


_GRIDS = {
    "pow2": _Grid(10, 14, lambda sizes: [(size,) * 3 for size in sizes]),
    "pow2_extended": _Grid(10, 14, lambda sizes: [(each,) * 3 for size in sizes for each in (size, size * 3 // 2)]),
    "small_sweep": _Grid(10, 14, lambda sizes: itertools.combinations_with_replacement(sizes, 3)),
    "sweep": _Grid(8, 15, lambda sizes: itertools.product(sizes, repeat=3)),
}

_Size = Annotated[Count, Field(le=2**24)]
_Power = Annotated[Index, Field(le=24)]


class ShapeSource(Section):
    name: Literal[
        "custom",
        "model",
        "llama",
        "pow2",
        "pow2_extended",
        "small_sweep",
        "sweep",
        "llama4",
        "deepseek_v3_236b",
        "deepseek_v3_671b",
        "qwen3_32b",
        "gemma3_27b",
    ]
    """The generator."""
    shapes: list[Annotated[list[_Size], Field(min_length=3, max_length=3)]] | None = None
    """For `custom`: a list of [M, K, N]. The input is M x K and the output M x N."""
    min_power: _Power | None = None
    """For the `pow2` and `sweep` families: the smallest size is 2 to this power. Default 10, or 8 for `sweep`."""
    max_power: _Power | None = None
    """The largest such power, included. Default 14, or 15 for `sweep`."""
    model: str | None = None
    """For `model`: the Hugging Face id, folder or config.json whose projections give K and N."""
    tokens: Annotated[list[_Size], Field(min_length=1), BeforeValidator(as_list)] | None = None
    """For `model`: the values of M. Default: 1."""
    tp: Count | None = None
    """For `model`: the tensor parallelism that cuts the projections. Default: 1."""

    @model_validator(mode="after")
    def _keys_suit_the_generator(self) -> Self:
        if self.name == "custom" and not self.shapes:
            raise ValueError("custom needs shapes, such as shapes: [[1, 4096, 4096]]")
        if self.name == "model" and not self.model:
            raise ValueError("the model generator needs a model, such as model: Qwen/Qwen3-8B")
        if self.name != "model" and (self.model or self.tokens or self.tp):
            raise ValueError(f"{self.name} takes no model, tokens or tp. Those are for name: model")
        if self.name != "custom" and self.shapes is not None:
            raise ValueError(f"{self.name} makes its own shapes. Remove shapes, or use name: custom")
        if self.name not in _GRIDS and (self.min_power, self.max_power) != (None, None):
            raise ValueError(f"{self.name} takes no min_power or max_power. Those are for {', '.join(_GRIDS)}")
        if self.name in _GRIDS and not (powers := self._powers()):
            raise ValueError(f"min_power {powers.start} is above max_power {powers.stop - 1}")
        return self

    def generate(self) -> Iterator[Shape]:
        if self.name in _GRIDS:
            for index, sizes in enumerate(_GRIDS[self.name].combine([2**power for power in self._powers()])):
                yield Shape(f"{self.name}_{index}", *sizes)
        elif preset := _PRESETS.get(self.name):
            for (layer, (k, n)), m in itertools.product(preset.weights.items(), preset.ms):
                yield Shape(f"{self.name}_{layer}", m, k, n)
        else:
            yield from (Shape("custom", *sizes) for sizes in self.shapes or [])

    def _powers(self) -> range:
        grid = _GRIDS[self.name]
        low = grid.min_power if self.min_power is None else self.min_power
        return range(low, (grid.max_power if self.max_power is None else self.max_power) + 1)
