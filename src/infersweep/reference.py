"""Generates the config's JSON schema and its reference page from the config models."""

import ast
import functools
import inspect
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from infersweep.config import Config
from infersweep.inputs.schema import models_in

_INTRODUCTION = """\
# Config reference

<!-- Made by `make reference` from the config models. -->

Every section is optional, and an unknown key is an error. A file given with `--configfile` replaces the demo and is
never merged with it. `--config output_dir=elsewhere` changes one top-level key. Editors can check a file against
[config/schema.json](../config/schema.json).
"""


class _SchemaWithMeanings(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        for key, meaning in meanings_of(schema["cls"]).items():
            generated["properties"][key]["description"] = meaning
        return generated


def generated_files() -> dict[str, str]:
    schema = Config.model_json_schema(schema_generator=_SchemaWithMeanings)
    return {
        "config/schema.json": json.dumps(schema, indent=1) + "\n",
        "docs/config.md": "\n".join([_INTRODUCTION, *_tables(Config, "")]),
    }


def _tables(model: type[BaseModel], path: str) -> Iterator[str]:
    yield from (f"## `{path}`" if path else "## Top level", "", "| Key | Default | Meaning |", "|---|---|---|")
    meanings = meanings_of(model)
    for key, field in model.model_fields.items():
        choices = ", ".join(f"`{choice}`" for choice in choices_of(field.annotation))
        meaning = " ".join(meanings.get(key, "").split()) + (f" One of {choices}." if ", " in choices else "")
        yield f"| `{key}` | {default_of(field)} | {meaning} |"
    yield ""
    for key, field in model.model_fields.items():
        for child in models_in(field.annotation):
            yield from _tables(child, f"{path}.{key}".lstrip(".") + ("[]" if "list[" in str(field.annotation) else ""))


def meanings_of(model: type[BaseModel]) -> dict[str, str]:
    """The string under each field. Pydantic can read these itself, but does so at import, which slows every job."""
    meanings = {key: field.description for key, field in model.model_fields.items() if field.description}
    for parent in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        for pair in itertools.pairwise(_class_bodies(parent.__module__).get(parent.__name__, [])):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(meaning))):
                    meanings[key] = inspect.cleandoc(meaning)
    return {key: meanings[key] for key in model.model_fields if key in meanings}


@functools.cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {each.name: each.body for each in statements if isinstance(each, ast.ClassDef)}


def choices_of(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices_of(argument)]


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default is None or isinstance(field.default, BaseModel):
        return ""
    return f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`"


if __name__ == "__main__":
    for name, text in generated_files().items():
        Path(name).write_text(text)
