import json
import time

import pytest

from infersweep.errors import InputError
from infersweep.inputs.fingerprints import digest, fingerprint
from infersweep.models.declared import read_declared
from infersweep.models.loading import config_fingerprint, load_inventory, read_config
from infersweep.models.sharding import share_per_card
from infersweep.models.storage import storage_of

GIB = 2**30
TINY = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
# For each layer: q and o, k and v, and the MLP.
MATRICES = 2 * (2 * 256 * 256 + 2 * 64 * 256 + 3 * 512 * 256)
ROWS = 2 * (2 * 256 + 2 * 64 + 2 * 512 + 256)
COLUMNS = 2 * (6 * 256 + 512)
BLOCKS = 2 * (2 * 4 + 2 * 2 + 3 * 8)
REST = 2 * 1000 * 256 + 5 * 256
MOE = TINY | {"model_type": "mixtral", "num_local_experts": 4}

FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = AWQ | {"quant_method": "gptq"}
BNB_4BIT = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
INT4_GROUPS = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
AWQ_BYTES = MATRICES / 2 + MATRICES / 128 * 2.5
NVFP4_BYTES = MATRICES / 2 + MATRICES / 16 + 4 * 14


def compressed(weights, targets=("Linear",), **keys):
    groups = {"group_0": {"weights": weights, "targets": list(targets)}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, **keys}


def mixed(layers, **keys):
    table = {name: {"quant_algo": algorithm} for name, algorithm in layers.items()}
    return {"quant_algo": "MIXED_PRECISION", "quantized_layers": table, **keys}


def quark(**weight):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}}


class Model:
    def __init__(self, path, at_load=None):
        self.inventory = load_inventory(str(path))
        self.storage = storage_of(self.inventory, "bfloat16", at_load)
        self.bytes = sum(self.storage.weight_bytes)
        self.notes = " ".join([*self.inventory.notes, *self.storage.notes])

    def quantized(self):
        """Each quantized module's format, by a short name."""
        pairs = zip(self.inventory.weights, self.storage.formats, strict=True)
        return {
            weight.name.removeprefix("model.layers.").removesuffix(".weight"): name for weight, name in pairs if name
        }

    def gib_per_card(self, tp, capability=None):
        sizes = self.storage.loaded_bytes(self.inventory, capability, tp)
        pairs = zip(self.inventory.weights, sizes, strict=True)
        return sum(size * share_per_card(self.inventory, weight, tp, tp) for weight, size in pairs) / GIB


@pytest.fixture
def model_of(tmp_path):
    def load(settings=None, *, config=TINY, files=None, at_load=None):
        block = {"quantization_config": settings} if settings else {}
        for name, content in {"config.json": config | block, **(files or {})}.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return Model(tmp_path, at_load)

    return load


