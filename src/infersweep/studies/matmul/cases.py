"""Expands the `matmul` section into cases and shards."""

import functools
import os
import shutil
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.errors import InputError
from infersweep.execution.host import is_on_cpu, versions_of
from infersweep.inputs.fingerprints import digest
from infersweep.models.loading import config_fingerprint, short_name
from infersweep.outputs.files import slug
from infersweep.recipes.kernels import optional_packages
from infersweep.recipes.names import parse_recipe, parse_sparsity
from infersweep.records.cases import Case, Demand, Expansion, Keyer, Shard, require_room
from infersweep.records.record import Record
from infersweep.studies.handover import PlannedTimings
from infersweep.studies.matmul.config import Matmul, MatmulEntry
from infersweep.studies.matmul.labels import recipe_label
from infersweep.studies.matmul.shapes import Shape, ShapeSource
from infersweep.studies.matmul.spec import METHOD, MatmulSpec, ModelShapesSpec

RecipePair = tuple[str, str | None]

_LIBRARIES = ("torch", "torchao", "triton")
_PAIRED_WITH_2_4 = ("baseline", "marlin", "int8dq", "float8dq")
# Starting a worker takes longer than a case below this size, so all of those share one.
_SMALL_FLOPS = 2**34
_SMALL_PARAMETERS = 2**24
# For guessing how long the cases take.
_USUAL_PROJECTIONS = 5
_CPU_FLOPS_PER_S = 5e10
_GPU_FLOPS_PER_S = 1e14


def expand(section: Matmul, machine: str) -> Expansion:
    cases: list[Case] = []
    groups: defaultdict[tuple[str, str], list[Case]] = defaultdict(list)
    warnings = []
    for index, entry in enumerate(section.model_params):
        recipes, sparsities = _recipe_lists(section, entry)
        pairs = pair_recipes(recipes, sparsities)
        if not pairs:
            raise InputError(
                f"matmul.model_params[{index}] has nothing to run. "
                "List a recipe, such as baseline, under quantization_config_recipe_names."
            )
        warnings += [
            f"{entry.name}: {unused} has no row. It pairs only with baseline, int8dq and float8dq: list one of them."
            for unused in sparsities
            if all(unused != sparsity for _, sparsity in pairs)
        ]
        shapes = list(dict.fromkeys(shape for source in entry.matrix_shapes for shape in source.generate()))
        require_room(len(cases) + len(shapes) * len(pairs) * len(entry.compile_modes), f"matmul.model_params[{index}]")
        for case, size_class in _cases(section, entry, shapes, machine):
            cases.append(case)
            groups[entry.device, size_class].append(case)
        for source in (each for each in entry.matrix_shapes if each.model):
            cases.append(_placeholder(section, entry, source, machine))
            groups[entry.device, slug(cases[-1].tags["shape_name"])].append(cases[-1])
    shards = [
        Shard(
            name=f"{device.replace(':', '')}-{size}",
            setup={"device": device, "threads": section.timing.threads},
            cases=members,
            libraries=(*_LIBRARIES, "gemlite", "mslk"),
            device=device,
            is_timed=True,
            startup_s=15,
            demand=_demand(members),
        )
        for (device, size), members in groups.items()
    ]
    keys = [case.key for case in cases]
    return Expansion(cases=cases, shards=shards, warnings=warnings, offers=[PlannedTimings(keys)])


def follow_ups(placeholder: Case, answer: Record) -> list[Case]:
    """The cases of a `model` generator, once the worker has listed the model's projections."""
    section = Matmul.model_validate(placeholder.spec["section"])
    entry = section.model_params[0]
    tokens = dict.fromkeys(entry.matrix_shapes[0].tokens or [1])
    shapes = [
        Shape(f"{placeholder.tags['shape_name']}_{name}", m, k, n)
        for name, k, n in answer.details["projections"]
        for m in tokens
    ]
    return [case for case, _ in _cases(section, entry, shapes, answer.machine)]


def _placeholder(section: Matmul, entry: MatmulEntry, source: ShapeSource, machine: str) -> Case:
    alone = section.model_copy(update={"model_params": [entry.model_copy(update={"matrix_shapes": [source]})]})
    model, tp = str(source.model), source.tp or 1
    spec = vars(ModelShapesSpec(model, tp, config_fingerprint(model), alone.model_dump(mode="json", exclude_none=True)))
    # The follow-ups' keys cover the libraries. This one must too, or an upgrade would leave its shard finished.
    probes = [case for case, _ in _cases(section, entry, [Shape("", 1, 1, 1)], machine)]
    name = short_name(model) + (f"_tp{tp}" if tp > 1 else "")
    shapes = _USUAL_PROJECTIONS * len(source.tokens or [1])
    return Case(
        key=digest([spec, [case.key for case in probes]]),
        spec=spec,
        name=str(entry.name),
        label=f"shapes of {name}",
        tags={"shape_name": name},
        timeout_s=section.timing.timeout_s,
        expected_s=shapes * sum(case.expected_s for case in probes),
        stands_for=shapes * len(probes),
    )


