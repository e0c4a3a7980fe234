"""The results of load tools, and llama-bench's other formats. Real files' expected figures are worked out by hand."""

import json
import shutil
import subprocess

import pytest
from boards import MODEL, QUANTIZATION, SPEED, rank
from quirky_server import MODEL as SERVED_MODEL
from quirky_server import Quirky, serving, write_tokenizer
from support import read_table, run_inline

from infersweep.cli import main
from infersweep.outputs.tables import write_table

TPOT = "Per Token (s)"


@pytest.fixture
def tools(samples):
    return samples / "leaderboard/load_tools"


def rank_files(folder, *paths, expect=0):
    return rank(folder, {"sources": [str(path) for path in paths]}, expect)


def rank_json(folder, *results):
    for place, result in enumerate(results):
        (folder / f"{place}.json").write_text(json.dumps(result))
    return rank_files(folder, *(folder / f"{place}.json" for place in range(len(results))))


def in_ms(row, *columns):
    return [pytest.approx(float(row[column]) * 1e3, rel=0.005) for column in columns]


def vllm(tpot_ms=10, isl=128, osl=128, count=500, **others):
    totals = {"total_input_tokens": round(isl * count), "total_output_tokens": round(osl * count)}
    figures = {"output_throughput": 1000, "median_tpot_ms": tpot_ms, "median_ttft_ms": 80}
    return (
        {"model_id": "a/one", "num_prompts": count, "completed": count, "request_rate": "inf"}
        | totals
        | figures
        | others
    )


def test_three_deployments_under_one_test_share_a_ranking(samples, tmp_path):
    board, _, _ = rank_files(tmp_path, samples.parent / "faults/inputs/vllm-groups-split/*.json")
    assert [(row["rank"], round(float(row[SPEED]))) for row in board] == [("1", 126), ("2", 114), ("3", 92)]
    assert "1p3d.json) leads" in (tmp_path / "results/summary.txt").read_text()


@pytest.mark.parametrize(
    "other",
    [
        {"count": 4},
        {"osl": 2048},
        {"osl": 132},
        {"isl": 1000},
        {"request_rate": 4.0},
        {"max_concurrency": 8},
        {"burstiness": 0.5},
        {"ramp_up_strategy": "linear", "ramp_up_start_rps": 1, "ramp_up_end_rps": 9},
    ],
    ids=str,
)
def test_runs_of_different_tests_never_share_one(tmp_path, other):
    board, _, _ = rank_json(tmp_path, vllm(), vllm(20, **other), vllm(30, isl=139.5, model_id="b/other-tokenizer"))
    assert sorted((row[TPOT], row["rank"]) for row in board) == [("0.01", "1"), ("0.02", "1"), ("0.03", "2")]


def test_small_steps_in_length_do_not_chain_two_tests_together(tmp_path):
    board, _, _ = rank_json(tmp_path, *(vllm(osl=length + 0.1) for length in (100, 120, 144, 173)))
    assert len({row["workload"] for row in board}) == 2


def test_the_files_own_count_of_failures_decides(tmp_path):
    fewer_prompts_than_asked = vllm(count=300, num_prompts=1000, failed=0)
    board, failures, _ = rank_json(tmp_path, fewer_prompts_than_asked, vllm(20, failed=100))
    assert [row[TPOT] for row in board] == ["0.01"]
    assert failures[0]["reason"].startswith("100 of 600 requests failed")


def test_empty_replies_are_kept_out_of_ttft_and_flagged(tools, tmp_path):
    (row,), (failed,), _ = rank_files(tmp_path, tools / "vllm_detailed*")
    assert in_ms(row, "ttft_s") == [956]
    assert (row[QUANTIZATION], row["rank"]) == ("FP8", "")
    assert row["flag"].startswith("379 of its 1,000 completed requests are empty")
    assert f"Warning: {tools}/vllm_detailed_405b_16qps.json: 379" in (tmp_path / "results/summary.txt").read_text()
    assert failed["reason"].startswith("983 of 1,000 requests failed. aiohttp")


def test_a_tpot_that_contradicts_the_latencies_is_worked_out_again(tools, tmp_path):
    (row,), _, _ = rank_files(tmp_path, tools / "inference_perf*")
    assert in_ms(row, TPOT, "ttft_s") == [(1021.3 - 50.5) / 61.3, 44.5]
    assert "stated as 7.52 ms" in row["flag"]


