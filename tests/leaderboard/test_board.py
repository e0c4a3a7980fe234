"""The faults of LLM-Perf's table builder, each on made-up runs."""

import gzip
import json

import pytest
from boards import KERNEL, MODEL, NAME, QUANTIZATION, RAW, SCORE, SPEED, benchmark, rank, rank_runs, raw_csv
from support import read_table, run_inline

from infersweep.errors import InputError

OOM = 'Traceback (most recent call last):\n  File "a.py", line 1\ntorch.cuda.OutOfMemoryError: CUDA out of memory.\n'


def column(rows, name):
    return [row[name] for row in rows]


def test_the_order_is_score_then_speed_and_models_without_a_score_stay(tmp_path):
    runs = [benchmark(*each) for each in [("a/none", 99), ("a/low", 50), ("A/High", 5), ("A/High", 9), ("a/low", 60)]]
    board, _, _ = rank_runs(tmp_path, runs, "Model,Average ⬆️\na/high,70\na/low,30\n")
    assert [(row["rank"], row[MODEL], row[SPEED], row[SCORE]) for row in board] == [
        ("1", "A/High", "9", "70"),
        ("2", "A/High", "5", "70"),
        ("3", "a/low", "60", "30"),
        ("4", "a/low", "50", "30"),
        ("5", "a/none", "99", ""),
    ]


def test_duplicate_scores_and_repeated_runs_double_nothing(tmp_path):
    scores = "Model,Average,Precision\na/one,41,float16\na/one,55,4bit\na/one,42,bfloat16\na/one,,float32\n"
    board, _, _ = rank_runs(tmp_path, [benchmark(), benchmark(), benchmark(speed=20.01)], scores)
    assert [(row[SPEED], row[SCORE]) for row in board] == [("20.01", "42"), ("20", "42")]


def test_failed_runs_are_listed_by_cause_even_when_all_failed(tmp_path):
    nested = f"Traceback:\n  x\nChildProcessError: {OOM}"
    secret = "OSError: 401 for hf_" + "x" * 34
    runs = [benchmark("a/x", error=secret), benchmark("a/y", error=OOM), benchmark("a/z", batch=4, error=nested)]
    board, failures, _ = rank_runs(tmp_path, runs)
    assert not board
    assert [(row["cause"], row["runs_with_cause"], row["model"]) for row in failures] == [
        ("Out of memory", "2", "a/y"),
        ("Out of memory", "2", "a/z"),
        ("OSError", "1", "a/x"),
    ]
    assert column(failures, "reason")[1:] == [
        "torch.cuda.OutOfMemoryError: CUDA out of memory.",
        "OSError: 401 for hf_...",
    ]


def test_workloads_are_grouped_and_an_unknown_one_is_not_passed_off(tmp_path):
    runs = [benchmark(batch=16, speed=90), benchmark(batch=2), benchmark(speed=30), benchmark(speed=31)]
    runs[3]["config"]["scenario"]["input_shapes"]["batch_size"] = None
    board, _, _ = rank_runs(tmp_path, runs)
    assert [(row["workload"], row["rank"]) for row in board] == [
        (f"batch {batch}, 256 in, 64 out", "1") for batch in (1, 2, 16, "?")
    ]


@pytest.mark.parametrize(
    ("settings", "memory", "kind"),
    [
        ({}, "1000", "allocator peak"),
        ({"device": "cpu"}, "6000", "process RSS"),
        ({"device": "rocm"}, "1000", "allocator peak"),
        ({"device": "mps", "attn_implementation": None}, "1000", "allocator peak"),
        ({"memory": None}, "", ""),
    ],
)
def test_memory_follows_the_hardware_and_absent_figures_are_blank(tmp_path, settings, memory, kind):
    ((row,), _, _) = rank_runs(tmp_path, [benchmark(prefill=0.0004, **settings)])
    assert (row["Memory (MB)"], row["memory_kind"]) == (memory, kind)
    assert (row["Prefill (s)"], row["End-to-End (s)"], row["machine"]) == ("0.0004", "3.1504", "1xT4")
    assert row["Energy (tokens/kWh)"] == row["Per Token (s)"] == ""


