"""Expands the `memory` section: one case for each deployment."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict

from infersweep.execution.host import versions_of
from infersweep.models.loading import config_fingerprint, short_name
from infersweep.records.cases import Case, Expansion, Keyer, Shard, require_room
from infersweep.studies.memory.config import MemoryEntry, Settings
from infersweep.studies.memory.mindie import read_service

# Raise it when a change to the model of memory, or to the catalogue, changes results.
METHOD = 1
_TIMEOUT_S = 900


def expand(entries: Sequence[MemoryEntry], machine: str) -> Expansion:
    keyer = Keyer("memory", METHOD, machine, versions_of(["transformers"]))
    cases: list[Case] = []
    for entry in entries:
        service = read_service(entry.mindie_config, entry.nodes) if entry.mindie_config else None
        needs_device = not (entry.device_memory_mb or entry.kv_budget_gib or (service and service.kv_budget_gib))
        models = entry.model or [service.model_path if service else ""]
        devices = entry.device or ["auto" if needs_device else ""]
        axes = [
            list(dict.fromkeys(axis))
            for axis in (models, devices, entry.tp or [service.tp if service else 1], entry.kv_dtype)
        ]
        require_room(len(cases) + math.prod(map(len, axes)), f"The memory entry {entry.name!r}")
        shared = {"settings": entry.model_dump(include=set(Settings.model_fields), exclude_defaults=True)}
        shared |= {"service": asdict(service)} if service else {}
        contents = {model: config_fingerprint(model) for model in models}
        for model, device, tp, kv_dtype in itertools.product(*axes):
            spec = {"model": model, "device": device, "tp": tp, "kv_dtype": kv_dtype, **shared}
            label = " ".join(
                filter(None, [str(model), str(device), f"tp={tp}", f"kv={kv_dtype}" * (kv_dtype != "auto")])
            )
            key = keyer(spec | {"content": contents[str(model)]})
            tags, inputs = {"short_model": short_name(str(model))}, (str(model),) * bool(contents[str(model)])
            cases.append(Case(key, spec, entry.name, label, tags, _TIMEOUT_S, inputs=inputs))
    # Importing transformers costs more than all the cases, so they share a shard. Only a probe depends on the host.
    groups = {
        name: [case for case in cases if (case.spec["device"] == "auto") == (name == "probed")]
        for name in ("stated", "probed")
    }
    return Expansion(
        cases,
        [
            Shard(
                name, "infersweep.studies.memory.run", {}, own, ("transformers",), "auto" if name == "probed" else None
            )
            for name, own in groups.items()
            if own
        ],
    )
