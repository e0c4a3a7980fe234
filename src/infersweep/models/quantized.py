"""The bytes that each weight takes under the checkpoint's quantization."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from infersweep.errors import InputError
from infersweep.models.inventory import DTYPE_BYTES, Inventory, Weight

Settings = dict[str, Any]

LEFT_ALONE = ("embedding", "head", "router", "vision", "other")
_SKIP_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")


def bytes_of_weights(inventory: Inventory, dtype: str) -> list[int]:
    """In the order of `inventory.weights`."""
    settings = inventory.quantization
    if not settings:
        return [weight.elements * DTYPE_BYTES[dtype] for weight in inventory.weights]
    method = str(settings.get("quant_method")).lower()
    if method not in _FORMATS:
        raise InputError(
            f"{inventory.source}: quantization_config.quant_method {method!r} is not one of {', '.join(_FORMATS)}."
        )
    is_skipped = _matcher(name for key in _SKIP_KEYS for name in settings.get(key) or [])

    def size(weight: Weight) -> int:
        if weight.matrix and weight.role not in LEFT_ALONE and not is_skipped(weight):
            n, k = weight.matrix
            if one := _FORMATS[method](settings, weight, n, k):
                return round(one * (weight.elements // (n * k)))
        return weight.elements * DTYPE_BYTES[dtype]

    try:
        return [size(weight) for weight in inventory.weights]
    except KeyError as error:
        raise InputError(f"{inventory.source}: the key {error.args[0]} is missing from quantization_config.") from None
    except (TypeError, ValueError, ZeroDivisionError, re.error) as error:
        raise InputError(f"{inventory.source}: its {method} quantization settings cannot be read: {error}.") from None


def _matcher(names: Iterable[str]) -> Callable[[Weight], bool]:
    """Lists name modules as the checkpoint does. transformers nests `model` and `language_model` in other ways."""

    def plain(name: str) -> str:
        return "." + ".".join(part for part in name.split(".") if part not in ("model", "language_model")) + "."

    names = list(names)
    patterns = [name[3:] for name in names if name.startswith("re:")]
    parts = "|".join(re.escape(plain(name)).replace(r"\*", ".*") for name in names if not name.startswith("re:"))

    def matches(weight: Weight) -> bool:
        module = weight.name.removesuffix(".weight")
        return bool(parts and re.search(parts, plain(module))) or any(re.match(pattern, module) for pattern in patterns)

    return matches


def _groups(n: int, k: int, size: int | None) -> int:
    return n * (math.ceil(k / size) if size and size > 0 else 1)


def _awq(settings: Settings, weight: Weight, n: int, k: int) -> float:
    bits = settings["bits"]
    return float(n * k * bits / 8 + _groups(n, k, settings.get("group_size", 128)) * (2 + bits / 8))


def _gptq(settings: Settings, weight: Weight, n: int, k: int) -> float:
    return _awq(settings, weight, n, k) + 4 * k  # Each input column also stores its group's number.


def _fp8(settings: Settings, weight: Weight, n: int, k: int) -> float:
    rows, columns = settings.get("weight_block_size") or (n, k)
    return float(n * k + 4 * math.ceil(n / rows) * math.ceil(k / columns))


def _mxfp4(settings: Settings, weight: Weight, n: int, k: int) -> float | None:
    return n * k / 2 + n * k / 32 if weight.role.startswith("expert") else None


def _compressed_tensors(settings: Settings, weight: Weight, n: int, k: int) -> float | None:
    for group in settings["config_groups"].values():
        if (scheme := group.get("weights")) and ("Linear" in group["targets"] or _matcher(group["targets"])(weight)):
            bits = scheme["num_bits"]
            rows, columns = scheme.get("block_structure") or (n, k)
            is_by_row = scheme.get("strategy") in ("group", "channel", "tensor_group")
            scales = (
                _groups(n, k, scheme.get("group_size")) if is_by_row else math.ceil(n / rows) * math.ceil(k / columns)
            )
            scale_bytes = 1 if (bits, scheme.get("type")) == (4, "float") else 2
            return float(n * k * bits / 8 + scales * (scale_bytes + (0 if scheme.get("symmetric", True) else bits / 8)))
    return None


def _modelopt(settings: Settings, weight: Weight, n: int, k: int) -> float:
    if settings["scheme"] == "nvfp4":
        return n * k / 2 + _groups(n, k, settings.get("group_size") or 16) + 4
    if settings["scheme"] != "fp8":
        raise ValueError(f"quant_algo is {settings['quant_algo']!r}, and only FP8 and NVFP4 are covered")
    return n * k + 4


def _ascend(settings: Settings, weight: Weight, n: int, k: int) -> float | None:
    found = re.match(r"w(\d+)a\d+", settings["scheme"])
    if not found and settings["scheme"] != "float":
        raise ValueError(f"quantize is {settings['scheme']!r}, where one such as w8a8 or w4a16 is expected")
    # A float32 scale and offset for each row or group.
    return n * k * int(found[1]) / 8 + 8 * _groups(n, k, settings.get("group_size")) if found else None


_FORMATS: dict[str, Callable[[Settings, Weight, int, int], float | None]] = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "mxfp4": _mxfp4,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "ascend": _ascend,
}