def _cases(section: Matmul, entry: MatmulEntry, shapes: list[Shape], machine: str) -> Iterator[tuple[Case, str]]:
    """Each with its size class."""
    last_shape, flops_per_s = None, _CPU_FLOPS_PER_S if is_on_cpu(entry.device) else _GPU_FLOPS_PER_S
    for shape, spec in _specs(section, entry, shapes, pair_recipes(*_recipe_lists(section, entry))):
        if shape is not last_shape:  # These are the same for all of a shape's recipes.
            last_shape, size_class, call_s = shape, _size_class(spec), spec.flops() / flops_per_s
        measured = vars(spec) | {"n": None} if spec.is_block else vars(spec)  # A block does not use N.
        if spec.training and spec.quantization == "mxfp8":
            measured = measured | {"is_supported": True}  # Format 1 stored these as skipped.
        label = f"{shape.name} {spec.m}x{spec.k}x{spec.n} {recipe_label(spec.quantization, spec.sparsity)}"
        case = Case(
            key=_keyer(machine, spec.quantization, bool(spec.compile_mode))(measured),
            spec=vars(spec),
            name=str(entry.name),
            label=f"{label} {'compiled' if spec.compile_mode else 'eager'}",
            tags={"shape_name": shape.name},
            timeout_s=section.timing.timeout_s,
            expected_s=_expected_s(spec, call_s),
        )
        yield case, size_class


def pair_recipes(recipes: Sequence[str], sparsities: Sequence[str]) -> list[RecipePair]:
    """torchao's pairing, in the order of the config: all the dense rows, then each sparsity's."""
    pairs: list[RecipePair] = [(recipe, None) for recipe in recipes]
    for sparsity in sparsities:
        if parse_sparsity(sparsity).pattern == "block":
            pairs.append(("baseline", sparsity))
        else:
            pairs += [(recipe, sparsity) for recipe in recipes if parse_recipe(recipe).family in _PAIRED_WITH_2_4]
    return list(dict.fromkeys(pairs))


@functools.cache
def can_build_kernels() -> bool:
    """Whether this host has what torch.compile needs."""
    compiler = any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]))
    return compiler and Path(sysconfig.get_path("include"), "Python.h").exists()


@functools.cache
def _keyer(machine: str, recipe: str, compiled: bool) -> Keyer:
    versions = versions_of([*_LIBRARIES, *optional_packages(parse_recipe(recipe))])
    if compiled and not can_build_kernels():
        versions["compiler"] = None  # So that installing one runs the cases that were skipped for want of it.
    return Keyer("matmul", METHOD, machine, versions)


def _recipe_lists(section: Matmul, entry: MatmulEntry) -> tuple[list[str], list[str]]:
    recipes, sparsities = entry.quantization_config_recipe_names, entry.sparsity_config_recipe_names
    return (
        section.quantization_config_recipe_names if recipes is None else recipes,
        [name for name in (section.sparsity_config_recipe_names if sparsities is None else sparsities) if name],
    )


def _specs(
    section: Matmul, entry: MatmulEntry, shapes: list[Shape], pairs: list[RecipePair]
) -> Iterator[tuple[Shape, MatmulSpec]]:
    timing = section.timing
    for shape in shapes:
        for recipe, sparsity in pairs:
            is_block = sparsity is not None and parse_sparsity(sparsity).pattern == "block"
            for compile_mode in entry.compile_modes:
                spec = MatmulSpec(
                    m=shape.m,
                    k=shape.k,
                    n=shape.n,
                    quantization=recipe,
                    sparsity=sparsity,
                    block_sparsity_level=section.block_sparsity_level if is_block else None,
                    model_type=entry.model_type,
                    dtype=entry.high_precision_dtype,
                    device=entry.device,
                    mode=section.benchmark_mode,
                    compile_mode=compile_mode,
                    profile=entry.enable_profiler,
                    profile_memory=entry.enable_memory_profiler,
                    precision=timing.precision,
                    max_time_s=timing.max_time_s,
                    cache=timing.cache,
                    cuda_graphs=timing.cuda_graphs,
                    threads=timing.threads,
                )
                yield shape, spec


def _expected_s(spec: MatmulSpec, call_s: float) -> float:
    """Sampling, or the twenty or so calls that even a slow case gets; then converting and compiling."""
    return max(spec.max_time_s, 20 * call_s) + 0.5 + (35 if spec.compile_mode else 0)


def _demand(cases: Sequence[Case]) -> Demand:
    if any(case.is_placeholder for case in cases):
        return Demand(memory_mb=8000, minutes=60)
    seconds = sum(case.spec["max_time_s"] + (120 if case.spec["compile_mode"] else 5) for case in cases)
    # The rotating copies take up to 4 GiB, and converting a weight holds several float32 copies of it.
    elements = max(
        case.spec["k"] * case.spec["n"] + case.spec["m"] * (case.spec["k"] + case.spec["n"]) for case in cases
    )
    return Demand(memory_mb=6000 + 24 * elements // 10**6, minutes=10 + int(seconds / 60))


def _size_class(spec: MatmulSpec) -> str:
    """Depends on the case alone, so adding one never moves another to a different shard."""
    if spec.flops() <= _SMALL_FLOPS and spec.parameters <= _SMALL_PARAMETERS:
        return "small"
    n, k = spec.weights[0]
    return f"k{1 << (k - 1).bit_length()}-n{1 << (n - 1).bit_length()}"