LABELS = [
    ("bnb", {"load_in_8bit": True}, "BnB.8bit", "No Kernel"),
    ("bnb", {"load_in_4bit": True, "load_in_8bit": False}, "BnB.4bit", "No Kernel"),
    ("gptq", {"bits": 4, "use_exllama ": True, "version": 1}, "GPTQ.4bit", "GPTQ.ExllamaV1"),
    ("gptq", {"bits": 3, "version": 2}, "GPTQ.3bit", "GPTQ.ExllamaV2"),
    ("awq", {"bits": 4, "version": "gemv"}, "AWQ.4bit", "AWQ.GEMV"),
    ("awq", {"bits": 8, "version": "exllama", "exllama_config": {"version": 2}}, "AWQ.8bit", "AWQ.ExllamaV2"),
    ("torchao", {"quant_type": "int4_weight_only", "group_size": 128}, "torchao.4bit", "No Kernel"),
    (
        None,
        {"quant_method": "torchao", "quant_type": "int8_dynamic_activation_int4_weight"},
        "torchao.4bit",
        "No Kernel",
    ),
    (None, {"quant_method": "bitsandbytes", "_load_in_4bit": True}, "BnB.4bit", "No Kernel"),
    (None, {"quant_method": "aqlm"}, "aqlm", "No Kernel"),
    (None, {}, "Unquantized", "No Kernel"),
]


@pytest.mark.parametrize("chosen", [slice(None), slice(1)], ids=["mixed in one file", "8-bit bnb alone"])
def test_labels_are_the_same_from_a_csv_and_from_json(tmp_path, chosen):
    runs = [
        benchmark(speed=50 - place, quantization_scheme=scheme, quantization_config=options)
        for place, (scheme, options, _, _) in enumerate(LABELS[chosen])
    ]
    board, _, _ = rank_runs(tmp_path, runs)
    assert [(row[QUANTIZATION], row[KERNEL]) for row in board] == [each[2:] for each in LABELS[chosen]]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    assert rank(tmp_path, {"sources": [str(tmp_path / "runs.json"), str(tmp_path / RAW)]})[0] == board


def test_speedups_pair_only_runs_that_differ_in_nothing_else(tmp_path):
    def gptq(version, group=128):
        return {
            "quantization_scheme": "gptq",
            "quantization_config": {"bits": 4, "version": version, "group_size": group},
        }

    runs = [
        benchmark(speed=10, prefill=0.3),
        benchmark(speed=15, attn_implementation="sdpa"),
        benchmark(speed=70, attn_implementation="sdpa", torch_dtype="bfloat16"),
        benchmark(speed=80, attn_implementation="sdpa", torch_compile=True),
        benchmark(speed=90, attn_implementation="sdpa", batch=2),
        benchmark("a/two", 20, **gptq(1)),
        benchmark("a/two", 25, **gptq(2)),
        benchmark("a/two", 60, **gptq(2, group=32)),
    ]
    _, _, gains = rank_runs(tmp_path, runs)
    assert [(row["baseline"], row["candidate"], row["prefill_speedup"], row["decode_speedup"]) for row in gains] == [
        ("Eager", "SDPA", "3", "1.5"),
        ("GPTQ.ExllamaV1", "GPTQ.ExllamaV2", "1", "1.25"),
    ]


