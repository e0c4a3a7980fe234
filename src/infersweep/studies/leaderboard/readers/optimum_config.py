"""What an optimum-benchmark run's config says about it, from keys that are flattened with dots."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from infersweep.inputs.number_format import parse_number
from infersweep.studies.leaderboard import labels

# fmt: off
_NAMED = (
    "backend.name", "backend.version", "backend.device", "backend.device_ids", "backend.task", "backend.torch_dtype",
    "backend.attn_implementation", "backend.quantization_scheme", "launcher.name", "scenario.name",
    "scenario.new_tokens", "scenario.input_shapes.batch_size", "scenario.input_shapes.sequence_length",
    "scenario.generate_kwargs.max_new_tokens", "scenario.generate_kwargs.min_new_tokens",
    "environment.cpu", "environment.cpu_count", "environment.gpu", "environment.gpu_count",
    "environment.optimum_benchmark_version", "environment.transformers_version",
)
# fmt: on
_QUANTIZATION = "backend.quantization_config."
# Keys that name the model, that do not change the speed, or that may hold a secret.
_IGNORED = re.compile(
    r"backend\.(_target_|model|model_type|processor.*|library|seed|eval_mode|hub_kwargs.*|environment|low_cpu_mem_usage"
    r"|torch_compile_target|model_kwargs\.(revision|force_download|local_files_only|cache_dir))"
    r"|.*(token|secret|password|api_key|trust_remote_code)"
)
_UNSET = ("", "false", "none", "nan", "{}", "[]")
_ON_BY_DEFAULT = (".use_cache", ".use_exllama", ".sym", ".zero_point", ".true_sequential", ".export")
_GENERATION_TASKS = ("", "text-generation", "text2text-generation", "image-text-to-text", "conversational")


def is_wanted(key: str) -> bool:
    """For a key without its `config.`"""
    return key in _NAMED or (key.startswith(("backend.", "scenario.generate_kwargs.")) and not _IGNORED.fullmatch(key))


def describe(raw: Mapping[str, str], decimal_mark: str) -> dict[str, str | bool]:
    """The run's text columns, and `generates`."""
    given = {key: _normal(key, value, decimal_mark) for key, value in raw.items() if _is_set(key, value)}
    config = defaultdict(str, given)
    settings = {key: value for key, value in config.items() if key not in _NAMED and not key.startswith(_QUANTIZATION)}
    options, backend = _under(config, _QUANTIZATION), config["backend.name"]
    quantization, kernel, quantization_settings = labels.quantization(config["backend.quantization_scheme"], options)
    if (
        quantization in (labels.UNQUANTIZED, "Quantized")
        and (other := labels.other_quantization(settings)) != labels.UNQUANTIZED
    ):
        quantization = other
    versions = {
        "optimum-benchmark": config["environment.optimum_benchmark_version"],
        backend: config["backend.version"],
        "transformers": config["environment.transformers_version"],
    }
    notes = {
        "Random weights.": config["backend.no_weights"],
        "ONNX Runtime may not have run in this precision.": backend == "onnxruntime",
    }
    return {
        "generates": config["backend.task"] in _GENERATION_TASKS and config["scenario.name"] != "training",
        "backend": backend,
        "precision": config["backend.torch_dtype"].removeprefix("torch."),
        "quantization": quantization,
        "kernel": kernel,
        "quantization_settings": quantization_settings,
        "attention": labels.attention(config["backend.attn_implementation"]),
        "workload": _workload(config),
        "settings": _in_words(settings | {"launcher": config["launcher.name"]}),
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
        "note": " ".join(note for note, applies in notes.items() if applies),
        **_hardware(config),
    }


def _is_set(key: str, value: str) -> bool:
    if key.endswith(_ON_BY_DEFAULT):
        return value.lower() == "false"
    return value.lower() not in _UNSET


def _workload(config: Mapping[str, str]) -> str:
    most = config["scenario.generate_kwargs.max_new_tokens"] or config["scenario.new_tokens"]
    least, beams = config["scenario.generate_kwargs.min_new_tokens"], config["scenario.generate_kwargs.num_beams"]
    workload = labels.workload(
        config["scenario.input_shapes.batch_size"],
        config["scenario.input_shapes.sequence_length"],
        most if least in ("", most) else f"{least} to {most}",
    )
    return workload if beams in ("", "1") else f"{workload}, {beams} beams"


def _hardware(config: Mapping[str, str]) -> dict[str, str]:
    device = config["backend.device"].lower().partition(":")[0].replace("gpu", "cuda").replace("rocm", "cuda")
    cpu, cpus = config["environment.cpu"], config["environment.cpu_count"]
    gpu = next(iter(re.findall(r"[^'\"\[\],]+", config["environment.gpu"])), "") if device != "cpu" else ""
    gpus = str(len(re.findall(r"\d+", config["backend.device_ids"])) or config["environment.gpu_count"])
    return {
        "device": device,
        "hardware": " + ".join(filter(None, [cpu and f"{cpu} ({cpus} vCPUs)", gpu and f"{gpus} x {gpu}"])),
        "guessed_machine": labels.machine_of_hardware(gpu or cpu, gpus if gpu else cpus, not gpu),
    }


def _in_words(settings: Mapping[str, str]) -> str:
    short = {key.removeprefix("backend.").removeprefix("scenario."): value for key, value in sorted(settings.items())}
    return ", ".join(key if value == "true" else f"{key}={value}" for key, value in short.items() if value)


def _under(config: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}


def _normal(key: str, value: str, decimal_mark: str) -> str:
    """JSON's 4 and true are 4.0 and True once pandas has written them, and 4,0 and TRUE after a spreadsheet."""
    if not key.endswith(("backend.version", "_version", "device_ids")):
        with suppress(ValueError):
            return f"{parse_number(value, decimal_mark):.10g}"
    return value.lower() if value.lower() in ("true", "false") else value
