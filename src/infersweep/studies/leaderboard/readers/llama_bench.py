"""The runs in llama-bench's results, whose prefill and decode are separate tests."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat

from infersweep.measuring.stats import median_metric
from infersweep.records.record import Metric
from infersweep.studies.leaderboard import labels

SIGNS = {"model_filename", "n_prompt", "n_gen"}
# Vulkan lists these beside the card, and llama.cpp leaves them idle where there is one.
_BUILT_IN_GRAPHICS = re.compile(
    r"Processor|Ryzen|Radeon(\(TM\))? (\d+[MS]( Graphics)?|Graphics)$"
    r"|HD Graphics|Iris|(Intel\(R\)|Arc\(TM\)) Graphics|llvmpipe"
)
_FEWEST_UNQUANTIZED_BITS = 15
_FIGURES = re.compile(r"(avg|stddev|samples)_.*|test_time|n_prompt|n_gen")


class Test(BaseModel):
    model_config = ConfigDict(extra="allow")

    model_filename: str
    n_prompt: NonNegativeInt
    n_gen: NonNegativeInt
    avg_ns: Annotated[PositiveFloat, Field(allow_inf_nan=False)]
    samples_ns: Annotated[list[PositiveFloat], Field(max_length=100_000)] = []
    model_type: str = ""
    model_size: float | None = None
    model_n_params: float | None = None
    n_depth: int = 0
    flash_attn: int = 0
    cpu_info: str = ""
    gpu_info: str = ""
    backends: str = ""
    build_commit: str = ""
    test_time: str = ""

    @property
    def is_cpu_build(self) -> bool:
        return set(self.backends.split(",")) <= {"", "CPU", "BLAS", "RPC"}

    def time_s(self) -> Metric:
        return median_metric([ns / 1e9 for ns in self.samples_ns or [self.avg_ns]], "s")


def runs_of(tests: Sequence[Test]) -> Iterator[dict[str, Any]]:
    """Pairs each prefill test with each decode test that has the same settings. Repeats pair in their order."""
    groups: defaultdict[tuple[str, int], list[Test]] = defaultdict(list)
    seen: Counter[tuple[str, int, int]] = Counter()
    for test in tests:
        settings = str(sorted((key, value) for key, value in test if not _FIGURES.fullmatch(key)))
        groups[settings, seen[settings, test.n_prompt, test.n_gen]].append(test)
        seen[settings, test.n_prompt, test.n_gen] += 1
    for own in groups.values():
        prefills: list[Test | None] = [test for test in own if not test.n_gen]
        decodes: list[Test | None] = [test for test in own if test.n_gen and not test.n_prompt]
        for prefill, decode in itertools.product(prefills or [None], decodes or [None]):
            if either := prefill or decode:
                lengths = prefill.n_prompt if prefill else 0, decode.n_gen if decode else 0
                yield _settings(either, *lengths) | _prefill(prefill) | _decode(decode)
        for test in own:
            if test.n_prompt and test.n_gen:  # One time for both phases.
                yield _settings(test, test.n_prompt, test.n_gen) | {"end_to_end_s": test.time_s().value}


def _prefill(test: Test | None) -> dict[str, Any]:
    if not test:
        return {}
    time_s = test.time_s()
    return {"prefill_s": time_s.value, "prefill_low_s": time_s.low, "prefill_high_s": time_s.high}


def _decode(test: Test | None) -> dict[str, Any]:
    if not test:
        return {}
    time_s = test.time_s()
    return {
        "per_token_s": time_s.value / test.n_gen,
        "decode_tokens_per_s": test.n_gen / time_s.value,
        "decode_low_tokens_per_s": time_s.high and test.n_gen / time_s.high,
        "decode_high_tokens_per_s": time_s.low and test.n_gen / time_s.low,
    }


def _gpus(test: Test, extra: dict[str, Any]) -> list[str]:
    """Those that did the work. Vulkan adds its driver to each name, in brackets."""
    listed = re.sub(r" \([^()]*\)", "", test.gpu_info).split(", ") if test.gpu_info else []
    devices = str(extra.get("devices", "auto"))
    if str(extra.get("n_gpu_layers")) == "0" or devices == "none":
        return []
    places = [int(digits) for digits in re.findall(r"\d{1,3}(?=/|$)", devices)]
    if places and max(places) < len(listed):
        return [listed[place] for place in places]
    cards = [name for name in listed if not _BUILT_IN_GRAPHICS.search(name)] or listed[:1]
    return cards[:1] if extra.get("split_mode") == "none" and len(set(cards)) == 1 else cards


def _quantization(test: Test, stem: str) -> str:
    """llama.cpp names a file by its commonest type, which is F16 or BF16 where only the experts are quantized."""
    stated, named = labels.gguf(test.model_type), labels.gguf(stem)
    if stated not in ("", labels.UNQUANTIZED):
        return stated
    if named not in ("", labels.UNQUANTIZED):
        return named
    bits = 8 * test.model_size / test.model_n_params if test.model_size and test.model_n_params else math.inf
    return f"GGUF.{bits:.0f}bit" if bits < _FEWEST_UNQUANTIZED_BITS else stated or named


def _settings(test: Test, prompt: int, new: int) -> dict[str, Any]:
    extra = {key: value for key, value in (test.model_extra or {}).items() if not _FIGURES.fullmatch(key)}
    file_type = labels.GGUF_TYPE.search(test.model_type)
    stem = re.split(r"[/\\]", test.model_filename)[-1].removesuffix(".gguf")
    gpus = _gpus(test, extra)
    # Markdown names no hardware, so there only the backend tells.
    is_on_an_unnamed_gpu = not test.cpu_info and str(extra.get("n_gpu_layers", 0)) != "0" and not test.is_cpu_build
    return {
        "experiment": stem,
        "model": re.sub(rf"[-. ]{labels.GGUF_TYPE.pattern}(mall|edium|arge)?$", "", stem, flags=re.IGNORECASE),
        "backend": f"llama.cpp {test.backends}".strip(),
        "precision": file_type and labels.PRECISION_OF_GGUF.get(file_type[0]),
        "quantization": _quantization(test, stem),
        "kernel": labels.NO_KERNEL,
        "attention": {0: "Eager", 1: "Flash"}.get(test.flash_attn, "auto"),
        "guessed_machine": labels.machine_of_hardware(gpus[0], str(len(gpus)), False)
        if gpus
        else test.cpu_info or "unknown",
        "device": "gpu" if gpus or is_on_an_unnamed_gpu else "cpu",
        "hardware": " + ".join(filter(None, [test.cpu_info, *gpus])),
        "workload": f"llama-bench: {prompt} in, {new} out, depth {test.n_depth}",
        "params_b": test.model_n_params and test.model_n_params / 1e9,
        "weight_bytes": test.model_size,
        "settings": ", ".join(f"{key}={value}" for key, value in sorted(extra.items()) if key != "build_number"),
        "tool": "llama-bench",
        "kind": "imported",
        "versions": f"llama.cpp {test.build_commit}".strip(),
        "measured_at": test.test_time,
        "note": "Tokenizing and sampling are not timed.",
    }