@pytest.mark.parametrize(
    ("settings", "label", "number_format", "matrix_bytes"),
    [
        (AWQ, "awq", "int4", AWQ_BYTES),
        (GPTQ, "gptq", "int4", AWQ_BYTES + 4 * COLUMNS),
        (GPTQ | {"bits": 8, "group_size": -1}, "gptq", "int8", MATRICES + 3 * ROWS + 4 * COLUMNS),
        ({"quant_method": "fp8"}, "fp8", "fp8", MATRICES + 4 * 14),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.1"]}, "fp8", "fp8", 1.5 * MATRICES + 4 * 7),
        (FP8_BLOCKS, "fp8", "fp8", MATRICES + 4 * BLOCKS),
        ({"quant_method": "fbgemm_fp8"}, "fbgemm_fp8", "fp8", MATRICES + 4 * ROWS),
        ({"quant_method": "mxfp8"}, "mxfp8", "mxfp8", MATRICES + MATRICES / 32),
        (BNB_4BIT, "bitsandbytes", "nf4", MATRICES * 4.5 / 8),
        # The QLoRA paper's 0.127 bits for each weight.
        (BNB_4BIT | {"bnb_4bit_use_double_quant": True}, "bitsandbytes", "nf4", MATRICES * 4.126953125 / 8),
        ({"load_in_8bit": True}, "bitsandbytes", "int8", MATRICES + 4 * ROWS),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "fp8_per_channel_per_token", "fp8", MATRICES + 4 * ROWS),
        ({"quant_algo": "fp8_pb_wo"}, "fp8_pb_wo", "fp8", MATRICES + 4 * BLOCKS),
        ({"quant_algo": "W4A16_NVFP4"}, "w4a16_nvfp4", "nvfp4", NVFP4_BYTES),
        ({"quant_algo": "W4A16_AWQ", "group_size": 64}, "w4a16_awq", "int4", MATRICES / 2 + MATRICES / 16),
        (compressed(INT4_GROUPS), "compressed-tensors", "int4", MATRICES / 2 + MATRICES / 64),
        (compressed(INT4_GROUPS | {"symmetric": False}), "compressed-tensors", "int4", AWQ_BYTES),
        (compressed(INT4_GROUPS | {"type": "float", "group_size": 16}), "compressed-tensors", "nvfp4", NVFP4_BYTES),
        (quark(dtype="fp4", qscheme="per_group", group_size=32), "quark", "mxfp4", MATRICES / 2 + MATRICES / 32),
        (quark(dtype="fp8_e4m3", qscheme="per_tensor"), "quark", "fp8", MATRICES + 4 * 14),
    ],
)
def test_bytes_of_each_format(model_of, settings, label, number_format, matrix_bytes):
    model = model_of(settings)
    assert model.bytes == matrix_bytes + 2 * REST
    assert (model.storage.label, set(model.quantized().values())) == (label, {number_format})


def test_an_unquantized_model_has_nothing_to_say(model_of):
    model = model_of()
    assert (model.bytes, model.storage.label, model.storage.kv_dtype) == (2 * (MATRICES + REST), None, None)
    assert (model.notes, model.inventory.quantization) == ("", None)
    assert model.storage.obstacle(maker="ascend", capability=None, card_name="910B") is None


@pytest.mark.parametrize(
    ("name", "content", "matrix_bytes"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}, NVFP4_BYTES),
        (
            "hf_quant_config.json",
            {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head", "model.layers.1*"]}},
            1.5 * MATRICES + 7 * 4,
        ),
        ("quantize_config.json", {"bits": 4, "group_size": 128, "desc_act": False}, AWQ_BYTES + 4 * COLUMNS),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 64}, MATRICES / 2 + MATRICES / 64 * 2.5),
        ("quant_model_description_w8a16.json", {"model_quant_type": "W8A16"}, MATRICES + 8 * ROWS),
    ],
)
def test_a_file_beside_the_config_is_read_and_keys_the_result(model_of, tmp_path, name, content, matrix_bytes):
    model = model_of(files={name: content})
    assert (model.bytes, model.notes) == (matrix_bytes + 2 * REST, "")
    before = config_fingerprint(str(tmp_path))
    (tmp_path / name).write_text(json.dumps(content | {"edited": True}))
    assert config_fingerprint(str(tmp_path)) != before


def test_stored_results_keep_their_fingerprints(model_of, tmp_path):
    model_of(files={"tokenizer.json": {}})
    own = fingerprint(tmp_path / "config.json")
    assert config_fingerprint(str(tmp_path)) == own
    model_of(files={"hf_quant_config.json": {"quantization": {"quant_algo": "FP8"}}})
    assert config_fingerprint(str(tmp_path)) == digest([own, fingerprint(tmp_path / "hf_quant_config.json")])


@pytest.mark.parametrize("name", ["model.Q4_K_M.gguf", "adapter_config.json", "quant_config.json"])
def test_a_file_that_is_not_read_gives_a_note(model_of, tmp_path, name):
    model = model_of(files={name: {"other": 1}})
    assert (name in model.notes, model.bytes) == (True, 2 * (MATRICES + REST))
    assert config_fingerprint(str(tmp_path)) != fingerprint(tmp_path / "config.json")


@pytest.mark.parametrize("content", [{"w_bit": 8}, "{broken"])
def test_the_config_wins_over_a_file_that_disagrees(model_of, content):
    model = model_of({"quant_method": "fp8"}, files={"quant_config.json": content})
    assert (model.bytes, "quant_config.json" in model.notes) == (MATRICES + 4 * 14 + 2 * REST, True)


