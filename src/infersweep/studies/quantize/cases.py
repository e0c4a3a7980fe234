"""Expands the `quantize` section: for each entry a shard, with a case for each recipe alone and one for the mix."""

from collections.abc import Sequence

from infersweep.errors import InputError
from infersweep.execution.host import is_on_cpu, versions_of
from infersweep.inputs.fingerprints import fingerprint
from infersweep.inputs.hub import local_folder
from infersweep.models.texts import CALIBRATION_TEXT
from infersweep.outputs.files import slug
from infersweep.recipes.plans import MIXED
from infersweep.records.cases import Case, Demand, Expansion, Keyer, Shard
from infersweep.studies.handover import PlannedTimings
from infersweep.studies.quantize.config import QuantizeEntry
from infersweep.studies.quantize.spec import METHOD, QuantizeSpec, Subject
from infersweep.studies.quantize.timings import how_to_time
from infersweep.studies.study import Planning

_LIBRARIES = ("torch", "torchao", "transformers", "compressed-tensors")
_BUILT_IN_TOKENS = 7000
_PASSES_OF_A_SEARCH = 14


def expand(entries: Sequence[QuantizeEntry], planning: Planning) -> Expansion:
    timing_keys = [key for offer in planning.offered(PlannedTimings) for key in offer.keys]
    cases: list[Case] = []
    shards, planned = [], set()
    for index, entry in enumerate(entries):
        needs_timings = entry.minimize != "bytes"
        if needs_timings and not timing_keys:
            cure = how_to_time(entry.model, entry.recipes, entry.device, entry.dtype or "DTYPE")
            cure += "" if entry.dtype else ", with the checkpoint's own dtype for DTYPE."
            raise InputError(f"quantize[{index}].minimize: {entry.minimize} needs the matmul study's timings. {cure}")
        own = _cases(entry, planning.machine, timing_keys if needs_timings else None)
        cases += own
        # Entries that differ only in their budget share the uniform rows, so only the first measures them.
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
                    demand=Demand(memory_mb=32_000, minutes=90),
                    reads_rows=needs_timings,
                )
            )
        planned |= {case.key for case in own}
    return Expansion(cases=cases, shards=shards)


def _cases(entry: QuantizeEntry, machine: str, timing_keys: list[str] | None) -> list[Case]:
    keyer, folder = Keyer("quantize", METHOD, machine, versions_of(_LIBRARIES)), local_folder(entry.model)
    given = entry.model_dump(mode="json", include={"model", "dtype", "text", "tokens", "embeddings"})
    contents = {"weights": folder and fingerprint(folder), "text": fingerprint(entry.text or CALIBRATION_TEXT)}
    subject = Subject(**given, digest=keyer(given | contents | {"device": entry.device}))
    recipes = list(dict.fromkeys(entry.recipes))
    search = entry.model_dump(include={"max_kl", "minimize", "save"}) | {"recipes": sorted(recipes)}
    specs = [*(QuantizeSpec(subject=subject, plan=each) for each in recipes)]
    specs.append(QuantizeSpec(subject=subject, plan=MIXED, **search))
    # A guess, for a small model on a CPU or a large one on a GPU.
    pass_s = min(entry.tokens, entry.tokens if entry.text else _BUILT_IN_TOKENS) / (
        700 if is_on_cpu(entry.device) else 2000
    )
    return [
        Case(
            key=keyer(
                spec.model_dump(exclude={"subject"})
                | {"subject": subject.digest, "timings": timing_keys if spec.plan == MIXED else None}
            ),
            spec=spec.model_dump(mode="json", exclude_none=True),
            name=entry.name,
            label=spec.plan,
            tags={"max_kl": entry.max_kl, "minimize": entry.minimize},
            timeout_s=entry.timeout_s,
            expected_s=15 + _PASSES_OF_A_SEARCH * pass_s if spec.plan == MIXED else pass_s,
            inputs=tuple(str(path) for path in (folder, entry.text) if path),
        )
        for spec in specs
    ]
