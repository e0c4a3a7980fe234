"""Expands the `generate` section: one case for each recipe and attention, and one shard for each entry."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from infersweep.errors import InputError
from infersweep.execution.host import is_on_cpu, versions_of
from infersweep.inputs.fingerprints import fingerprint
from infersweep.inputs.hub import local_folder
from infersweep.outputs.files import slug
from infersweep.recipes.kernels import optional_packages
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.plans import MIXED, plan_file
from infersweep.records.cases import Case, Demand, Expansion, Keyer, Shard, require_room
from infersweep.studies.generate.config import GenerateEntry

# Raise it when a change to the measuring code makes stored results incomparable with new ones.
METHOD = 1
DEFAULT_TEXT = Path(__file__).with_name("text.txt")
_LIBRARIES = ("torch", "torchao", "transformers")


def expand(entries: Sequence[GenerateEntry], machine: str) -> Expansion:
    cases: list[Case] = []
    shards, planned = [], set()
    require_room(sum(len(entry.recipes) * len(entry.attention) for entry in entries), "generate")
    for entry in entries:
        own = _cases(entry, machine)
        cases += own
        # Entries that ask for the same row share its record, so only the first measures it.
        if new := [case for case in own if case.key not in planned]:
            shards.append(
                Shard(
                    name=slug(entry.name),
                    cases=new,
                    setup={"device": entry.device},
                    libraries=_LIBRARIES,
                    device=entry.device,
                    is_timed=True,
                    startup_s=15,
                    demand=Demand(memory_mb=8000, minutes=20 + 5 * len(new)),
                )
            )
        planned |= {case.key for case in own}
    return Expansion(cases=cases, shards=shards)


def _recipes(entry: GenerateEntry) -> list[str]:
    if not plan_file(entry.model):
        return list(dict.fromkeys(entry.recipes))
    if entry.recipes != ["baseline"]:
        raise InputError(
            f"generate: {entry.model} is quantized by its own plan. Leave out the recipes of {entry.name}."
        )
    return [MIXED]


def _cases(entry: GenerateEntry, machine: str) -> list[Case]:
    shared = entry.model_dump(mode="json", exclude={"name", "recipes", "attention", "timeout_s"})
    folder = local_folder(entry.model)
    contents = {"weights": folder and fingerprint(folder), "text": fingerprint(entry.text or DEFAULT_TEXT)}
    cases, inputs = [], tuple(str(path) for path in (folder, entry.text) if path)
    token_s = 0.1 if is_on_cpu(entry.device) else 0.03
    for attention, recipe in itertools.product(dict.fromkeys(entry.attention), _recipes(entry)):
        optional = ("compressed-tensors",) if recipe == MIXED else optional_packages(parse_recipe(recipe))
        flash = ["flash-attn"] if attention == "flash_attention_2" else []
        keyer = Keyer("generate", METHOD, machine, versions_of([*_LIBRARIES, *optional, *flash]))
        spec = shared | {"recipe": recipe, "attention": attention}
        label = recipe if attention == "auto" else f"{recipe} {attention}"
        cases.append(
            Case(
                key=keyer(spec | contents),
                spec=spec,
                name=entry.name,
                label=label,
                timeout_s=entry.timeout_s,
                expected_s=10 + max(entry.max_time_s, 7 * entry.new_tokens * token_s),
                inputs=inputs,
            )
        )
    return cases
