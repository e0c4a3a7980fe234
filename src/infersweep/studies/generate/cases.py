"""Expands the `generate` section: one case for each recipe and attention, and one shard for each entry."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from infersweep.execution.host import versions_of
from infersweep.inputs.fingerprints import fingerprint
from infersweep.inputs.hub import local_folder
from infersweep.outputs.files import slug
from infersweep.recipes.kernels import OPTIONAL_PACKAGES
from infersweep.recipes.names import parse_recipe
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
            runner, setup = "infersweep.studies.generate.run", {"device": entry.device}
            demand = Demand(8000, 20 + 5 * len(new))
            shards.append(Shard(slug(entry.name), runner, setup, new, _LIBRARIES, entry.device, demand))
        planned |= {case.key for case in own}
    return Expansion(cases, shards)


def _cases(entry: GenerateEntry, machine: str) -> list[Case]:
    shared = entry.model_dump(mode="json", exclude={"name", "recipes", "attention", "timeout_s"})
    folder = local_folder(entry.model)
    contents = {"weights": folder and fingerprint(folder), "text": fingerprint(entry.text or DEFAULT_TEXT)}
    cases, inputs = [], tuple(str(path) for path in (folder, entry.text) if path)
    for attention, recipe in itertools.product(dict.fromkeys(entry.attention), dict.fromkeys(entry.recipes)):
        optional = OPTIONAL_PACKAGES.get(parse_recipe(recipe).family, ())
        optional += ("flash-attn",) * (attention == "flash_attention_2")
        keyer = Keyer("generate", METHOD, machine, versions_of([*_LIBRARIES, *optional]))
        spec = shared | {"recipe": recipe, "attention": attention}
        label = recipe if attention == "auto" else f"{recipe} {attention}"
        cases.append(Case(keyer(spec | contents), spec, entry.name, label, {}, entry.timeout_s, inputs=inputs))
    return cases
