"""An entry of the `serving` section."""

import re
import shlex
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from infersweep.inputs.schema import Count, FloatType, Index, Name, Positive, Section, as_list, dtype_name
from infersweep.measuring.devices import DeviceRequest, check_request
from infersweep.models.catalogue import find_accelerator
from infersweep.recipes.names import RecipeName, parse_recipe
from infersweep.studies.serving.grid import MIN_POINTS, lengths_up_to

# `${NAME}` in a header stands for that environment variable.
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(
    r"authorization|cookie|secret|password|(^|[-_])(auth|(api[-_]?|access[-_])key|(hf|hub|auth|access|api)[-_]token)$"
    r"|^(x-.*)?(key|token)$",
    re.IGNORECASE,
)
_OWN_FIELDS = ("model", "messages", "prompt", "stream", "n")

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


def _as_words(value: object) -> object:
    """YAML reads an unquoted {port} as a mapping."""
    if isinstance(value, list):
        return [f"{{{next(iter(word))}}}" if isinstance(word, dict) and len(word) == 1 else word for word in value]
    return shlex.split(value) if isinstance(value, str) else value


_Words = Annotated[list[str], BeforeValidator(_as_words)]


class Launch(Section):
    engine: Literal["transformers"] | None = None
    """A built-in server. Give this or `command`."""
    command: Annotated[_Words, Field(min_length=1)] | None = None
    """Any server's command, run without a shell. `{port}`, `{host}` (127.0.0.1) and `{model}` are filled in."""
    device: DeviceRequest | None = None
    """For `engine`. Default: `auto`."""
    dtype: Literal["auto", "bfloat16", "float16", "float32"] | None = None
    """For `engine`. Default: `float32` on a CPU, and the checkpoint's on a GPU."""
    args: _Words = []
    """More arguments for the server."""
    env: dict[str, str] = {}
    """More environment variables for the server. It also inherits the job's."""
    startup_timeout_s: Positive = 900.0
    """How long the server may take to answer."""

    @model_validator(mode="after")
    def _is_one_usable_server(self) -> Self:
        if bool(self.engine) == bool(self.command):
            raise ValueError("give exactly one of engine and command")
        words = [*(self.command or []), *self.args]
        if self.command and (self.device or self.dtype):
            raise ValueError("device and dtype are for the built-in engine. Put them in the command")
        if self.command and not any("{port}" in word for word in (*words, *self.env.values())):
            raise ValueError('the command must say where the free port goes, as in --port "{port}"')
        for name in (*re.findall(r"--([\w-]+)", " ".join(words)), *re.findall(r"(\w+)=", " ".join(words)), *self.env):
            if _SECRET_NAME.search(name):
                raise ValueError(
                    f"{name} would put a secret in the results. Export it; the server inherits the variable"
                )
        return self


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


class ServingEntry(Section):
    name: Name
    """Labels the entry's rows, plots and folder."""
    model: Annotated[str, Field(min_length=1)]
    """The name that the server knows the model by: usually a Hugging Face id or a folder."""
    url: str | None = None
    """A running server, with or without `/v1`. Give exactly one of `url`, `launch` and `estimate`."""
    launch: Launch | None = None
    """A server that the job starts and stops."""
    estimate: EstimateSettings | None = None
    """An estimate in place of a server."""
    tokenizer: str | None = None
    """A Hugging Face id, a folder or a `tokenizer.json`. Default: the model."""
    api: Literal["chat", "completions"] = "chat"
    """Which endpoint to call."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the API key."""
    headers: dict[str, str] = {}
    """More request headers. `${NAME}` in a value stands for that environment variable, and secrets must use it."""
    extra_body: dict[str, JsonValue] = {}
    """More request fields, such as `ignore_eos: true`. A null value removes one of the default fields."""
    ca_bundle: str | None = None
    """A PEM file of more certificate authorities to trust."""
    num_gpus: Count | None = None
    """What throughput is divided by. Default: 1, or an estimate's `tp`."""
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
    timeout_s: Positive = 600.0
    """The most that one request may take. Changing it measures nothing again."""
    decode: Decode | None = None
    """Adds a decode sweep. `decode: {}` takes the defaults."""

    # These three never repeat the value in their messages, since it may be a secret.
    @field_validator("url")
    @classmethod
    def _is_a_base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if "@" in parts.netloc or parts.query:
            raise ValueError("a URL with a user, password or query would be stored. Use api_key_env or headers")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected a URL such as http://localhost:8000")
        path = re.sub(r"(/chat)?/completions$", "", parts.path.rstrip("/"))
        return f"{parts.scheme}://{parts.netloc}{path if re.search(r'/v[0-9]', path) else path + '/v1'}"

    @field_validator("api_key_env")
    @classmethod
    def _is_a_variables_name(cls, name: str | None) -> str | None:
        if name is not None and (not re.fullmatch(r"[A-Za-z_]\w*", name) or re.search(r"[A-Za-z0-9]{28}", name)):
            raise ValueError("expected the name of an environment variable, such as OPENAI_API_KEY, and not the key")
        return name

    @field_validator("headers")
    @classmethod
    def _holds_no_secret(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if _SECRET_NAME.search(name) and not VARIABLE.search(value):
                raise ValueError(f"{name} would be stored with the results. Write its value as ${{VARIABLE}}")
        return headers

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_sweep_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in _OWN_FIELDS if name in body]:
            raise ValueError(f"the sweep sets {taken[0]!r} itself. Remove it")
        if secrets := [name for name in body if _SECRET_NAME.search(name)]:
            raise ValueError(f"{secrets[0]} would be stored with the results. Use api_key_env or headers")
        if body.get("max_tokens") is not None:
            raise ValueError("the sweep sets max_tokens itself. Use decode.osl")
        return body

    @model_validator(mode="after")
    def _is_one_sweep(self) -> Self:
        if [self.url, self.launch, self.estimate].count(None) != 2:
            raise ValueError("give exactly one of url, launch and estimate")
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
