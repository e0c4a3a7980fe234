"""Recipe names, parsed strictly."""

import functools
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from infersweep.inputs.schema import nearest, not_one_of


@dataclass(frozen=True)
class Recipe:
    name: str
    family: str
    bits: int | None = None
    """Of a weight's value. The baseline has none of its own."""
    group: int | None = None
    """Weights that share a scale. None means a whole row, or the whole tensor."""
    variant: str | None = None
    successor: str | None = None
    """What to use instead, where torchao has removed the recipe."""


@dataclass(frozen=True)
class Sparsity:
    name: str
    pattern: Literal["2:4", "block"]
    block: int = 0


@dataclass(frozen=True)
class Form:
    """One line of the recipe table. The pattern's groups `bits`, `group` and `variant` override the defaults."""

    syntax: str
    pattern: str
    family: str
    examples: tuple[str, ...]
    bits: int | None = None
    group: int | None = None
    successor: str | None = None


_GROUP = r"(?P<group>16|32|64|128|256|512|1024)"
_GROUP_OR_ROW = r"(?P<group>0|16|32|64|128|256|512|1024)"
_DYNAMIC_INTX = "int8_dynamic_activation_intx_weight"

FORMS = (
    Form("baseline", "baseline", "baseline", ("baseline",)),
    Form("int8wo[-G], G 16 to 1024 in powers of two", rf"int8wo(-{_GROUP})?", "int8wo", ("int8wo", "int8wo-32"), 8),
    Form("int8dq", "int8dq", "int8dq", ("int8dq",), 8),
    Form("int8-static", "int8-static", "int8-static", ("int8-static",), 8),
    Form(
        "int4wo-G[-hqq], G 32, 64, 128 or 256",
        r"int4wo-(?P<group>32|64|128|256)(-(?P<variant>hqq))?",
        "int4wo",
        tuple(f"int4wo-{group}{hqq}" for group in (32, 64, 128, 256) for hqq in ("", "-hqq")),
        4,
    ),
    Form(
        "int4wo-G-plain or int4wo-G-preshuffled, G 128 or 256",
        r"int4wo-(?P<group>128|256)-(?P<variant>plain|preshuffled)",
        "int4wo",
        ("int4wo-128-plain", "int4wo-128-preshuffled"),
        4,
    ),
    Form("float8wo", "float8wo", "float8wo", ("float8wo",), 8),
    Form(
        "float8dq[-tensor|-row]",
        r"float8dq(-(?P<variant>tensor|row))?",
        "float8dq",
        ("float8dq", "float8dq-tensor", "float8dq-row"),
        8,
    ),
    Form("float8dq-block", "float8dq-block", "float8-block", ("float8dq-block",), 8, 128),
    Form(
        "float8dq-int4[-plain]",
        r"float8dq-int4(-(?P<variant>plain))?",
        "float8-int4",
        ("float8dq-int4", "float8dq-int4-plain"),
        4,
        128,
    ),
    Form("float8-static", "float8-static", "float8-static", ("float8-static",), 8),
    Form("rowwise_with_gw_hp", "rowwise_with_gw_hp", "rowwise_with_gw_hp", ("rowwise_with_gw_hp",), 8),
    Form(
        "intxwo-BITS-G[-asym], BITS 1 to 8, G 0 (per row) or 16 to 1024 in powers of two",
        rf"intxwo-(?P<bits>[1-8])-{_GROUP_OR_ROW}(-(?P<variant>asym))?",
        "intxwo",
        ("intxwo-4-32", "intxwo-4-32-asym"),
    ),
    Form(
        f"{_DYNAMIC_INTX}-BITS-G-ASYM, BITS and G as for intxwo, ASYM true or false",
        rf"{_DYNAMIC_INTX}-(?P<bits>[1-8])-{_GROUP_OR_ROW}-((?P<variant>[Tt]rue)|[Ff]alse)",
        "intxdq",
        (f"{_DYNAMIC_INTX}-4-32-true", f"{_DYNAMIC_INTX}-4-32-false"),
    ),
    Form(
        "gemlitewo[-4[-G]], G 32 to 1024 in powers of two, or gemlitewo-8",
        r"gemlitewo(-4(-(?P<group>32|64|128|256|512|1024))?)?",
        "gemlitewo",
        ("gemlitewo", "gemlitewo-4-64"),
        4,
        64,
    ),
    # Upstream took a group for 8 bits and never used it.
    Form("gemlitewo-8", r"gemlitewo-8(-(None|32|64|128|256))?", "gemlitewo", ("gemlitewo-8",), 8),
    Form("mxfp8", "mxfp8", "mxfp8", ("mxfp8",), 8, 32),
    Form("mxfp4", "mxfp4", "mxfp4", ("mxfp4",), 4, 32),
    Form("nvfp4", "nvfp4", "nvfp4", ("nvfp4",), 4, 16),
    Form("nvfp4wo", "nvfp4wo", "nvfp4wo", ("nvfp4wo",), 4, 16),
    Form("nf4", "nf4", "nf4", ("nf4",), 4, 64),
    Form(
        "marlin",
        r"(sparse-|int4wo-(\d+-)?)?marlin(-qqq|-sparse)?|qqq-marlin|marlin_qqq",
        "marlin",
        ("marlin",),
        successor="int4wo-128",
    ),
    Form("fp6", "fp6", "fp6", ("fp6",), successor="float8wo, or mxfp4 for fewer bits"),
    Form(
        "uintx-BITS-G[-hqq]",
        r"uintx-(?P<bits>[1-8])-((?P<group>16|32|64|128|256|512|1024)|\d+)(-hqq)?",
        "uintx",
        ("uintx-4-64",),
        successor="intxwo-{bits}-{group}-asym",
    ),
    Form(
        "int8adq-int4w-symm",
        "int8adq-int4w-symm",
        "int8adq-int4w",
        ("int8adq-int4w-symm",),
        successor=f"{_DYNAMIC_INTX}-4-0-false",
    ),
    Form(
        "int8dq_prefill_wo_decode",
        "int8dq_prefill_wo_decode",
        "int8dq",
        ("int8dq_prefill_wo_decode",),
        successor="int8dq for prefill shapes and int8wo for decode shapes",
    ),
    Form(
        "autoquant", "autoquant", "autoquant", ("autoquant",), successor="int8wo, int8dq and int4wo-128, compared here"
    ),
)