def test_guidellms_itl_is_the_tpot(tools, tmp_path):
    board, _, _ = rank_files(tmp_path, tools / "guidellm*")
    assert [row["rank"] for row in board] == ["1"] * 5
    assert not any(row["flag"] for row in board)
    (alone,) = (row for row in board if "synchronous" in row["workload"])
    assert (alone[MODEL], *in_ms(alone, TPOT, "ttft_s", "End-to-End (s)")) == ("Qwen/Qwen2.5-0.5B", 2.107, 11.96, 889)
    (mock,) = (row for row in board if "rate 2/s" in row["workload"])
    assert in_ms(mock, TPOT) == [1.046]  # Its own TPOT, with TTFT in it, is 2.38.


def test_aiperfs_itl_is_the_tpot_and_its_records_agree_with_its_summary(tools, tmp_path):
    (records, summary), _, _ = rank_files(tmp_path, tools / "aiperf*/*")
    assert (summary[MODEL], *in_ms(summary, TPOT, "itl_s", "ttft_s")) == ("Qwen/Qwen3-0.6B", 18.52, 18.40, 35.5)
    assert "64 requests, concurrency 2, 100 in, 200 out" in summary["workload"]
    assert "10 recorded requests, up to 2 at once" in records["workload"]
    assert float(records[TPOT]) == pytest.approx(float(summary[TPOT]), rel=0.05)


def test_aiperfs_newer_settings_name_the_test_too(tmp_path):
    def summary(rate):
        settings = {
            "models": {"items": [{"name": "a/one"}]},
            "datasets": [{"prompts": {"isl": {"mean": 128.0}, "osl": {"mean": 32.0}}}],
            "phases": [{"name": "profiling", "type": "poisson", "requests": 20, "rate": rate}],
        }
        figures = {name: {"unit": "ms", "p50": 10} for name in ("request_latency", "inter_token_latency")}
        return {"input_config": settings, "request_count": {"avg": 20.0}, "error_request_count": None} | figures

    board, _, _ = rank_json(tmp_path, summary(4.0), summary(8.0))
    assert [(row[MODEL], row["rank"]) for row in board] == [("a/one", "1")] * 2
    assert "20 requests, poisson, rate 4/s, 128 in, 32 out" in board[0]["workload"]


def test_sglang_without_a_tpot_gets_one_that_is_marked_as_estimated(tools, tmp_path):
    board, _, _ = rank_files(tmp_path, tools / "sglang*")
    assert [row["rank"] for row in board].count("1") == 13  # One test was run twice.
    (row,) = (row for row in board if "rate 1/s" in row["workload"])
    assert in_ms(row, TPOT, "itl_s") == [(7840.6 - 85.7) / (160347 / 300 - 1), 13.64]
    assert "estimated" in row["note"]


def test_a_shared_board_of_served_runs_reads_back_as_it_was(samples, tools, tmp_path):
    sources = [
        samples.parent / "faults/inputs/vllm-groups-split/*.json",
        tools / "inference_perf*",
        tools / "guidellm*",
    ]
    board, _, _ = rank_files(tmp_path, *sources)
    theirs = shutil.copy(tmp_path / "results/tables/leaderboard.csv", tmp_path / "theirs.csv")
    for again in (rank_files(tmp_path, theirs)[0], rank_files(tmp_path, theirs, *sources)[0]):
        assert [row | {"source": ""} for row in again] == [row | {"source": ""} for row in board]


def test_our_own_load_tests_are_ranked_in_their_run_and_from_their_table(tmp_path):
    with serving(Quirky(token_s=0.002)) as fast, serving(Quirky(token_s=0.02)) as slow:
        entry = {"model": SERVED_MODEL, "tokenizer": write_tokenizer(tmp_path), "traffic": {"isl": 20, "osl": 4}}
        entry |= {"concurrency": [4], "requests": 40}
        entries = [entry | {"name": "slow", "url": slow}, entry | {"name": "fast", "url": fast}]
        run_inline(tmp_path, {"load": entries, "leaderboard": {}})
    points = {row["name"]: row for row in read_table(tmp_path / "results/tables/load.csv")}
    own = read_table(tmp_path / "results/tables/leaderboard.csv")
    theirs, _, _ = rank_files(tmp_path, shutil.copy(tmp_path / "results/tables/load.csv", tmp_path / "theirs.csv"))
    for board, kind in ((own, "measured"), (theirs, "imported")):
        assert [(row["Experiment 🧪"], row["rank"], row["kind"]) for row in board] == [
            ("fast", "1", kind),
            ("slow", "2", kind),
        ]
        assert in_ms(board[1], TPOT) == [float(points["slow"]["tpot_p50_ms"])]