def test_the_pareto_front_does_not_take_a_quantized_runs_quality_on_trust(tmp_path):
    bnb = {"quantization_scheme": "bnb", "quantization_config": {"load_in_4bit": True}}
    runs = [
        benchmark("a/big", 10, name="best score", memory=900),
        benchmark("a/big", 9, name="slower", memory=900),
        benchmark("a/big", 12, name="quantized", memory=300, **bnb),
        benchmark("a/small", 8, name="worse in all", memory=950),
        benchmark("a/small", 40, name="fastest", memory=950),
        benchmark("a/unscored", 1, name="unknown quality", memory=990),
        benchmark("a/big", 99, name="no memory", memory=None),
    ]
    board, _, _ = rank_runs(tmp_path, runs, "Model,Average\na/big,70\na/small,30\n")
    assert {row[NAME] for row in board if row["pareto"] == "True"} == {
        "best score",
        "quantized",
        "fastest",
        "unknown quality",
    }
    assert [row[NAME] for row in board if row["pareto"] == ""] == ["no memory"]
    assert [row[NAME] for row in board if row["score_inherited"] == "True"] == ["quantized"]


def test_scores_on_two_scales_are_never_ranked_together(tmp_path):
    for name, score in (("old", 62.6), ("new", 13.6)):
        (tmp_path / name).mkdir()
        table = f"Model,Decode (tokens/s),Open LLM Score (%)\na/one,{score},{score}\n"
        (tmp_path / name / "llm-perf-leaderboard-1xT4.csv").write_text(table)
    board, _, _ = rank(tmp_path, {"sources": [str(tmp_path / "*/llm-perf-*.csv")]})
    assert column(board, SCORE) == ["", ""]
    assert "different scales" in (tmp_path / "results/summary.txt").read_text()


def test_a_corrupt_file_is_a_named_failure_that_costs_only_itself_and_is_not_cached(tmp_path):
    good, bad = tmp_path / RAW, tmp_path / "perf-df-pytorch-cuda-bnb-1xT4.csv"
    good.write_text(raw_csv([benchmark()]))
    whole = raw_csv([benchmark("a/two"), benchmark("a/three")])
    bad.write_text(whole[:-40])
    section = {"sources": [str(tmp_path / "*.csv")]}
    assert column(rank(tmp_path, section, expect=1)[0], MODEL) == ["a/one"]
    assert f"{bad}, line 3" in (tmp_path / "results/summary.txt").read_text()
    bad.write_text(whole)
    assert len(rank(tmp_path, section)[0]) == 3


def test_a_figure_that_is_not_one_is_listed_and_never_ranked(tmp_path):
    runs = [benchmark(), benchmark("a/text", prefill="fast"), benchmark("a/negative", prefill=-1)]
    board, failures, _ = rank_runs(tmp_path, runs)
    assert column(board, MODEL) == ["a/one"]
    assert column(failures, "reason") == ["report.prefill.latency.p50 is not a positive number."] * 2


