"""What config models share: the base class, common field types, and errors in the user's terms."""

import difflib
import functools
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from infersweep.errors import InputError

_SHOWN_PROBLEMS = 10


class Section(BaseModel):
    # The string under a field is its meaning in the reference and the help. See `reference.meanings_of`.
    model_config = ConfigDict(
        defer_build=True,  # Every job imports every model, and validates with few of them.
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_refuse_boolean)]
Index = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_refuse_boolean)]
# YAML reads an unquoted 2026-01-01 as a date.
Name = Annotated[
    str,
    Field(min_length=1, max_length=200),
    BeforeValidator(lambda name: str(name) if isinstance(name, date) else name),
]


_DTYPE_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32", "float": "float32"}
_DTYPE_ALIASES |= dict.fromkeys(("fp8_e4m3", "fp8_e5m2", "float8"), "fp8")


def dtype_name(value: object) -> object:
    name = value.rpartition(".")[2] if isinstance(value, str) else value
    return _DTYPE_ALIASES.get(name, name) if isinstance(name, str) else name


FloatType = Annotated[Literal["float32", "bfloat16", "float16"], BeforeValidator(dtype_name)]


def _require_file(path: Path) -> Path:
    path = path.expanduser()
    if not path.is_file():
        raise ValueError(
            f"{str(path)!r} is {'a folder, not a file' if path.is_dir() else 'not there'} (looked from {Path.cwd()})"
        )
    return path


ExistingFile = Annotated[Path, AfterValidator(_require_file)]

Model = TypeVar("Model", bound=BaseModel)

adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)
"""Validates and dumps a type that need not be a model. Building one is slow, so each type's is kept."""


def as_list(value: object) -> object:
    """Lets one value stand where a list is expected."""
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def nearest(value: object, valid: Iterable[str]) -> str | None:
    """The choice that the value is the start of, or a slip of the finger away from."""
    choices = {choice.lower(): choice for choice in valid}
    typed = str(value).lower()
    completions = [choice for choice in choices if len(typed) >= 3 and choice.startswith(typed)]
    found = difflib.get_close_matches(typed, completions or choices, n=1, cutoff=0 if completions else 0.75)
    return choices[found[0]] if found else None


def not_one_of(what: str, value: object, valid: Sequence[str]) -> str:
    guess = f" Did you mean {closest!r}?" if (closest := nearest(value, valid)) else ""
    return f"unknown {what} {reprlib.repr(value)}.{guess} Valid: {', '.join(valid)}"


def require_unique_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} entries are named {name!r}. Give each its own name")


def validate(
    model: type[Model], data: object, source: str, context: object = None, flag_of: Callable[[str], str] | None = None
) -> Model:
    """Reports every problem in one message, each with its key's path, or with its flag if the data came from flags."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        problems = [f"  {_place(each['loc'], flag_of)}{_explain(model, each)}" for each in error.errors()]
    if len(problems) > _SHOWN_PROBLEMS:
        problems[_SHOWN_PROBLEMS:] = [f"  ... and {len(problems) - _SHOWN_PROBLEMS} more"]
    raise InputError("\n".join([f"{source} cannot be used:", *problems]))


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a field's type mentions, through lists and unions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _place(location: Sequence[int | str], flag_of: Callable[[str], str] | None) -> str:
    if not flag_of:
        return f"{_path(location)}: "
    return f"{flag_of(str(location[0]))}: " if location else ""


def _path(location: Sequence[int | str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "")
    return "".join(parts).lstrip(".") or "top level"


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    value, context = error["input"], error.get("ctx", {})
    if {"headers", "env"} & set(error["loc"]) and error["type"] != "value_error":
        return "expected names with text values"  # The value may hold a secret.
    match error["type"]:
        case "extra_forbidden":
            for key in error["loc"][:-1]:
                if isinstance(key, str):
                    model = next(models_in(model.model_fields[key].annotation))
            return not_one_of("key", error["loc"][-1], list(model.model_fields))
        case "literal_error":
            return not_one_of("value", value, re.findall(r"'([^']*)'", context["expected"]))
        case "value_error":
            return str(context["error"])
        case "path_type":
            return f"expected a path, got {reprlib.repr(value)}"
        case "missing":
            return "this is required"
        case "model_type":
            return f"expected keys and values, got {reprlib.repr(value)}"
    return f"{error['msg'][0].lower()}{error['msg'][1:]}, got {reprlib.repr(value)}"
