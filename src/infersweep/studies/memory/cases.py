"""Expands the `memory` section: one case for each deployment."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from infersweep.execution.host import versions_of
from infersweep.models.loading import config_fingerprint, short_name
from infersweep.records.cases import Case, Expansion, Keyer, Shard, require_room
from infersweep.studies.handover import PlannedDeployment
from infersweep.studies.memory.config import MemoryEntry, Settings
from infersweep.studies.memory.mindie import read_service

# Raise it when a change to the model of memory, or to the catalogue, changes results.
METHOD = 1
_TIMEOUT_S = 900


def expand(entries: Sequence[MemoryEntry], machine: str) -> Expansion:
    keyer = Keyer("memory", METHOD, machine, versions_of(["transformers"]))
    cases: list[Case] = []
    offers: list[PlannedDeployment] = []
    for entry in entries:
        service = read_service(entry.mindie_config, entry.nodes) if entry.mindie_config else None
        needs_device = not (entry.device_memory_mb or entry.kv_budget_gib or (service and service.kv_budget_gib))
        models = entry.model or [service.model_path if service else ""]
        devices = entry.device or ["auto" if needs_device else ""]
        tps = entry.tp or [service.tp if service else 1]
        axes: list[list[Any]] = [list(dict.fromkeys(axis)) for axis in (models, devices, tps, entry.kv_dtype)]
        require_room(len(cases) + math.prod(map(len, axes)), f"The memory entry {entry.name!r}")
        shared = {"settings": entry.model_dump(include=set(Settings.model_fields), exclude_defaults=True)}
        shared |= {"service": asdict(service)} if service else {}
        contents = {model: config_fingerprint(model) for model in models}
        for model, device, tp, kv_dtype in itertools.product(*axes):
            spec = {"model": model, "device": device, "tp": tp, "kv_dtype": kv_dtype, **shared}
            label = " ".join(filter(None, [model, device, f"tp={tp}", "" if kv_dtype == "auto" else f"kv={kv_dtype}"]))
            key = keyer(spec | {"content": contents[model]})
            is_local = bool(contents[model])
            cases.append(
                Case(
                    key=key,
                    spec=spec,
                    name=entry.name,
                    label=label,
                    tags={"short_model": short_name(model)},
                    timeout_s=_TIMEOUT_S,
                    expected_s=0.2,
                    inputs=(model,) if is_local else (),
                )
            )
            offers.append(
                PlannedDeployment(
                    name=entry.name,
                    case=label,
                    key=key,
                    model=model,
                    device=device,
                    tp=tp,
                    dtype=entry.dtype,
                    kv_dtype=kv_dtype,
                )
            )
    # Importing transformers costs more than all the cases, so they share a shard. Only a probe depends on the host.
    stated, probed = ([case for case in cases if (case.spec["device"] == "auto") == each] for each in (False, True))
    shards = [
        Shard(name=name, cases=own, libraries=("transformers",), device=device, startup_s=10)
        for name, own, device in (("stated", stated, None), ("probed", probed, "auto"))
        if own
    ]
    files_read = [str(entry.mindie_config) for entry in entries if entry.mindie_config]
    return Expansion(cases=cases, shards=shards, files_read=files_read, offers=offers)
