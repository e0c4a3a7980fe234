"""How the compressed-tensors format stores each recipe, and what that takes on disk."""

import math
from dataclasses import dataclass
from typing import Literal

from infersweep.recipes.names import parse_recipe

SAVED_FORMS = "baseline, int8wo[-G], int4wo-G[-hqq], intxwo-BITS-G[-asym], float8wo, int8dq and float8dq-row"
_SHAPE_BYTES = 16


@dataclass(frozen=True, kw_only=True)
class Format:
    bits: int
    type: Literal["int", "float"] = "int"
    group: int | None = None
    """None means a scale for each row."""
    has_zero_point: bool = False
    quantizes_input: bool = False
    """To the same type, with a scale for each token."""

    def is_packed(self, is_embedding: bool) -> bool:
        """transformers loads an embedding only if it is not."""
        return self.type == "int" and not self.quantizes_input and not is_embedding

    def bytes_of(self, n: int, k: int, scale_bytes: int, is_embedding: bool) -> int:
        groups = k // (self.group or k)
        if not self.is_packed(is_embedding):
            return n * k + n * groups * (scale_bytes + self.has_zero_point)
        zero_points = 4 * math.ceil(n * self.bits / 32) * groups * self.has_zero_point
        return 4 * n * math.ceil(k * self.bits / 32) + n * groups * scale_bytes + zero_points + _SHAPE_BYTES


def format_of(name: str) -> Format | None:
    """None for the baseline. It raises ValueError for a recipe that cannot be saved."""
    recipe = parse_recipe(name)
    match recipe.family, recipe.variant:
        case _ if recipe.successor:
            raise ValueError(f"torchao has removed {name}. Use {recipe.successor}")
        case "baseline", _:
            return None
        case "int8wo", _:
            return Format(bits=8, group=recipe.group)
        case "int4wo", None | "hqq":
            return Format(bits=4, group=recipe.group, has_zero_point=True)
        case "intxwo", variant if recipe.bits and recipe.bits > 1:
            return Format(bits=recipe.bits, group=recipe.group, has_zero_point=bool(variant))
        case "float8wo", _:
            return Format(bits=8, type="float")
        case "int8dq", _:
            return Format(bits=8, quantizes_input=True)
        case "float8dq", "row":
            return Format(bits=8, type="float", quantizes_input=True)
    raise ValueError(f"{name} cannot be saved for an engine. Those that can: {SAVED_FORMS}")
