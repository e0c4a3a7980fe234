"""Expands the `opdumps` section: one case for each dump."""

from collections.abc import Sequence

from infersweep.inputs.fingerprints import fingerprint
from infersweep.outputs.files import slug
from infersweep.records.cases import Case, Demand, Expansion, Keyer, Shard
from infersweep.studies.opdumps.config import DumpEntry

# Raise it when a change to the analysis changes its results.
METHOD = 1
_TIMEOUT_S = 3600


def expand(entries: Sequence[DumpEntry], machine: str) -> Expansion:
    keyer, shards = Keyer("opdumps", METHOD, machine, {}), []
    for entry in entries:
        spec = entry.model_dump(mode="json", exclude_defaults=True)
        contents = {
            "path": [fingerprint(path) for path in entry.path or []],
            "targets": entry.targets and fingerprint(entry.targets),
        }
        label = "synthetic dump" if entry.synthetic else ", ".join(path.name for path in entry.path or [])
        paths = [*(entry.path or []), *filter(None, [entry.targets])]
        case = Case(keyer(spec | contents), spec, entry.name, label, {}, _TIMEOUT_S, inputs=tuple(map(str, paths)))
        demand = Demand(2000 + 3 * sum(path.stat().st_size for path in paths) // 10**6)
        runner = "infersweep.studies.opdumps.run"
        shards.append(Shard(slug(entry.name), runner, {}, [case], ("numpy", "pyarrow"), demand=demand))
    return Expansion([shard.cases[0] for shard in shards], shards)