def test_runs_are_rows_of_the_results_and_compare_sees_a_slower_one(tmp_path):
    for night, tpot_ms, osl in (("old", 10, 610.1), ("new", 13, 670.1)):
        (tmp_path / night).mkdir()
        rank_json(tmp_path / night, vllm(tpot_ms, osl=osl), vllm(20, osl=640.1))
    rows = read_table(tmp_path / "old/results/results.csv")
    assert [row["value"] for row in rows if row["metric"] == "decode_tokens_per_s"] == ["100", "50"]
    assert main(["compare", str(tmp_path / "old/results"), str(tmp_path / "new/results")]) == 1
    changes = read_table(tmp_path / "new/results/tables/compare.csv")
    assert [(row["verdict"], row["case"], row["metric"]) for row in changes if row["verdict"] == "regression"] == [
        ("regression", "a/one (vllm bench serve), 0.json", "decode_tokens_per_s")
    ]


def compared(tmp_path, old, new):
    """Each night is its files, by their names."""
    for night, files in (("old", old), ("new", new)):
        (tmp_path / night).mkdir()
        for name, result in files.items():
            (tmp_path / night / name).write_text(json.dumps(result))
        rank_files(tmp_path / night, tmp_path / night / "*.json")
    code = main(["compare", str(tmp_path / "old/results"), str(tmp_path / "new/results")])
    return code, {row["verdict"] for row in read_table(tmp_path / "new/results/tables/compare.csv")} - {"unchanged"}


ALL_FAILED = vllm(count=0, failed=500, median_tpot_ms=float("nan"), output_throughput=None)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a.json": vllm()}, {"a.json": ALL_FAILED}, (1, {"newly failing"})),
        ({"a.json": ALL_FAILED}, {"a.json": ALL_FAILED}, (0, set())),
        ({"a.json": vllm(isl=224.9)}, {"b.json": vllm(30, isl=225.1)}, (1, {"regression"})),
        ({"a.json": vllm()}, {"a.json": vllm(30, isl=4000)}, (0, {"not comparable"})),
        ({"a.json": vllm()}, {"a.json": vllm(30, count=4)}, (2, {"added", "removed"})),
        (
            {"x-20260301-020000.json": vllm(10), "y-20260301-021000.json": vllm(20)},
            {"x-20260302-020007.json": vllm(30), "y-20260302-021009.json": vllm(20)},
            (1, {"regression"}),
        ),
    ],
    ids=["all failed", "failed before", "rounding", "other lengths", "another test", "dated names"],
)
def test_compare_matches_a_run_with_the_same_test_of_the_night_before(tmp_path, old, new, expected):
    assert compared(tmp_path, old, new) == expected


def test_the_run_that_serves_most_is_named_beside_the_one_that_is_fastest_for_each_user(tmp_path):
    board, _, _ = rank_json(tmp_path, vllm(20, output_throughput=500), vllm(40, output_throughput=4000))
    assert [row["pareto"] for row in board] == ["True", "True"]
    assert "But a/one (1.json) serves the most" in (tmp_path / "results/summary.txt").read_text()


def test_a_markdown_row_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "a.md").write_text("| model | test | t/s |\n|---|---|---|\n| llama 8B Q8_0 | tg128 | 4")
    rank_files(tmp_path, tmp_path / "a.md", expect=1)
    assert "a.md, line 3" in (tmp_path / "results/summary.txt").read_text()


def test_an_emulated_timing_has_no_rank_and_never_leads(tmp_path):
    runs = [
        {"Model": "a/one", "Experiment": name, SPEED: speed, "kind": name}
        for name, speed in (("emulated", 90), ("measured", 5))
    ]
    write_table(tmp_path / "board.csv", [*runs[0], "machine", "workload"], runs)
    board, _, _ = rank_files(tmp_path, tmp_path / "board.csv")
    assert [(row["Experiment 🧪"], row["rank"]) for row in board] == [("measured", "1"), ("emulated", "")]
    assert "(emulated)" not in (tmp_path / "results/summary.txt").read_text()


def llama(**others):
    test = {"model_filename": "m-Q8_0.gguf", "cpu_info": "A CPU", "n_prompt": 0, "n_gen": 100, "avg_ns": 1e9}
    return test | {"n_gpu_layers": 99} | others


