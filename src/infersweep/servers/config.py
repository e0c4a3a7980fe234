"""The config keys that say which server to measure, and how to talk to it."""

import re
import shlex
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from infersweep.inputs.schema import Count, Name, Positive, Section
from infersweep.measuring.devices import DeviceRequest

# `${NAME}` in a header stands for that environment variable.
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(
    r"authorization|cookie|secret|password|(^|[-_])(auth|(api[-_]?|access[-_])key|(hf|hub|auth|access|api)[-_]token)$"
    r"|^(x-.*)?(key|token)$",
    re.IGNORECASE,
)
_OWN_FIELDS = ("model", "messages", "prompt", "stream", "n")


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


class ServerSettings(Section):
    # A subclass names its own keys here, for the error messages. Exactly one of SOURCE_KEYS must be given.
    SOURCE_KEYS: ClassVar[tuple[str, ...]] = ("url", "launch")
    ISL_KEYS: ClassVar[str] = "isl"
    OSL_KEY: ClassVar[str] = "osl"

    name: Name
    """Labels the entry's rows, plots and folder."""
    model: Annotated[str, Field(min_length=1)]
    """The name that the server knows the model by: usually a Hugging Face id or a folder."""
    url: str | None = None
    """A running server, with or without `/v1`. Give this or `launch`."""
    launch: Launch | None = None
    """A server that the job starts and stops."""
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
    """The GPUs that the server uses, which throughput is divided by. Default: 1."""
    timeout_s: Positive = 600.0
    """The most that one request may take. Changing it measures nothing again."""

    # These validators never repeat the value in their messages, since it may be a secret.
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
    def _sets_no_reserved_field(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in _OWN_FIELDS if name in body]:
            raise ValueError(f"the sweep sets {taken[0]!r} itself. Remove it")
        if secrets := [name for name in body if _SECRET_NAME.search(name)]:
            raise ValueError(f"{secrets[0]} would be stored with the results. Use api_key_env or headers")
        if body.get("max_tokens") is not None:
            raise ValueError(f"the sweep sets max_tokens itself. Use {cls.OSL_KEY}")
        return body

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, key) is not None for key in self.SOURCE_KEYS) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.SOURCE_KEYS[:-1])} and {self.SOURCE_KEYS[-1]}")
        return self