def test_a_hub_models_files_are_fetched_and_missed_only_if_its_name_promises_them(monkeypatch, tmp_path):
    def download(model, name):
        if name != "config.json" and model.startswith("offline/"):
            raise InputError("cannot be reached")
        if name in (served := {"config.json": TINY, "quantize_config.json": {"bits": 4}}):
            (tmp_path / name).write_text(json.dumps(served[name]))
            return tmp_path / name
        return None

    monkeypatch.setattr("infersweep.models.loading.model_file", download)
    monkeypatch.setattr("infersweep.models.declared.model_file", download)
    assert Model("offline/plain").storage.label is None
    with pytest.raises(InputError, match="cannot be reached"):
        Model("offline/tiny-GPTQ")
    assert Model("online/tiny").storage.label == Model("offline/tiny-GPTQ").storage.label == "gptq"


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"quantization_config": {"quant_method": "magic"}}, "'magic'"),
        ({"quantization_config": {"quant_algo": "W3A3"}}, "'W3A3'"),
        ({"quantization_config": {"quant_algo": "MIXED_PRECISION"}}, "quantized_layers"),
        ({"quantization_config": {"bits": 4, "group_size": 64}}, "no quant_method"),
        ({"quantization_config": quark(dtype="fp3")}, "'fp3'"),
        ({"quantize": "novel"}, "'novel'"),
        (
            {"quantization_config": {"quant_method": "compressed-tensors", "sparsity_config": {"format": "bitmask"}}},
            "sparsity_config",
        ),
    ],
)
def test_an_unknown_format_is_sized_unquantized_as_an_upper_bound(model_of, keys, word):
    model = model_of(config=TINY | keys)
    assert model.bytes == 2 * (MATRICES + REST)
    assert word in model.notes
    assert "upper bound" in model.notes


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"quantization_bit": 4}, "quantization_bit"),
        ({"quantize": "w8a8", "quantization_config": {"fa_quant_type": "FAQuant"}}, "fa_quant_type"),
        ({"quantization_config": GPTQ | {"modules_in_block_to_quantize": [["mlp.up_proj"]]}}, "modules_in_block"),
        ({"quantization_config": mixed({"model.layers.0.odd_proj": "FP8"})}, "odd_proj"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "none of this model's weights"),
    ],
)
def test_a_setting_that_has_no_effect_gives_a_note(model_of, keys, word):
    assert word in model_of(config=TINY | keys).notes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("awq", "quantization_config should be a JSON object"),
        ({"quant_method": "gptq"}, "key bits is missing"),
        (AWQ | {"bits": "four"}, "bits should be a whole number from 1 to 32, and is 'four'"),
        (AWQ | {"group_size": 1.5}, "group_size should be a whole number"),
        (AWQ | {"modules_to_not_convert": "lm_head"}, "modules_to_not_convert should be a list"),
        (FP8_BLOCKS | {"weight_block_size": [128, 0]}, "weight_block_size should be two whole numbers above 0"),
        (compressed({"type": "int"}), "key config_groups.group_0.weights.num_bits is missing"),
        (compressed(INT4_GROUPS, ignore=["re:("]), "ignore is no regular expression"),
        (mixed({}, quantized_layers={"lm_head": "FP8"}), "quantized_layers.lm_head should be a JSON object"),
        ({"quant_method": "bitsandbytes"}, "load_in_4bit should be true"),
    ],
)
def test_malformed_settings_name_the_file_and_the_key(model_of, settings, message):
    with pytest.raises(InputError, match=rf"config\.json.*{message}"):
        model_of(settings)


def test_mixed_precision_quantizes_only_what_it_lists(model_of):
    layers = {"model.layers.0.self_attn.q_proj": "FP8", "lm_head": "NVFP4", "mtp.fc": "FP8", "model.layers.2.x": "FP8"}
    model = model_of({"quant_algo": "MIXED_PRECISION"}, files={"hf_quant_config.json": {"quantization": mixed(layers)}})
    assert (model.quantized(), model.notes) == ({"0.self_attn.q_proj": "fp8", "lm_head": "nvfp4"}, "")
    assert model.bytes == 2 * (MATRICES + REST) - 256 * 256 + 4 - 256_000 * (2 - 9 / 16) + 4