_SPARSITIES = (
    "semi-sparse",
    "2:4",
    "semi",
    "semi-structured",
    "block",
    "block-16",
    "block-32",
    "block-64",
    "block-128",
)


@functools.cache
def parse_recipe(name: str) -> Recipe:
    for form in FORMS:
        if match := re.fullmatch(form.pattern, name):
            found = {key: value for key, value in match.groupdict().items() if value}
            return Recipe(
                name,
                form.family,
                bits=int(found["bits"]) if "bits" in found else form.bits,
                group=(int(found["group"]) or None) if "group" in found else form.group,
                variant=found.get("variant", "").lower() or None,
                successor=form.successor and form.successor.format_map({"group": 32} | found),
            )
    forms = {example: form for form in FORMS for example in form.examples}
    closest = nearest(name.lower().replace("fp8", "float8") if name.lower().startswith("fp8") else name, forms)
    if not closest:
        current = "; ".join(form.syntax for form in FORMS if not form.successor)
        raise ValueError(f"unknown recipe {name!r}. The forms are: {current}")
    syntax = "" if forms[closest].syntax == closest else f" The form is {forms[closest].syntax}."
    raise ValueError(f"unknown recipe {name!r}. Did you mean {closest!r}?{syntax}")


def parse_sparsity(name: str) -> Sparsity:
    if name not in _SPARSITIES:
        raise ValueError(not_one_of("sparsity", name, _SPARSITIES))
    if name.startswith("block"):
        return Sparsity(name, "block", int(name.partition("-")[2] or 64))
    return Sparsity(name, "2:4")


def _known_recipe(name: str) -> str:
    return parse_recipe(name).name


RecipeName = Annotated[str, AfterValidator(_known_recipe)]
