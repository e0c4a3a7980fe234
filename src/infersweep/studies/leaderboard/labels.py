"""The LLM-Perf leaderboard's labels, extended to every quantizer and bit width."""

import re
from collections.abc import Mapping

UNQUANTIZED = "Unquantized"
NO_KERNEL = "No Kernel"
ALLOCATOR, RSS = "allocator peak", "process RSS"

_ATTENTIONS = {"eager": "Eager", "sdpa": "SDPA", "flash_attention_2": "FAv2", "flash_attention_3": "FAv3"}
_METHODS = {"bnb": "BnB", "bitsandbytes": "BnB", "gptq": "GPTQ", "awq": "AWQ", "hqq": "HQQ", "fp8": "FP8"}
_KERNELS = {"gemm": "GEMM", "gemv": "GEMV", "marlin": "Marlin"}
_BACKEND_KEYS = {"load_in_8bit": "Quantized.8bit", "load_in_4bit": "Quantized.4bit", "use_fp8": "FP8"}
_BACKEND_KEYS |= dict.fromkeys(("quantization", "quantize", "auto_quantization", "ptq_quantization"), "Quantized")
GGUF_TYPE = re.compile(r"(?<![a-z\d])(B?F16|F32|[IT]?Q\d\w*|MXFP4)(?![a-z\d])(?: - ([SML]))?", re.IGNORECASE)
PRECISION_OF_GGUF = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The options that the two labels already express, and those that only size a kernel's buffers.
_LABELLED = re.compile(
    r"quant_method|bits|_?load_in_[48]bit|version|backend|(use|disable)_exllama|exllama_config\..*|model_seqlen"
)


def attention(implementation: str) -> str:
    return _ATTENTIONS.get(implementation, implementation)


def quantization(scheme: str, options: Mapping[str, str]) -> tuple[str, str, str]:
    """The quantization, the kernel, and the options that neither shows. `options` has only those that are set."""
    method = (scheme or options.get("quant_method", "")).lower().rpartition(".")[2]
    loaded_bits = next((bits for bits in "48" if {f"load_in_{bits}bit", f"_load_in_{bits}bit"} & options.keys()), "")
    if not method and not options:
        return UNQUANTIZED, NO_KERNEL, ""
    name = _METHODS.get(method, method) or ("BnB" if loaded_bits else "Quantized")
    # In int8_dynamic_activation_int4_weight, the last width is the weights'.
    typed = " ".join(value for key, value in options.items() if key.startswith(("quant_type", "weight")))
    widths = re.findall(r"(?:int|float|fp|nf)(\d+)", typed.lower())
    bits = loaded_bits or options.get("bits") or options.get("nbits") or (widths[-1] if widths else "")
    kernel = _kernel(name, options)
    rest = ", ".join(f"{key}={value}" for key, value in sorted(options.items()) if not _LABELLED.fullmatch(key))
    return f"{name}.{bits}bit" if bits else name, f"{name}.{kernel}" if kernel else NO_KERNEL, rest


def other_quantization(settings: Mapping[str, str]) -> str:
    """For the backends that have keys of their own for it. `settings` has only those that are set."""
    for key, value in settings.items():
        if label := _BACKEND_KEYS.get(key.rpartition(".")[2]):
            return label if value == "true" or key.endswith("auto_quantization") else _METHODS.get(value, value)
    return gguf(settings.get("backend.filename", "")) or UNQUANTIZED


def gguf(name: str) -> str:
    """From a file's name, or llama.cpp's name of a file type. Blank if it does not say."""
    found = GGUF_TYPE.search(name)
    file_type = "_".join(filter(None, found.groups())).upper() if found else ""
    return UNQUANTIZED if file_type in PRECISION_OF_GGUF else file_type and f"GGUF.{file_type}"


def from_model_name(model: str) -> str:
    """A checkpoint that is already quantized needs no setting, so only its name tells."""
    found = re.search(r"(?<=[-_.])(gptq|awq|bnb|fp8|(?:mx|nv)?fp4|int[48]|w[48]a\d+|[48]bit)(?![a-z])", model.lower())
    return _METHODS.get(found[0], found[0]) if found else UNQUANTIZED


def from_experiment(experiment: str) -> tuple[str, str]:
    """The two labels, as far as one of LLM-Perf's experiment names, such as 4bit-awq-exllama-v1-eager, gives them."""
    method = re.search(r"\b(bnb|gptq|awq|torchao)\b", experiment)
    found = {
        "bits": re.search(r"(\d+)(?=bit\b)|(?<=\bint)\d+", experiment),
        "version": re.search(r"exllama|gemm|gemv|marlin", experiment),
        "exllama_config.version": re.search(r"(?<=exllama-v)\d", experiment),
    }
    options = {key: match[0] for key, match in found.items() if match}
    return quantization(method[0], options)[:2] if method else (UNQUANTIZED, NO_KERNEL)


def workload(batch: str, prompt: str, new: str) -> str:
    return f"batch {batch or '?'}, {prompt or '?'} in, {new or '?'} out"


def machine_of_file(name: str) -> str:
    """LLM-Perf's file names end in the machine, whose own name may hold a hyphen."""
    stem = re.sub(r"( \(\d+\)|( -)? copy( \d+)?)?\.csv(\.gz)?$", "", name, flags=re.IGNORECASE)
    subsets = "unquantized|bnb|awq|gptq|torchao"
    prefix = rf"llm-perf-leaderboard|perf-df-({subsets})|perf-df-[\w-]+?-(cpu|cuda|rocm|mps|xpu|npu|hpu)-\w+"
    match = re.fullmatch(rf"(?:{prefix})(?:-\d+bit(?=-.))?-(?P<machine>.+)", stem)
    return match["machine"] if match else ""


def machine_of_hardware(processor: str, count: str, is_cpu: bool) -> str:
    """In LLM-Perf's style: 1xT4, 2vCPU-EPYC."""
    words = re.sub(
        r"\((R|TM)\)|@.*|\d+-Core|\b(NVIDIA|Tesla|GeForce|AMD|Intel|CPU|Processor)\b", " ", processor
    ).split()
    return f"{count or 1}{'vCPU-' if is_cpu else 'x'}{'-'.join(words)}" if words else "unknown"


def _kernel(name: str, options: Mapping[str, str]) -> str:
    version, backend = (options.get(key, "").lower().rpartition(".")[2] for key in ("version", "backend"))
    exllama = options.get("exllama_config.version", "").rpartition(".")[2]
    exllama = {"ONE": "1", "TWO": "2"}.get(exllama, exllama)
    if options.get("use_exllama") == "false" or "disable_exllama" in options:
        return ""
    if name == "GPTQ" and (exllama or version.isdigit()):
        return f"ExllamaV{exllama or version}"
    if version == "exllama":
        return f"ExllamaV{exllama or 1}"
    chosen = version or ("" if backend.startswith("auto") else backend)
    return _KERNELS.get(chosen, chosen)
