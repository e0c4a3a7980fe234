"""A plan's real speed: the whole model on torchao's kernels, in pairs with the unquantized one."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import Cache

from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.sampling import Budget, sample_pairs
from infersweep.measuring.stats import median_of_series
from infersweep.measuring.timers import HostTimer
from infersweep.models.branching import branch_of
from infersweep.recipes.slow_paths import Use, notes_on
from infersweep.recipes.whole_model import convert_by_plan_
from infersweep.records.record import Kind, Outcome

_BUDGET = Budget(precision=0.02, max_time_s=4)
_CONTEXT_TOKENS = 8


@torch.no_grad()
def speed_of(dense: Any, recipes: Mapping[str, str], prompt_tokens: int | None, device: Device, dtype: str) -> Outcome:
    """Of a prompt of that length, or else of one decode step. The two models share what is not converted."""
    converted = copy.deepcopy(dense, {id(weight): weight for weight in dense.parameters()})
    kernels = dict.fromkeys(convert_by_plan_(converted, recipes, device, dtype))
    timer = HostTimer(device, cold=False)
    steps = [_step(model, prompt_tokens, timer) for model in (converted, dense)]
    for step in steps:
        step()
    with watch_conditions(device) as conditions:
        pairs = sample_pairs(steps[0], steps[1], _BUDGET)
    rows = range(prompt_tokens or 1, (prompt_tokens or 1) + 1)
    uses = [Use(kernel=kernel, device=device, dtype=dtype, rows=rows) for kernel in kernels]
    kind: Kind = "emulated" if any(use.emulation for use in uses) else "measured"
    figures = {
        "speedup": pairs.speedup.metric("x"),
        "time_ms": median_of_series(pairs.candidate_s).times(1e3).metric("ms"),
    }
    return Outcome(
        notes=notes_on(uses) + conditions.notes(),
        metrics={name: metric.model_copy(update={"kind": kind}) for name, metric in figures.items()},
        details={
            "timed": f"a prompt of {prompt_tokens} tokens" if prompt_tokens else "a decode step",
            "speed_kind": kind,
        }
        | conditions.details(),
        samples={"candidate_s": pairs.candidate_s, "baseline_s": pairs.baseline_s},
    )


def _step(model: Any, prompt_tokens: int | None, timer: HostTimer) -> Callable[[], float]:
    """Gives a function that takes one sample."""
    ids = (
        torch.arange(prompt_tokens or _CONTEXT_TOKENS, device=model.device)[None]
        % model.config.get_text_config().vocab_size
    )
    if prompt_tokens:
        return lambda: timer.time_s(lambda: model(input_ids=ids, use_cache=False, logits_to_keep=1))
    name, cache = next(pair for pair in model(input_ids=ids, use_cache=True).items() if isinstance(pair[1], Cache))

    def sample() -> float:
        branch = branch_of(cache)
        return timer.time_s(lambda: model(input_ids=ids[:, :1], use_cache=True, **{name: branch}))

    return sample
