"""A small config of every study that needs no download, and the part of its tables that no clock decides."""

import json
import sys

from boards import benchmark, raw_csv
from quirky_server import MODEL, write_tokenizer
from support import ROOT, matmul_config, read_table

COMPUTED = {
    "matmul": ("case", "status", "kind", "weight_bytes", "sqnr_db", "kernel"),
    "serving": ("case", "status", "kind", "prompt_tokens", "samples"),
    "generate": ("case", "status", "kind", "weight_bytes", "converted_layers", "top1_agreement"),
    "quantize": ("plan", "status", "kind", "weight_bytes", "chosen"),
    "leaderboard": ("Model 🤗", "Experiment 🧪", "machine", "workload", "Open LLM Score (%)"),
}


def light_config(folder):
    """The studies that run without torch. Its paths are relative to the folder."""
    (folder / "tokenizer").mkdir()
    write_tokenizer(folder / "tokenizer")
    for number in range(3):
        (folder / f"runs{number}.csv").write_text(raw_csv([benchmark(f"maker/model-{number}", 10 + number)]))
    launch = {"command": [sys.executable, str(ROOT / "tests/quirky_server.py"), "{port}"], "env": {"DELAY_S": "0.05"}}
    sweep = {"isl": [20, 40, 60, 80, 100], "samples": 6, "warmup": 0}
    return {
        "serving": [{"name": "launched", "model": MODEL, "tokenizer": "tokenizer", "launch": launch, **sweep}],
        "opdumps": [{"name": "dump", "synthetic": {"layers": 2, "devices": 2}}],
        "leaderboard": {"sources": ["runs*.csv"]},
    }


def write_model(folder):
    """A tiny one, with random weights."""
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4000, **sizes)).save_pretrained(folder)
    write_tokenizer(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


def whole_config(folder):
    config = light_config(folder) | matmul_config(["baseline", "int8wo"], [[1, 64, 64], [2, 64, 64]], device="cpu")
    write_model(folder / "model")
    short = {"device": "cpu", "prompt_tokens": 8, "new_tokens": 2, "max_time_s": 0.01}
    return config | {
        "memory": [{"name": "fleet", "model": "model", "device": "L4", "tp": [1, 2], "max_input_length": 1024}],
        "generate": [{"name": "tiny", "model": "model", "recipes": ["int8wo"], **short}],
        "quantize": [{"name": "tiny", "model": "model", "recipes": ["int8wo"], "device": "cpu", "tokens": 200}],
    }


def computed_rows(results, config):
    tables = {path.stem: read_table(path) for path in results.glob("tables/*.csv") if path.stem in config}
    return {
        study: [{column: row[column] for column in COMPUTED.get(study, row)} for row in rows]
        for study, rows in tables.items()
    }