@pytest.mark.parametrize(
    ("settings", "machine"),
    [
        (
            {"gpu_info": "AMD Radeon RX 7900 XTX (RADV NAVI31), AMD Radeon Graphics (RADV RENOIR)"},
            "1xRadeon-RX-7900-XTX",
        ),
        ({"gpu_info": "Intel(R) UHD Graphics 770 (ADL-S GT1), NVIDIA GeForce RTX 3090"}, "1xRTX-3090"),
        ({"gpu_info": "llvmpipe (LLVM 15.0.7, 256 bits), NVIDIA A10, NVIDIA A10"}, "2xA10"),
        ({"gpu_info": "AMD Radeon 780M Graphics (RADV PHOENIX)"}, "1xRadeon-780M-Graphics"),
        ({"gpu_info": "NVIDIA A10, NVIDIA L4", "devices": "CUDA1"}, "1xL4"),
        ({"gpu_info": "NVIDIA A10", "n_gpu_layers": 0}, "A CPU"),
    ],
)
def test_only_the_gpus_that_did_the_work_name_the_machine(tmp_path, settings, machine):
    assert rank_json(tmp_path, llama(**settings))[0][0]["machine"] == machine


def test_rocm_and_vulkan_on_one_card_are_compared(samples, tmp_path):
    board, _, _ = rank_files(tmp_path, samples.parent / "faults/inputs/llama-bench-igpu/bench.json")
    assert [(row["rank"], row["Backend 🏭"]) for row in board] == [("1", "llama.cpp Vulkan"), ("2", "llama.cpp ROCm")]
    assert "(llama.cpp Vulkan) leads" in (tmp_path / "results/summary.txt").read_text()


def test_a_gguf_whose_experts_alone_are_quantized_is_not_called_unquantized(tmp_path):
    sizes = {"model_type": "gpt-oss 20B F16", "model_n_params": 20.9e9, "model_size": 13.8e9}
    named, unnamed = (llama(model_filename=f"gpt-oss-20b-{end}.gguf", **sizes) for end in ("mxfp4", "F16"))
    board, _, _ = rank_json(tmp_path, named, unnamed, llama(model_filename="m.gguf", model_type="llama 1B F16"))
    assert {row[QUANTIZATION] for row in board} == {"GGUF.MXFP4", "GGUF.5bit", "Unquantized"}


def test_llama_benchs_csv_markdown_and_logged_lines_are_read(samples, tmp_path):
    board, _, _ = rank_files(tmp_path, samples.parent / "faults/inputs/unread-result-formats/llama-bench*")
    assert sorted((row[SPEED], row["Prefill (s)"], row["device"], row[QUANTIZATION]) for row in board) == [
        ("125", "0.064", "gpu", "GGUF.Q4_K_M"),
        ("128", "", "gpu", "GGUF.Q4_K_M"),
        ("40", "0.5688889", "gpu", "GGUF.Q4_K_M"),
    ]


def test_the_real_llama_bench_gives_the_same_runs_in_each_format(engines, q8_gguf, tmp_path):
    command = [
        engines.parent / "llama.cpp/bin/llama-bench",
        "-m",
        q8_gguf,
        "-p",
        "4",
        "-n",
        "2",
        "-pg",
        "2,2",
        "-d",
        "0,2",
        "-r",
        "1",
        "-t",
        "1",
    ]
    for form in ("md", "csv"):
        ran = subprocess.run([*command, "-o", form, "-oe", "jsonl"], capture_output=True, text=True, check=True)
        (tmp_path / "form.txt").write_text(ran.stdout)
        (tmp_path / "stderr.txt").write_text(ran.stderr)
        board, expected = (rank_files(tmp_path, tmp_path / name)[0] for name in ("form.txt", "stderr.txt"))
        assert len(board) == 4
        for row, other in zip(board, expected, strict=True):
            assert [row[key] for key in ("workload", "device", QUANTIZATION)] == [other["workload"], "cpu", "GGUF.Q8_0"]
            for key in (SPEED, "Prefill (s)", "End-to-End (s)"):
                assert float(row[key] or 0) == pytest.approx(float(other[key] or 0), rel=0.02)


def test_a_table_of_no_known_kind_is_refused_with_the_kinds_that_are(tmp_path):
    (tmp_path / "a.csv").write_text("Metric,avg\nTime to First Token (ms),50\n")
    rank_files(tmp_path, tmp_path / "a.csv", expect=1)
    summary = (tmp_path / "results/summary.txt").read_text()
    assert "give the JSON" in summary
    assert "config.backend.model" not in summary
