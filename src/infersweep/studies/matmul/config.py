"""The `matmul` section: torchao's microbenchmark format, with additions."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from infersweep.inputs.schema import Count, Name, Positive, Section, as_list, dtype_name, require_unique_names
from infersweep.measuring.devices import DeviceRequest
from infersweep.recipes.names import RecipeName, parse_sparsity
from infersweep.studies.matmul.shapes import ShapeSource


def _compile_mode(value: object) -> object:
    if value is True:
        return "default"
    return None if str(value).lower() in ("false", "none") else value


def _sparsity_name(value: object) -> object:
    if value == 124:  # YAML reads an unquoted 2:4 as a number in base 60.
        return "2:4"
    return None if str(value).lower() == "none" else value


_Recipes = Annotated[list[RecipeName], BeforeValidator(as_list)]
_Sparsity = Annotated[str, AfterValidator(lambda name: parse_sparsity(name).name)]
_Sparsities = Annotated[list[Annotated[_Sparsity | None, BeforeValidator(_sparsity_name)]], BeforeValidator(as_list)]
_CompileMode = Annotated[
    Literal["default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] | None,
    BeforeValidator(_compile_mode),
]
ModelType = Literal[
    "linear",
    "ln_linear",
    "ln_linear_relu",
    "ln_linear_sigmoid",
    "ln_linear_leakyrelu",
    "ln_linear_relu6",
    "ln_linear_gelu",
    "ln_linear_silu",
    "ln_linear_hardswish",
    "transformer_block",
]


class TimingSettings(Section):
    precision: Annotated[Positive, Field(lt=1)] = 0.01
    """Sampling stops once the speed-up's 95% interval lies within this share of its value."""
    max_time_s: Positive = 5.0
    """It also stops after this long, though never before six pairs."""
    cache: Literal["cold", "warm"] = "cold"
    """`cold` makes every call fetch its weights from memory, as in a real model. `warm` reuses one cached copy."""
    cuda_graphs: Literal["auto", "always", "never"] = "auto"
    """`auto` replays CUDA graphs for shapes of up to 275 GFLOP, and in the compile modes that use them. `never` shows
    what plain Python sees."""
    threads: Count | None = None
    """CPU threads. Default: one for each usable physical core."""
    timeout_s: Positive = 1800.0
    """A case that takes longer, compiling included, fails. Changing it measures nothing again."""


class MatmulEntry(Section):
    name: Name | None = None
    """Labels the entry's rows and plots. Default: `benchmark_1`, `benchmark_2` and so on."""
    matrix_shapes: Annotated[list[ShapeSource], Field(min_length=1), BeforeValidator(as_list)]
    """The shapes to run."""
    device: DeviceRequest = "cpu"
    """`cpu`, `cuda` (any free GPU), `cuda:N`, `mps`, `xpu`, or `auto` for the best one present."""
    high_precision_dtype: Annotated[Literal["bfloat16", "float16", "float32"], BeforeValidator(dtype_name)] = "bfloat16"
    """The dtype of the baseline and of the activations, with or without `torch.` in front."""
    model_type: ModelType = "linear"
    """What is timed around the matmul."""
    use_torch_compile: bool | None = None
    """Adds a compiled row beside each eager one. Default: true if a compile mode is given."""
    torch_compile_mode: _CompileMode = None
    """The mode for `torch.compile`."""
    compile: _CompileMode = None
    """An older name for `torch_compile_mode`."""
    enable_profiler: bool = False
    """Saves a Chrome trace of three calls."""
    enable_memory_profiler: bool = False
    """Saves a memory profile, and fills the `peak_memory_bytes` column."""
    quantization_config_recipe_names: _Recipes | None = None
    """Replaces the section's list for this entry."""
    sparsity_config_recipe_names: _Sparsities | None = None
    """Replaces the section's list for this entry."""

    @model_validator(mode="after")
    def _modes_agree(self) -> Self:
        if self.compile and self.torch_compile_mode and self.compile != self.torch_compile_mode:
            raise ValueError(f"compile is {self.compile} but torch_compile_mode is {self.torch_compile_mode}. Keep one")
        return self

    @property
    def compile_modes(self) -> tuple[str | None, ...]:
        """None stands for eager."""
        mode = self.torch_compile_mode or self.compile
        compiles = bool(mode) if self.use_torch_compile is None else self.use_torch_compile
        return (None, mode or "default") if compiles else (None,)


class Matmul(Section):
    benchmark_mode: Literal["inference", "training"] = "inference"
    """`training` times the forward and the backward pass."""
    quantization_config_recipe_names: _Recipes = []
    """The recipes. Every row is timed against the baseline; list `baseline` to see the noise floor."""
    sparsity_config_recipe_names: _Sparsities = []
    """`semi-sparse` (or `2:4`) and `block[-SIZE]`."""
    block_sparsity_level: Annotated[Positive, Field(lt=1)] = 0.5
    """The share of blocks that `block` prunes."""
    model_params: Annotated[list[MatmulEntry], Field(min_length=1), BeforeValidator(as_list)]
    """The entries. Each runs every recipe on every one of its shapes."""
    timing: TimingSettings = TimingSettings()
    """How each case is sampled."""

    @field_validator("model_params")
    @classmethod
    def _name_entries(cls, entries: list[MatmulEntry]) -> Any:
        named = [
            entry.model_copy(update={"name": entry.name or f"benchmark_{number}"})
            for number, entry in enumerate(entries, 1)
        ]
        require_unique_names(str(entry.name) for entry in named)
        return named
