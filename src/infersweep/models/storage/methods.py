"""Reads each `quant_method`'s settings into a format for every matrix."""

from collections.abc import Callable
from dataclasses import replace

from infersweep.models.inventory import Weight
from infersweep.models.storage import formats
from infersweep.models.storage.formats import Format
from infersweep.models.storage.names import NameList, spellings
from infersweep.models.storage.reading import FormatOf, Reading, by_kind, is_convertible, is_expert, uniform
from infersweep.models.storage.settings import QuantizationKeys

# DeepSeek's releases keep these wide without listing them, and vLLM builds them unquantized.
_NEVER_FP8 = [
    "weights_proj",
    "compressor.kv_proj",
    "compressor.gate_proj",
    "compressor.indexer.kv_proj",
    "compressor.indexer.gate_proj",
]
_FBGEMM_FP8 = replace(formats.FP8_PER_ROW, min_capability=8.0)
_STORED_MXFP8 = replace(formats.MXFP8, min_capability=8.0)
# Floats by their bits and block.
_MICROSCALED: dict[tuple[int, int | None, int | None], Format] = {
    (4, 1, 16): formats.NVFP4,
    (4, 1, 32): formats.MXFP4,
    (8, 1, 32): formats.MXFP8,
}
_QUARK_TYPES = {
    "fp8_e4m3": formats.FP8_PER_ROW,
    "fp8_e5m2": formats.FP8_PER_ROW,
    "int8": formats.INT8_PER_ROW,
    "int4": Format(name="int4", bits=4, scale_bytes=2.5, min_capability=7.0),
    "uint4": Format(name="int4", bits=4, scale_bytes=2.5, min_capability=7.0),
    "fp4": replace(formats.MXFP4, min_capability=7.0),
}
_QUARK_FP8_CAPABILITY = 8.9


def _packed_integers(bits: int, group_size: int | None) -> Format:
    """Each group has a 16-bit scale and a packed zero point."""
    return Format(
        name=f"int{bits}", bits=bits, block_columns=group_size, scale_bytes=2 + bits / 8, splits_expert_blocks=True
    )


def _with_head(settings: QuantizationKeys, format_of: FormatOf, head: Format) -> FormatOf:
    return lambda weight: head if weight.role == "head" and settings.get("lm_head") is True else format_of(weight)


def _awq(reading: Reading) -> FormatOf:
    settings = reading.settings
    bits = settings.bits(settings.first_of("bits", "w_bit"))
    group_size = settings.group_size(settings.first_of("group_size", "q_group_size"), 128)
    packed = _packed_integers(bits, group_size)
    return reading.without_skipped(_with_head(settings, uniform(packed), packed))


def _gptq(reading: Reading) -> FormatOf:
    def packed(own: QuantizationKeys) -> Format:
        bits = (own if own.get("bits") else settings).bits("bits")
        group_size = own.group_size(default=settings.group_size(default=128))
        # Each input column also stores its group's number.
        return replace(_packed_integers(bits, group_size), column_bytes=4, min_capability=6.0)

    settings = reading.settings
    rules = []
    for key, own in settings.part("dynamic").parts().items():
        pattern = settings.pattern("dynamic", key.removeprefix("-:").removeprefix("+:"))
        rules.append((pattern, None if key.startswith("-:") else packed(own)))
    usual = _with_head(settings, uniform(packed(settings)), packed(settings))

    def format_of(weight: Weight) -> Format | None:
        if not (found := usual(weight)):
            return None
        return next((own for pattern, own in rules if any(map(pattern.match, spellings(weight)))), found)

    return reading.without_skipped(format_of)


def fp8_weights(reading: Reading) -> FormatOf:
    """Before the checkpoint's own list of skipped modules."""
    settings, dense = reading.settings, formats.FP8_PER_TENSOR
    if block := settings.block("weight_block_size"):
        dense = replace(formats.FP8_BLOCKS, block_rows=block[0], block_columns=block[1])
    key = settings.first_of("expert_dtype", "store_dtype")
    expert_formats = {"": dense, "fp8": dense, "fp4": formats.MXFP4, "mxfp4": formats.MXFP4}
    if settings.word(key) not in expert_formats:
        reading.note_unknown(key, settings.get(key))
    if reading.inventory.model_type == "deepseek_v4" and not settings.get(key):
        reading.note("With no expert_dtype the experts are sized as fp8, though vLLM would take them for fp4.")
    return reading.without(_NEVER_FP8, by_kind(dense=dense, experts=expert_formats.get(settings.word(key))))


def _fp8(reading: Reading) -> FormatOf:
    return reading.without_skipped(fp8_weights(reading))