def test_gptqs_dynamic_rules_change_and_skip_layers(model_of):
    model = model_of(GPTQ | {"dynamic": {r"+:.*\.0\.mlp\.up_proj": {"bits": 8}, "-:.*(mlp|[qkv]_proj)": {}}})
    assert model.quantized() == {"0.mlp.up_proj": "int8", "0.self_attn.o_proj": "int4", "1.self_attn.o_proj": "int4"}


def test_a_group_that_names_a_module_wins_over_one_for_its_class(model_of):
    settings = compressed(INT4_GROUPS)
    settings["config_groups"]["wide"] = {"weights": INT4_GROUPS | {"num_bits": 8}, "targets": ["re:.*down_proj"]}
    found = model_of(settings).quantized()
    assert (found["0.mlp.down_proj"], found["0.mlp.up_proj"]) == ("int8", "int4")


def each_expert(layer, parent="mlp", leaves=("gate_proj", "up_proj", "down_proj"), count=4):
    return [f"model.layers.{layer}.{parent}.experts.{index}.{leaf}" for index in range(count) for leaf in leaves]


FIRST_EXPERTS = {"0.mlp.experts.gate_up_proj", "0.mlp.experts.down_proj"}
NAMES_OF_EXPERTS = [
    each_expert(0),
    each_expert(0, "block_sparse_moe", ("w1", "w2", "w3")),
    ["model.layers.0.mlp.experts"],
    ["layers.0.ffn.experts"],
    ["language_model.model.layers.0.mlp.experts.gate_up_proj", "backbone.layers.0.mlp.experts.down_proj"],
]


@pytest.mark.parametrize("names", NAMES_OF_EXPERTS)
def test_a_table_finds_experts_however_it_names_them(model_of, names):
    model = model_of(mixed(dict.fromkeys(names, "NVFP4")), config=MOE)
    assert (set(model.quantized()), model.notes) == (FIRST_EXPERTS, "")


@pytest.mark.parametrize(
    "names",
    [
        *NAMES_OF_EXPERTS,
        ["model.layers.0.mlp.experts.*.gate_proj", "model.layers.0.mlp.experts.*.down_proj"],
        ["*.0.block_sparse_moe*"],
        [r"re:.*layers\.0\.mlp\.experts\.\d+\.(gate|up|down)_proj$"],
        [r"re:.*layers\.0\.block_sparse_moe\.experts\.\d+\.w[123]"],
    ],
)
def test_an_ignore_list_finds_experts_however_it_names_them(model_of, names):
    everything = set(model_of(compressed(INT4_GROUPS), config=MOE).quantized())
    model = model_of(compressed(INT4_GROUPS, ignore=[*names, "gate"]), config=MOE)
    assert (everything - set(model.quantized()), model.notes) == (FIRST_EXPERTS, "")


def test_experts_that_differ_are_sized_as_the_widest(model_of):
    layers = dict.fromkeys(each_expert(0), "NVFP4") | dict.fromkeys(each_expert(0, count=1), "FP8")
    model = model_of(mixed(layers | dict.fromkeys(each_expert(1, count=3), "FP8")), config=MOE)
    assert (model.quantized(), "upper bound" in model.notes) == (dict.fromkeys(FIRST_EXPERTS, "fp8"), True)
    assert "upper bound" in model_of(AWQ | {"ignore": each_expert(0, count=1)}, config=MOE).notes


@pytest.mark.parametrize(
    ("keys", "settings", "experts"),
    [
        ({"expert_dtype": "fp4"}, FP8_BLOCKS, "mxfp4"),
        ({}, FP8_BLOCKS | {"store_dtype": "mxfp4"}, "mxfp4"),
        ({}, {"quant_method": "w4afp8"}, "int4"),
        ({"expert_dtype": "fp4"}, FP8_BLOCKS | mixed({"layers.0.ffn.experts": "NVFP4"}, ignore=["*.attn.*"]), "nvfp4"),
    ],
)
def test_an_fp8_checkpoint_may_have_narrower_experts(model_of, keys, settings, experts):
    found = model_of(settings, config=MOE | keys).quantized()
    assert (found["0.self_attn.q_proj"], found["0.mlp.experts.down_proj"]) == ("fp8", experts)


