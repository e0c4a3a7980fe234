"""Writes a model in the compressed-tensors format, with its tokenizer and its plan."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme
from transformers.pytorch_utils import Conv1D

from infersweep.inputs.json_files import read_json_object
from infersweep.outputs.files import write_atomically
from infersweep.recipes.plans import PLAN_FILE, SavedPlan
from infersweep.studies.quantize.formats import Format
from infersweep.studies.quantize.rounding import Rounding, input_arguments, row_blocks, weight_arguments
from infersweep.studies.quantize.units import Matrix

# fmt: off
_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
    "vocab.json", "vocab.txt", "merges.txt", "spiece.model", "tekken.json", "chat_template.jinja", "chat_template.json",
)
# fmt: on


def why_not_savable(model: Any) -> str | None:
    if any(isinstance(module, Conv1D) for module in model.modules()):
        return "This model keeps its weights transposed, as GPT-2 does, and the saved format holds only linear layers."
    if any(weight.ndim == 3 and "expert" in name for name, weight in model.named_parameters()):
        return "This model's experts stay unquantized, and transformers cannot load such a mix in the saved format."
    return None


def save(model: Any, source: Path, roundings: Mapping[Matrix, Rounding], plan: SavedPlan, folder: Path) -> None:
    """`model` is the unquantized one, as it was loaded from the files in `source`."""
    state = model.state_dict()
    schemes: dict[tuple[Format, bool], Any] = {}
    for matrix, rounding in roundings.items():
        key = rounding.format, matrix.is_embedding
        scheme = schemes[key] = schemes.get(key) or _scheme(*key)
        scheme.targets += matrix.names
        tensors = _compressed(matrix, rounding, scheme)
        for place, name in enumerate(matrix.names):
            del state[f"{name}.weight"]
            # A quantized module's buffers, such as Gemma's embedding scale, are all expected in the file.
            state |= dict(model.get_submodule(name).named_buffers(prefix=name, recurse=False))
            # A tied head has its own scales, and takes its weight from the embedding.
            state |= {f"{name}.{part}": each.clone() for part, each in tensors.items() if not place or part != "weight"}
    model.save_pretrained(folder, state_dict=state)
    _keep_the_sources_files(source, plan.dtype, folder)
    if schemes:
        formats = {scheme.format for scheme in schemes.values()}
        linears = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
        config = QuantizationConfig(
            config_groups={f"group_{place}": scheme for place, scheme in enumerate(schemes.values())},
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            quantization_status="compressed",
            ignore=[name for name in linears if name not in plan.recipes],
        )
        ModelCompressor(quantization_config=config).update_config(str(folder))
    write_atomically(folder / PLAN_FILE, plan.model_dump_json(indent=1) + "\n")


def _keep_the_sources_files(source: Path, dtype: str, folder: Path) -> None:
    """An engine may have an older transformers, which misreads the config and tokenizer that ours would write."""
    for name in (name for name in _TOKENIZER_FILES if (source / name).is_file()):
        shutil.copyfile(source / name, folder / name)
    theirs, ours = (read_json_object(each / "config.json") for each in (source, folder))
    if theirs["model_type"] == ours["model_type"]:  # Of a multimodal model, only the language model is saved.
        own = {"dtype": dtype, "torch_dtype": dtype, "architectures": ours["architectures"]}
        write_atomically(folder / "config.json", json.dumps(theirs | own, indent=2))


def _scheme(stored: Format, is_embedding: bool) -> Any:
    if stored.is_packed(is_embedding):
        layout = "pack-quantized"
    else:
        layout = "naive-quantized" if is_embedding else f"{stored.type}-quantized"
    inputs = input_arguments(stored) if stored.quantizes_input else None
    return QuantizationScheme(targets=[], weights=weight_arguments(stored), input_activations=inputs, format=layout)


def _compressed(matrix: Matrix, rounding: Rounding, scheme: Any) -> dict[str, torch.Tensor]:
    """It is given weights that are rounded already, since it would divide in 16 bits and round some another way."""
    weight = torch.cat([rounding.rounded(matrix.weight, rows).cpu() for rows in row_blocks(matrix.weight)])
    given = {"weight": weight, "weight_scale": rounding.scale.float().cpu()}
    given |= {"weight_zero_point": rounding.zero_point.cpu()} if rounding.format.has_zero_point else {}
    tensors = BaseCompressor.get_value_from_registry(scheme.format).compress(given, scheme)
    return {name: each.contiguous() for name, each in (tensors | {"weight_scale": rounding.scale.cpu()}).items()}
