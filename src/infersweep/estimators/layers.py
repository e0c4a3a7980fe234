"""Times a few real layers with random weights, and projects the whole model from them."""

import inspect
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Cache

from infersweep.estimators.config import EstimateSettings
from infersweep.estimators.estimator import KvCapacity, decode_outcome, require_within_context, stated_context
from infersweep.measuring.conditions import watch_conditions
from infersweep.measuring.devices import Device
from infersweep.measuring.stats import median_metric
from infersweep.measuring.timers import Call, HostTimer
from infersweep.measuring.torch_devices import free_memory_bytes, use_threads
from infersweep.models.branching import branch_of
from infersweep.models.loading import load_inventory
from infersweep.models.skeleton import TOKEN_IDS, build_skeleton
from infersweep.recipes.kernels import choose_kernel
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.slow_paths import Use
from infersweep.recipes.whole_model import convert_layers_
from infersweep.records.record import Kind, Outcome

_POINT_S = 20.0
"""Sampling a point stops after this long, if it has two samples."""
_LONGEST_WARM_UP_S = 5.0
_CALIBRATION_TOKENS = 32


class Layers:
    capacity = KvCapacity()

    def __init__(self, model: str, settings: EstimateSettings, device: Device, samples: int) -> None:
        use_threads(device)
        inventory = load_inventory(model)
        self._device, self._samples, self._limit = device, samples, inventory.context_length
        dtype, recipe = settings.dtype or inventory.dtype, parse_recipe(settings.recipe or "baseline")
        kernel = choose_kernel(recipe, None, device, dtype)
        self._skeleton = build_skeleton(model, getattr(torch, dtype), str(device), free_memory_bytes(device))
        built = [layer for kind in self._skeleton.kinds for layer in kind.built]
        self._arguments = inspect.signature(self._skeleton.model.forward).parameters
        self._use = partial(Use, kernel=kernel, device=device, dtype=dtype)
        calibrate = partial(self._forward, 1, _CALIBRATION_TOKENS)
        self._notes = convert_layers_(nn.ModuleList(built), kernel, recipe, calibrate).notes
        if inventory.quantization and not settings.recipe:
            self._notes.append(f"The checkpoint is quantized, and this is for {dtype}. Give a recipe.")
        if any(len(kind.built) == 1 < kind.count for kind in self._skeleton.kinds):
            self._notes.append("Memory allowed only one layer of a kind, so the projection may be high.")
        if any(cache.state_elements for cache in inventory.caches):
            self._notes.append("Without their optional kernels, transformers runs recurrent layers much more slowly.")
        self._timer = HostTimer(device, cold=True)  # The whole model's weights would not stay in a cache either.
        self._spent_s: dict[nn.Module, float] = {}
        for module in (*built, self._skeleton.model.get_output_embeddings()):
            self._clock(module)
        depth = sum(kind.count for kind in self._skeleton.kinds)
        title = f"{model} in {settings.recipe or dtype} on {device.name}, from {len(built)} of {depth} layers"
        self._details = {"served_model": title, "dtype": dtype}

    def context_limit(self) -> int:
        return stated_context(self._limit)

    def prefill(self, isl: int) -> Outcome:
        require_within_context(isl, self._limit)
        samples_ms, kind, notes = self._sample(lambda: partial(self._forward, 1, isl), rows=isl)
        return Outcome(
            kind=kind,
            notes=notes,
            metrics={"ttft_ms": median_metric(samples_ms, "ms")},
            details=self._details | {"samples": len(samples_ms)},
            samples={"ttft_ms": samples_ms},
        )

    def decode(self, isl: int, osl: int, concurrency: int) -> Outcome:
        require_within_context(isl + osl, self._limit)
        context = isl + osl // 2
        cache: Any = next(each for each in self._forward(1, max(1, context - 1)).values() if isinstance(each, Cache))
        cache.reorder_cache(torch.zeros(concurrency, dtype=torch.long, device=str(self._device)))
        name = next(key for key in ("cache", "past_key_values", "cache_params") if key in self._arguments)
        samples_ms, kind, notes = self._sample(
            lambda: partial(self._forward, concurrency, 1, **{name: branch_of(cache)}), rows=concurrency
        )
        details = self._details | {"samples": len(samples_ms)}
        outcome = decode_outcome(median_metric(samples_ms, "ms"), context, concurrency, details, notes, kind)
        return outcome.model_copy(update={"samples": {"itl_ms": samples_ms}})

    @torch.no_grad()
    def _forward(self, batch: int, tokens: int, **options: Any) -> Any:
        model = self._skeleton.model
        if "logits_to_keep" in self._arguments:
            options["logits_to_keep"] = 1
        ids = torch.randint(min(TOKEN_IDS, model.config.vocab_size), (batch, tokens), device=str(self._device))
        return model(input_ids=ids, use_cache=True, **options)

    def _sample(self, new_step: Callable[[], Call], rows: int) -> tuple[list[float], Kind, list[str]]:
        start, use = time.monotonic(), self._use(rows=range(rows, rows + 1))
        with watch_conditions(self._device) as conditions:
            samples_ms = [1e3 * self._projected_s(new_step())]
            if time.monotonic() - start < _LONGEST_WARM_UP_S:
                samples_ms.clear()
            while len(samples_ms) < self._samples and (len(samples_ms) < 2 or time.monotonic() - start < _POINT_S):
                samples_ms.append(1e3 * self._projected_s(new_step()))
        return samples_ms, "emulated" if use.emulation else "estimated", self._notes + use.notes() + conditions.notes()

    def _projected_s(self, step: Call) -> float:
        skeleton, total_s = self._skeleton, self._timer.time_s(step)
        for kind in skeleton.kinds:
            # The first of a kind also pays for cold code and fresh memory, which happens once in the whole model too.
            typical_s = statistics.fmean(self._spent_s[layer] for layer in kind.built[1:] or kind.built)
            total_s += typical_s * (kind.count - len(kind.built))
        return total_s + self._spent_s.get(skeleton.model.get_output_embeddings(), 0) * (1 / skeleton.head_share - 1)

    def _clock(self, module: nn.Module) -> None:
        def now_s() -> float:
            self._timer.synchronize()
            return time.perf_counter()

        def start(*_: object) -> None:
            self._spent_s[module] = -now_s()

        def stop(*_: object) -> None:
            self._spent_s[module] += now_s()

        module.register_forward_pre_hook(start)
        module.register_forward_hook(stop)