def test_modelslim_gives_each_weight_its_own_type(model_of):
    description = {"model_quant_type": "W8A8", "group_size": "64", "kv_cache_type": "C8", "lm_head.weight": "FLOAT"}
    description |= {
        "model.layers.0.input_layernorm.weight": "W8A8",
        "model.layers.0.mlp.down_proj.weight": "FLOAT",
        "model.layers.0.mlp.up_proj.weight": "W4A8_DYNAMIC",
        "model.layers.0.mlp.up_proj.weight_scale": "W4A8_DYNAMIC",
        "model.layers.0.mlp.gate_proj.weight": "W8A8_MXFP8",
    }
    model = model_of(files={"quant_model_description.json": description})
    one = 512 * 256
    others = MATRICES - 3 * one + 8 * (ROWS - 256 - 2 * 512)
    assert model.bytes == 2 * one + (one / 2 + one / 64 * 8) + (one + one / 32) + others + 2 * REST
    assert (model.storage.label, model.storage.kv_dtype) == ("w8a8", "int8")
    assert model.notes == "Weights that the description does not list are taken to be w8a8."


def test_the_configs_quantize_picks_among_descriptions(model_of):
    assert model_of(config=TINY | {"quantize": "w8a8"}).bytes == MATRICES + 8 * ROWS + 2 * REST
    files = {
        "quant_model_description_w4a16.json": {"model_quant_type": "W4A16"},
        "quant_model_description_w8a8.json": {"model_quant_type": "W8A8", "kv_quant_type": "C8"},
    }
    model = model_of(config=TINY | {"quantize": "w8a8"}, files=files)
    assert (model.storage.kv_dtype, "w4a16.json is not read" in model.notes) == ("int8", True)


