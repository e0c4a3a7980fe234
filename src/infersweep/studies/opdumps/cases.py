"""Expands the `opdumps` section: one case for each dump."""

from collections.abc import Sequence

from infersweep.core.cases import Case, Expansion, Keyer, Shard
from infersweep.core.files import fingerprint, slug
from infersweep.studies.opdumps.config import Entry

# Raise it when a change to the analysis changes its results.
METHOD = 1
_TIMEOUT_S = 3600


def expand(entries: Sequence[Entry], machine: str) -> Expansion:
    keyer, shards = Keyer("opdumps", METHOD, machine, {}), []
    for entry in entries:
        spec = entry.model_dump(mode="json", exclude_defaults=True)
        contents = {
            "path": [fingerprint(path) for path in entry.path or []],
            "targets": entry.targets and fingerprint(entry.targets),
        }
        label = "synthetic dump" if entry.synthetic else ", ".join(path.name for path in entry.path or [])
        case = Case(keyer(spec | contents), spec, entry.name, label, {}, _TIMEOUT_S)
        shards.append(Shard(slug(entry.name), "infersweep.studies.opdumps.run", {}, [case], ("numpy", "pyarrow")))
    return Expansion([shard.cases[0] for shard in shards], shards)
