"""The model's matrices, in the groups that must share a recipe."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch import nn

from infersweep.studies.quantize.formats import format_of

# Engines run each of these sets of siblings as one product.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)
# A router's choice is too fragile to round, and engines do not expect it.
_ROUTER = re.compile(r"(^|\.)(gate|router|shared_expert_gate)(\.|$)")


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrix:
    names: tuple[str, ...]
    """Of its modules: two for an embedding that is also the head."""
    weight: nn.Parameter
    is_embedding: bool
    is_head: bool

    def can_take(self, recipe: str) -> bool:
        if not (stored := format_of(recipe)):
            return True
        if self.is_embedding and (stored.type != "int" or stored.quantizes_input):
            return False
        # An embedding takes a byte for each weight however few its bits, so fewer would only lose quality.
        return self.weight.shape[1] % (stored.group or 1) == 0 and not (self.is_embedding and stored.bits < 8)

    def bytes_under(self, recipe: str) -> int:
        (n, k), stored = self.weight.shape, format_of(recipe)
        return stored.bytes_of(n, k, self.weight.element_size(), self.is_embedding) if stored else self.weight.nbytes


@dataclass(frozen=True)
class Unit:
    name: str
    matrices: list[Matrix]

    def recipes_among(self, recipes: Collection[str]) -> list[str]:
        """If it can take none of them, it stays as it is."""
        return [each for each in recipes if all(matrix.can_take(each) for matrix in self.matrices)] or ["baseline"]

    def bytes_under(self, recipe: str) -> int:
        return sum(matrix.bytes_under(recipe) for matrix in self.matrices)


def find_units(model: Any, with_embeddings: bool) -> list[Unit]:
    """In the order of the model. A tower for images or sound is left out."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    inside = {module for module in model.get_decoder().modules() if isinstance(module, nn.Linear)} - {head}
    ends = {each for each in (embedding, head) if with_embeddings and isinstance(each, nn.Linear | nn.Embedding)}
    sharing: dict[int, list[tuple[str, Any]]] = {}
    for name, module in model.named_modules():
        if module in ends or (module in inside and not _ROUTER.search(name)):
            sharing.setdefault(id(module.weight), []).append((name, module))
    groups: dict[str, list[Matrix]] = {}
    for users in sharing.values():
        names, modules = zip(*users, strict=True)
        matrix = Matrix(
            names=names, weight=modules[0].weight, is_embedding=embedding in modules, is_head=head in modules
        )
        groups.setdefault(_group_of(names[0]), []).append(matrix)
    return [Unit(name if len(own) > 1 else own[0].names[0], own) for name, own in groups.items()]


def _group_of(name: str) -> str:
    if experts := re.match(r"(.*\.experts)\.", name):
        return experts[1]
    parent, _, last = name.rpartition(".")
    return next((f"{parent}.{'+'.join(fused)}" for fused in _FUSED if last in fused), name)