@pytest.mark.parametrize(
    ("settings", "kv_dtype"),
    [
        ({"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}, "fp8"),
        ({"quant_algo": None, "kv_cache_quant_algo": "FP8"}, "fp8"),
        ({"quant_algo": "FP8", "kv_cache_quant_algo": None}, None),
        ({"quant_algo": "FP8", "kv_cache_scheme": "FP8"}, "fp8"),
        (compressed(INT4_GROUPS, kv_cache_scheme={"num_bits": 8, "type": "float"}), "fp8"),
        (quark(dtype="fp8_e4m3") | {"export": {"kv_cache_group": ["*k_proj", "*v_proj"]}}, "fp8"),
        ({"kv_quant_type": "C8"}, "int8"),
    ],
)
def test_a_declared_kv_cache_is_found(model_of, settings, kv_dtype):
    model = model_of(settings)
    assert (model.storage.kv_dtype, model.notes) == (kv_dtype, "")


def test_a_kv_cache_of_another_kind_gives_a_note(model_of):
    model = model_of({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"})
    assert (model.storage.kv_dtype, "KV cache in nvfp4" in model.notes) == (None, True)


@pytest.mark.parametrize(
    ("at_load", "matrix_bytes"),
    [
        ("fp8", MATRICES + 4 * 14),
        ("fp8_per_channel", MATRICES + 4 * ROWS),
        ("fp8_per_block", MATRICES + 4 * BLOCKS),
        ("mxfp4", MATRICES / 2 + MATRICES / 32),
        ("nvfp4_weight_only", NVFP4_BYTES),
        ("experts_int8", 2 * MATRICES),
    ],
)
def test_quantizing_at_load(model_of, at_load, matrix_bytes):
    model = model_of(at_load=at_load)
    assert (model.bytes, model.storage.label) == (matrix_bytes + 2 * REST, at_load)


def test_a_quantized_checkpoint_is_not_quantized_again(model_of):
    assert model_of(FP8_BLOCKS, at_load="fp8").bytes == MATRICES + 4 * BLOCKS + 2 * REST
    with pytest.raises(InputError, match=r"already quantized \(awq\).*Leave quantization out"):
        model_of(AWQ, at_load="fp8")


@pytest.mark.parametrize(
    ("settings", "tps"),
    [
        # o_proj takes 256 inputs.
        (FP8_BLOCKS, [1, 2]),
        (AWQ | {"group_size": 64}, [1, 2, 4]),
        (GPTQ | {"group_size": -1}, [1, 2, 4, 8]),
        (FP8_BLOCKS | {"ignored_layers": ["self_attn"]}, [1, 2, 4]),
        ({"quant_method": "fp8"}, [1, 2, 4, 8]),
        (BNB_4BIT, [1]),
    ],
)
def test_tp_must_not_cut_through_a_block(model_of, settings, tps):
    model = model_of(settings)
    assert [tp for tp in (1, 2, 4, 8) if not model.storage.tp_misfit(model.inventory, tp, tp)] == tps


@pytest.mark.parametrize(
    ("settings", "older_vllm", "most_pieces"),
    [
        (FP8_BLOCKS, False, 16),
        (FP8_BLOCKS, True, 4),
        (AWQ, False, 16),
        (compressed(INT4_GROUPS), False, 4),
        ({"quant_method": "mxfp4"}, False, 64),
    ],
)
def test_vllm_splits_or_pads_the_blocks_of_some_experts(model_of, settings, older_vllm, most_pieces):
    model = model_of(settings, config=MOE)
    misfits = {2**n: model.storage.tp_misfit(model.inventory, 1, 2**n, older_vllm=older_vllm) for n in range(7)}
    assert max(pieces for pieces, misfit in misfits.items() if not misfit) == most_pieces


def test_mxfp4_experts_are_padded_to_their_kernels_tiles(model_of):
    model = model_of({"quant_method": "mxfp4"}, config=MOE)
    storage, inventory = model.storage, model.inventory
    # Eight pieces of 64 become 128 each.
    assert sum(storage.loaded_bytes(inventory, 8.0, 8)) - model.bytes == 2 * 4 * 3 * 512 * 256 * 17 / 32
    assert storage.loaded_bytes(inventory, 8.0, 4) == storage.weight_bytes
    assert storage.loaded_bytes(inventory, None, 8, maker="ascend") == storage.weight_bytes


@pytest.mark.parametrize(
    ("keys", "maker", "capability", "words"),
    [
        (FP8_BLOCKS, "nvidia", 8.0, None),
        (FP8_BLOCKS, "nvidia", 7.0, "needs compute capability 7.5"),
        (GPTQ, "nvidia", 7.0, None),
        ({"quant_algo": "FP8"}, "nvidia", 7.5, "needs compute capability 8.0"),
        ({"quant_algo": "NVFP4"}, "nvidia", 7.5, None),
        ({"quant_algo": "W4A8_AWQ"}, "nvidia", 9.0, "TensorRT-LLM"),
        ({"quant_method": "mxfp4"}, "nvidia", 7.5, "needs compute capability 8.0"),
        ({"quant_method": "mxfp4"}, "nvidia", None, None),
        ({"quant_method": "w4afp8"}, "amd", None, "ROCm"),
        (FP8_BLOCKS, "amd", None, None),
        ({"model_quant_type": "W8A8"}, "nvidia", 9.0, "ModelSlim"),
        ({"model_quant_type": "W8A8"}, "ascend", None, None),
        (FP8_BLOCKS, "ascend", None, "twice this size"),
        ({"quant_method": "mxfp4"}, "ascend", None, "only on the Ascend 950"),
        (AWQ, "ascend", None, "not known to run awq"),
        (AWQ, "tenstorrent", None, "not known to run awq"),
    ],
)
def test_a_card_that_cannot_run_the_format_is_named(model_of, keys, maker, capability, words):
    obstacle = model_of(keys, config=MOE).storage.obstacle(maker=maker, capability=capability, card_name="this card")
    assert words in obstacle if words else obstacle is None


def test_a_table_for_a_trillion_parameters_is_read_quickly(model_of):
    sizes = {"num_hidden_layers": 61, "num_local_experts": 384, "hidden_size": 7168, "intermediate_size": 2048}
    names = [name for layer in range(61) for name in each_expert(layer, count=384)]
    inventory = model_of(mixed(dict.fromkeys(names, "NVFP4")), config=MOE | sizes).inventory
    start = time.process_time()
    assert storage_of(inventory, "bfloat16").formats.count("nvfp4") == 2 * 61
    assert time.process_time() - start < 1


# Llama 3.1 8B has 6,979,321,856 weights in its layers' matrices, and 1,050,939,392 others.
@pytest.mark.parametrize(
    ("case", "matrix_bytes"),
    [
        ("fbgemm", 6_979_321_856),
        ("bitsandbytes", 6_979_321_856 * 4.127 / 8),
        ("modelopt-mixed", 2 * 6_979_321_856 - 4096 * 4096 - 14336 * 4096 * (2 - 9 / 16)),
    ],
)
def test_formats_that_were_refused_get_a_size(faults, case, matrix_bytes):
    model = Model(faults / "refused-quantizations" / case)
    assert model.bytes == pytest.approx(matrix_bytes + 2 * 1_050_939_392, rel=1e-3)


def test_modelslims_qwen3_32b_takes_32_gib(faults):
    model = Model(faults / "modelslim-description")
    assert (round(model.bytes / GIB, 1), model.storage.label, model.notes) == (32.0, "w8a8", "")


def test_mindies_c8_is_an_int8_cache(faults):
    model = Model(faults / "mindie-kv-c8")
    assert (model.storage.kv_dtype, model.inventory.kv_elements_per_token) == ("int8", 131_072)


def test_llama_405b_in_fbgemm_fp8_matches_vllms_log(model_of, shipped):
    # Meta leaves attention and the first and last layers wide. The log is of the first release, with 16 KV heads.
    config = read_config(str(shipped / "meta-llama--Meta-Llama-3.1-405B_config.json"))[0] | {"num_key_value_heads": 16}
    skipped = ["self_attn", "model.layers.0", "model.layers.125"]
    model = model_of({"quant_method": "fbgemm_fp8", "modules_to_not_convert": skipped}, config=config)
    assert model.gib_per_card(8) == pytest.approx(57.75, rel=0.002)


@pytest.mark.parametrize(
    ("size", "tp", "capability", "logged_gib"),
    [("120b", 1, 9.0, 64.38), ("120b", 1, 8.0, 65.97), ("20b", 2, 9.0, 7.01)],
)
def test_padded_gpt_oss_matches_vllms_logs(shipped, size, tp, capability, logged_gib):
    model = Model(shipped / f"openai--gpt-oss-{size}_config.json")
    assert model.gib_per_card(tp, capability) == pytest.approx(logged_gib, rel=0.015)


def test_nvidias_llama_declares_an_fp8_cache(shipped):
    storage = Model(shipped / "nvidia--Llama-3.1-70B-Instruct-FP8_config.json").storage
    assert (storage.label, storage.kv_dtype) == ("fp8", "fp8")


def test_deepseek_v3_in_fp8_stops_at_tp_16(shipped):
    model = Model(shipped / "deepseek-ai--DeepSeek-V3_config.json")
    assert model.storage.tp_misfit(model.inventory, 16, 16) is None
    assert "18432 is 576 on each card, which is no multiple of 128" in model.storage.tp_misfit(model.inventory, 32, 1)


@pytest.mark.slow
def test_every_shipped_quantization_is_read_in_full(shipped):
    configs = [path for path in shipped.glob("*_config.json") if "hf_quant" not in path.name]
    quantized = [path for path in configs if read_declared(str(path), read_config(str(path))[0], path)[0]]
    sized = 0
    for path in quantized:
        try:
            inventory = load_inventory(str(path))
        except InputError:  # Its structure is unknown, which other tests cover.
            continue
        storage = storage_of(inventory, "bfloat16")
        assert sum(storage.weight_bytes) < 0.6 * 2 * inventory.params, path.name
        assert not [note for note in storage.notes if "no expert_dtype" not in note], path.name
        sized += 1
    assert sized >= 40
