"""The search for a mixed plan: choose, tune, test, time, save and load again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.inputs.hub import local_folder
from infersweep.measuring.devices import Device
from infersweep.models.pretrained import Pretrained
from infersweep.outputs.tables import Row, write_table
from infersweep.recipes.plans import SavedPlan
from infersweep.records.record import Metric, Outcome
from infersweep.records.results import HandedRows
from infersweep.studies.handover import MatmulRow
from infersweep.studies.quantize import solver
from infersweep.studies.quantize.bench import Bench, Plan
from infersweep.studies.quantize.menu import TimedMenu, by_bytes
from infersweep.studies.quantize.rows import LAYERS_FILE
from infersweep.studies.quantize.saving import save
from infersweep.studies.quantize.solver import Choice, Menu
from infersweep.studies.quantize.spec import QuantizeSpec
from infersweep.studies.quantize.speed import speed_of
from infersweep.studies.quantize.tuning import Trial, tune

_MOST_OF_THE_WEIGHTS = 0.9
_MOST_FRONT_POINTS = 200
_SAME_KL = 0.1


def search(bench: Bench, spec: QuantizeSpec, device: Device, handed: HandedRows, folder: Path) -> Outcome:
    assert spec.recipes
    assert spec.max_kl
    if spec.save and bench.why_not_savable:
        raise CaseFailed(f"{bench.why_not_savable} Set save: false.")
    timed = None
    if spec.minimize != "bytes":
        timed = TimedMenu(
            bench, spec.recipes, spec.minimize == "prefill_time", handed.read("matmul", MatmulRow), device
        )
    menu = timed.menu if timed else by_bytes(bench, spec.recipes)
    best, trials = tune(menu, spec.max_kl, lambda choice: bench.quality_of(_plan(bench, choice), "tuning")["kl"])
    plan = _plan(bench, best.choice)
    metrics = {"weight_bytes": Metric(value=bench.bytes_under(plan), unit="bytes", kind="computed")}
    metrics |= bench.quality_of(plan, "testing")
    write_table(folder / LAYERS_FILE, _layer_columns(spec.recipes), _layer_rows(bench, plan, spec.recipes))

    recipes = {name: plan[unit.name] for unit in bench.units for each in unit.matrices for name in each.names}
    recipes = {name: recipe for name, recipe in recipes.items() if recipe != "baseline"}
    is_chosen = best.holds(spec.max_kl) and metrics["kl"].value <= spec.max_kl
    is_kept = bool(spec.save and is_chosen and recipes)
    prompt_tokens = timed.timings.rows if timed and spec.minimize == "prefill_time" else None
    speed = _speed(bench, recipes, prompt_tokens, device) if recipes else Outcome()
    notes = [*(timed.notes if timed else ()), *_notes(bench, plan, is_kept), *speed.notes]
    if timed and timed.timings.execution != "eager":
        notes.append(f"It was chosen by {timed.timings.execution} timings, and its own speed is measured eagerly.")
    details: dict[str, Any] = {
        "held_in_tuning": best.holds(spec.max_kl),
        "chosen": str(is_chosen).lower(),
        "is_saved": is_kept,
    }
    details["shares"] = bench.shares_under(plan)
    details |= speed.details | _front(bench, menu, best, trials, spec.recipes, is_timed=bool(timed))
    if is_kept:
        metrics |= _saved(bench, plan, recipes, spec.max_kl, folder, metrics["kl"])
    return Outcome(
        kind="measured", notes=notes, metrics=metrics | speed.metrics, details=details, samples=speed.samples
    )


def _plan(bench: Bench, choice: Choice) -> Plan:
    return {unit.name: option.recipe for unit, option in zip(bench.units, choice, strict=True)}


def _speed(bench: Bench, recipes: dict[str, str], prompt_tokens: int | None, device: Device) -> Outcome:
    try:
        return speed_of(bench.fresh_model(), recipes, prompt_tokens, device, bench.dtype)
    except CaseSkipped as refusal:
        return Outcome(notes=[f"Its speed was not measured. {refusal}"])


def _saved(
    bench: Bench, plan: Plan, recipes: dict[str, str], max_kl: float, folder: Path, kl: Metric
) -> dict[str, Metric]:
    """The folder is loaded as a user would, and must give the KL that was simulated."""
    local = local_folder(bench.subject.model)
    source = str(local.resolve()) if local else bench.subject.model
    saved = SavedPlan(source=source, revision=bench.source.revision, dtype=bench.dtype, max_kl=max_kl, recipes=recipes)
    save(bench.fresh_model(), bench.source.files, bench.roundings_of(plan), saved, folder)
    metrics = {
        "disk_bytes": Metric(value=sum(each.stat().st_size for each in folder.glob("*.safetensors")), unit="bytes")
    }
    reloaded = bench.give_way_to(Pretrained(str(folder), may_be_quantized=True))["kl"]
    if abs(reloaded.value - kl.value) > _SAME_KL * kl.value + 1e-4:
        raise CaseFailed(
            f"Loaded again, the saved model has a KL of {reloaded.value:.3g}, where the plan has {kl.value:.3g}. "
            "transformers may not load this architecture in that format. Try embeddings: false, or save: false."
        )
    return metrics | {"reloaded_kl": reloaded}


def _notes(bench: Bench, plan: Plan, is_saved: bool) -> Iterator[str]:
    reached = sum(unit.bytes_under("baseline") for unit in bench.units) / bench.dense_bytes
    if reached < _MOST_OF_THE_WEIGHTS and bench.subject.embeddings:
        yield f"Only {reached:.0%} of the weights are in linear layers or embeddings, and the rest stay as they are."
    ends = (unit for unit in bench.units if unit.matrices[0].is_embedding or unit.matrices[0].is_head)
    if is_saved and any(plan[unit.name] != "baseline" for unit in ends):
        yield "Its embedding or head is quantized, which many engines cannot serve. For those, set embeddings: false."


def _front(
    bench: Bench, menu: Menu, best: Trial, trials: list[Trial], recipes: list[str], is_timed: bool
) -> dict[str, Any]:
    """For the plot, with costs in bytes or in milliseconds. The front's KL is its score, scaled as the trials' were."""

    def cost(choice: Choice) -> float:
        return solver.cost_of(choice) if is_timed else bench.bytes_under(_plan(bench, choice))

    scores = sum(solver.score_of(trial.choice) for trial in trials)
    scale = sum(trial.kl.value for trial in trials) / scores if scores else 1
    choices = solver.front(menu)
    choices = [*choices[:: len(choices) // _MOST_FRONT_POINTS + 1], choices[-1]]
    details: dict[str, Any] = {
        "front": [[cost(each), scale * solver.score_of(each)] for each in choices],
    }
    if not is_timed:
        return details
    uniform = {recipe: [{each.recipe: each for each in own} for own in menu] for recipe in recipes}
    products_ms = {
        recipe: sum((own.get(recipe) or own["baseline"]).cost for own in units)
        for recipe, units in uniform.items()
        if all(recipe in own or "baseline" in own for own in units)
        and sum(recipe in own for own in units) > len(units) / 2
    }
    return details | {"products_ms": products_ms | {"mixed": cost(best.choice)}}


def _layer_columns(recipes: list[str]) -> list[str]:
    scores = [f"sensitivity_{recipe}" for recipe in recipes if recipe != "baseline"]
    return ["layer", "fused_with", "n", "k", "recipe", "bytes", "sensitivity", *scores]


def _layer_rows(bench: Bench, plan: Plan, recipes: list[str]) -> Iterator[Row]:
    for unit in bench.units:
        for matrix in unit.matrices:
            recipe, (n, k) = plan[unit.name], matrix.weight.shape
            others = [name for each in unit.matrices for name in each.names if name != matrix.names[0]]
            yield {
                "layer": matrix.names[0],
                "fused_with": " ".join(others[:4]),
                "n": n,
                "k": k,
                "recipe": recipe,
                "bytes": matrix.bytes_under(recipe),
                "sensitivity": bench.score_of([matrix], recipe),
            } | {f"sensitivity_{each}": bench.score_of([matrix], each) for each in recipes if matrix.can_take(each)}