def _w4afp8(reading: Reading) -> FormatOf:
    group_size = reading.settings.group_size(default=128)
    experts = Format(name="int4", bits=4, block_columns=group_size, scale_bytes=2, min_capability=9.0)
    return reading.without_skipped(by_kind(dense=formats.FP8_BLOCKS, experts=experts))


def _fixed(*, dense: Format | None, experts: Format | None) -> Callable[[Reading], FormatOf]:
    return lambda reading: reading.without_skipped(by_kind(dense=dense, experts=experts))


def _bitsandbytes(reading: Reading) -> FormatOf:
    settings = reading.settings
    if settings.get("load_in_4bit") or settings.get("_load_in_4bit"):
        # Double quantization keeps each scale in a byte, with a float32 for every 256 of them.
        scale_bytes = 1 + 4 / 256 if settings.get("bnb_4bit_use_double_quant") else 4
        found = replace(formats.NF4, name=settings.word("bnb_4bit_quant_type") or "fp4", scale_bytes=scale_bytes)
    elif settings.get("load_in_8bit") or settings.get("_load_in_8bit"):
        found = formats.INT8_PER_ROW
    else:
        raise settings.refusal("load_in_4bit", "true, unless load_in_8bit is")
    if any(map(is_expert, reading.inventory.weights)):
        reading.note("The experts are sized as quantized, but bitsandbytes leaves them wide where they are fused.")
    return reading.without_skipped(uniform(found))


def _compressed_format(group: QuantizationKeys) -> Format | None:
    scheme = group.part("weights")
    if not scheme.values:
        return None
    bits, is_float = scheme.bits("num_bits"), scheme.word("type") == "float"
    rows, columns = scheme.block("block_structure") or (None, None)
    if scheme.word("strategy") in ("group", "channel", "tensor_group"):
        rows, columns = 1, scheme.group_size()
    if is_float and (bits, rows, columns) in _MICROSCALED:
        return _MICROSCALED[bits, rows, columns]
    zero_point_bytes = bits / 8 if scheme.get("symmetric") is False else 0
    is_w4afp8 = bits == 4 and group.part("input_activations").word("type") == "float"
    return Format(
        name=f"fp{bits}" if is_float else f"int{bits}",
        bits=bits,
        block_rows=rows,
        block_columns=columns,
        scale_bytes=2 + zero_point_bytes,
        min_capability=9.0 if is_w4afp8 else 7.5,
    )


def _compressed_tensors(reading: Reading) -> FormatOf:
    settings = reading.settings
    if not settings.get("sparsity_config") and not settings.get("kv_cache_scheme"):
        settings.required("config_groups")
    named, general = [], []
    for group in settings.part("config_groups").parts().values():
        if found := _compressed_format(group):
            group.required("targets")
            named.append((NameList(group.names("targets")), found))
            general += [found] if "Linear" in group.names("targets") else []

    def format_of(weight: Weight) -> Format | None:
        """A group that names a module wins over one for its whole class."""
        if not is_convertible(weight) and weight.role not in ("head", "embedding"):
            return None
        by_class = general[0] if general and is_convertible(weight) else None
        return next((found for targets, found in named if weight in targets), by_class)

    return reading.without_skipped(format_of)


def _quark_format(reading: Reading, layer: QuantizationKeys) -> Format | None:
    if isinstance(stages := layer.get("weight"), list):
        reading.note_unknown("Quark's weight", f"in {len(stages)} stages")
        return None
    weight = layer.part("weight")
    if not (found := _QUARK_TYPES.get(weight.word("dtype"))):
        if weight.values:
            reading.note_unknown("Quark's dtype", weight.get("dtype"))
        return None
    rows, columns = weight.block("block_size") or (1, weight.group_size())
    found = replace(found, block_rows=None if weight.word("qscheme") == "per_tensor" else rows, block_columns=columns)
    return replace(found, min_capability=_QUARK_FP8_CAPABILITY) if found.name == "fp8" else found


def _quark(reading: Reading) -> FormatOf:
    settings = reading.settings
    settings.required("global_quant_config")
    usual = _quark_format(reading, settings.part("global_quant_config"))
    layers = settings.part("layer_quant_config").parts()
    rules = [(NameList([name]), _quark_format(reading, own)) for name, own in layers.items()]

    def format_of(weight: Weight) -> Format | None:
        return next((own for names, own in rules if weight in names), usual) if is_convertible(weight) else None

    return reading.without_skipped(format_of)


READERS: dict[str, Callable[[Reading], FormatOf]] = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "w4afp8": _w4afp8,
    "fbgemm_fp8": _fixed(dense=_FBGEMM_FP8, experts=_FBGEMM_FP8),
    "mxfp4": _fixed(dense=None, experts=formats.MXFP4),
    "mxfp8": _fixed(dense=_STORED_MXFP8, experts=_STORED_MXFP8),
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "quark": _quark,
}