SAVED = {
    "Excel in Germany": lambda runs: raw_csv(runs, sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "Unicode text": lambda runs: raw_csv(runs, sep="\t").encode("utf-16"),
    "gzip": lambda runs: gzip.compress(raw_csv(runs).encode()),
    "title and blank rows": lambda runs: f"Our runs\n\n{raw_csv(runs)}\n\n".encode(),
    "upper case": lambda runs: "\n".join(
        map(lambda f, s: f(s), (str.upper, str), raw_csv(runs).split("\n", 1))
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_raw_file_reads_the_same_however_it_was_saved(tmp_path, form):
    runs = [benchmark(speed=20.5), benchmark("a/two", error=OOM)]
    runs.append(benchmark(quantization_scheme="gptq", quantization_config={"bits": 4, "version": 2}))
    clean = rank_runs(tmp_path, runs)
    (tmp_path / RAW).write_bytes(SAVED[form](runs))
    assert rank(tmp_path, {"sources": [str(tmp_path / RAW)]}) == clean


def test_a_board_can_be_shared_and_read_back_and_a_name_stays_text(tmp_path):
    board, _, _ = rank_runs(tmp_path, [benchmark("=cmd|$x$", 20 / 3, batch=2), benchmark(batch=2)])
    assert board[1][MODEL] == "'=cmd|$x$"
    (tmp_path / "results/tables/leaderboard.csv").rename(tmp_path / "theirs.csv")
    for sources in (["theirs.csv"], [RAW, "theirs.csv"]):
        run_inline(tmp_path, {"leaderboard": {"sources": [str(tmp_path / name) for name in sources]}}, plots=True)
        again = read_table(tmp_path / "results/tables/leaderboard.csv")
        assert [row | {"source": ""} for row in again] == [row | {"source": ""} for row in board]
    assert len(list(tmp_path.glob("results/plots/leaderboard/1xT4-batch-2*_pareto.png"))) == 1


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({}, "nothing to rank"),
        ({"sources": ["absent.csv"]}, "'absent.csv' is not there"),
        ({"sources": ["absent-*.csv"]}, "nothing matches"),
        ({"sources": ["hf://datasets/owner"]}, "expected hf://datasets/OWNER"),
    ],
)
def test_a_source_that_cannot_exist_stops_the_run_before_any_job(tmp_path, section, words):
    with pytest.raises(InputError, match=words):
        rank(tmp_path, section)


def test_other_backends_and_quantized_checkpoints_are_not_labelled_unquantized(tmp_path):
    runs = {
        "Quantized.8bit": benchmark(speed=9, load_in_8bit=True),
        "Quantized": benchmark(speed=8, auto_quantization="avx512_vnni"),
        "AWQ": benchmark(speed=7, engine_args={"quantization": "awq"}),
        "GGUF.Q4_K_M": benchmark(speed=6, filename="m.Q4_K_M.gguf"),
        "GPTQ": benchmark("a/Llama-2-7B-GPTQ", speed=5),
        "Unquantized": benchmark("a/print8-int8er", speed=4, filename="m.f16.gguf", load_in_8bit=False),
    }
    assert column(rank_runs(tmp_path, list(runs.values()))[0], QUANTIZATION) == list(runs)


def test_a_setting_that_is_switched_off_makes_a_run_different(tmp_path):
    runs = [benchmark(), benchmark(speed=5, attn_implementation="sdpa")]
    runs[1]["config"]["scenario"]["generate_kwargs"]["use_cache"] = False
    board, _, gains = rank_runs(tmp_path, runs)
    assert (column(board, "settings"), gains) == (["", "generate_kwargs.use_cache=false"], [])


def test_a_score_file_that_matches_nothing_is_pointed_out(tmp_path):
    rank_runs(tmp_path, [benchmark()], "Model,Average\n<a>a/one</a>,50\n")
    assert "names none of the models, such as a/one" in (tmp_path / "results/summary.txt").read_text()


def test_a_served_run_in_which_most_requests_failed_is_not_ranked(tmp_path):
    def served(completed, tpot_ms, output_tokens):
        totals = {"total_input_tokens": 8000 * completed, "total_output_tokens": output_tokens * completed}
        counts = {"num_prompts": 1000, "completed": completed, **totals}
        return {"model_id": "a/one", "output_throughput": 1, "median_tpot_ms": tpot_ms, **counts}

    (tmp_path / "runs.json").write_text(
        json.dumps([served(10, 10, 1000), served(990, 50, 998), served(1000, 40, 1000)])
    )
    board, failures, _ = rank(tmp_path, {"sources": [str(tmp_path / "runs.json")]})
    assert [(row["rank"], row[SPEED]) for row in board] == [("1", "25"), ("2", "20")]
    assert failures[0]["reason"].startswith("990 of 1,000 requests failed")


def test_a_starred_score_is_read_and_a_bad_optional_cell_costs_only_itself(tmp_path):
    (tmp_path / "board.csv").write_text("Model,Decode (tokens/s),Open LLM Score (%),Params (B)\na/one,5,70.47*,32B\n")
    ((row,), _, _) = rank(tmp_path, {"sources": [str(tmp_path / "board.csv")]})
    assert (row[SCORE], row["Params (B)"], row["note"]) == ("70.47", "", "Params (B) is not a number in the source.")
