"""Loads a checkpoint with transformers' own code. The model's code is never run."""

from pathlib import Path
from typing import Any

import torch
import transformers

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.execution.host import version_of
from infersweep.inputs.hub import local_folder, model_file
from infersweep.inputs.json_files import read_json_object
from infersweep.measuring.devices import Device


def context_of(model: Any) -> int | None:
    config = model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)


class Pretrained:
    def __init__(self, model: str, may_be_quantized: bool = False) -> None:
        path = model_file(model, "config.json")
        if not path:
            raise CaseFailed(f"{model} has no config.json. Give a folder that save_pretrained wrote.")
        folder, self._raw = local_folder(model), read_json_object(path)
        self._source = str(folder or model)
        self.files = Path(path).parent
        """The folder of those that have been fetched."""
        self.revision = None if folder else Path(path).parent.name
        if self._raw.get("quantization_config") and not may_be_quantized:
            raise CaseFailed(f"{model} is already quantized, so it has no reference. Give the unquantized model.")
        if self._raw.get("model_type") not in transformers.CONFIG_MAPPING:
            raise CaseFailed(
                f"transformers {transformers.__version__} has no model_type {self._raw.get('model_type')!r}, and "
                "remote code is never run. Upgrade transformers, or use a copy of the model in a native format."
            )

    def dtype(self, chosen: str | None) -> tuple[str, str]:
        """The dtype, and where it comes from."""
        parts = (self._raw, self._raw.get("text_config") or {})
        stated = (str(part.get(key)).removeprefix("torch.") for part in parts for key in ("dtype", "torch_dtype"))
        own = next((each for each in stated if each in ("float32", "bfloat16", "float16")), None)
        return (chosen, "config") if chosen else (own, "checkpoint") if own else ("float32", "default")

    def tokenizer(self) -> Any:
        tokenizer = self._load(transformers.AutoTokenizer, "tokenizer")
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Without files, transformers makes an empty one.
            raise CaseFailed(f"{self._source} has no tokenizer. Save one in that folder.")
        return tokenizer

    def model(self, dtype: str, attention: str, device: Device) -> Any:
        if attention == "flash_attention_2" and (device.type != "cuda" or not version_of("flash-attn")):
            raise CaseSkipped("flash_attention_2 needs a CUDA GPU and the flash-attn package. Use sdpa.")
        config = self._load(transformers.AutoConfig, "config")
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
            config, "is_decoder", False
        )
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder or is_encoder:
            raise CaseFailed(
                f"{self._source} is a {config.model_type}, which transformers does not load as a causal language "
                "model. Give a decoder-only model, or this one's language model saved by itself."
            )
        has_sdpa = getattr(transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], "_supports_sdpa", False)
        if attention == "sdpa" and not has_sdpa:
            raise CaseSkipped(f"transformers has no sdpa attention for {config.model_type}. Use eager.")
        model, found = self._load(
            transformers.AutoModelForCausalLM,
            "weights",
            dtype=getattr(torch, dtype),
            # Always named, because a config.json can name a kernel to fetch from the Hub.
            attn_implementation=("sdpa" if has_sdpa else "eager") if attention == "auto" else attention,
            output_loading_info=True,
        )
        if missing := sorted(found["missing_keys"]):
            raise CaseFailed(
                f"{self._source} lacks {len(missing)} weights, such as {missing[0]}, and transformers would make "
                "them up. Give a whole language model."
            )
        return model.requires_grad_(False).eval().to(str(device))

    def _load(self, auto: Any, what: str, **options: Any) -> Any:
        try:
            return auto.from_pretrained(self._source, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            words = " ".join(str(error).split())[:300].rstrip(".")
            raise CaseFailed(f"The {what} of {self._source} cannot be loaded: {words}.") from None
