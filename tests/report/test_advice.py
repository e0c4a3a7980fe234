"""Advice on made-up rows, against answers worked out by hand."""

import math

import pytest
from queues import true_rate_at_fixed_service
from support import read_table

from infersweep.advice.config import Advise
from infersweep.advice.table import advise
from infersweep.studies.handover import MatmulRow
from infersweep.studies.serving.rows import ServingRow

WORKLOAD = {"isl": 1950, "osl": 101, "ttft_ms": 300, "itl_ms": 30, "requests_per_s": 20}


def answers(folder, study, rows, **wanted):
    serving = [ServingRow(**row) for row in rows if study == "serving"]
    matmul = [MatmulRow(**row) for row in rows if study == "matmul"]
    advise(Advise(**wanted), lambda study: {"serving": serving, "matmul": matmul}.get(study, []), folder)
    return read_table(folder / "tables/advice.csv")


def sweep(**cells):
    """TTFT is 0.1 ms for each token, give or take 10%. A stream adds 0.5 ms at 1,000 tokens, and 1.5 at 3,000."""
    shared = {"name": "a", "status": "ok", "kind": "measured", "num_gpus": 2, "max_kv_tokens": 10**6, **cells}
    rows = [
        {"phase": "prefill", "isl": isl, "ttft_ms": isl / 10, "ttft_low_ms": isl * 0.09, "ttft_high_ms": isl * 0.11}
        for isl in (1000, 2000, 4000)
    ]
    for context, slope in ((1000, 0.5), (3000, 1.5)):
        point = {"phase": "decode", "isl": context - 64, "context_length": context}
        rows += [point | {"achieved_concurrency": streams, "itl_ms": 10 + slope * streams} for streams in (1, 8, 32)]
    return [shared | row for row in rows]


def test_a_deployment_is_sized_between_its_points(tmp_path):
    longest, streams, gpus = answers(tmp_path, "serving", sweep(), **WORKLOAD)
    assert (longest["answer"], longest["low"], longest["high"]) == ("3000", "2727", "3333")
    assert (streams["answer"], streams["limited_by"]) == ("20", "itl_ms")
    # Never idle, a replica would spend 195 ms on a prompt and 100 x 30 / 20 ms on its reply: 6.9 replicas of two GPUs.
    assert 14 <= int(gpus["low"]) < int(gpus["answer"]) == int(gpus["high"])
    assert gpus["kind"] == "estimated"


@pytest.mark.parametrize("percentile", [50, 99])
def test_the_gpus_allow_for_the_queue(tmp_path, percentile):
    """One request at a time, in 200 ms each. A limit of 600 ms lets it wait for two others."""
    rows = [
        row | {"slots": 1, "ttft_low_ms": None, "ttft_high_ms": None} for row in sweep() if row["phase"] == "prefill"
    ]
    wanted = {"isl": 2000, "osl": 1, "ttft_ms": 600, "requests_per_s": 200, "percentile": percentile}
    _, gpus = answers(tmp_path, "serving", rows, **wanted)
    needed = 2 * 200 * 0.2 / true_rate_at_fixed_service(2, percentile)
    assert int(gpus["low"]) <= needed <= int(gpus["answer"])
    assert int(gpus["finding"].split("needs ")[1].split()[0]) == pytest.approx(needed / 2, rel=0.1)


def test_memory_can_be_the_limit(tmp_path):
    _, streams, _ = answers(tmp_path, "serving", sweep(max_kv_tokens=21_000), **WORKLOAD)
    assert (streams["answer"], streams["limited_by"]) == ("10", "memory")
    *_, gpus = answers(tmp_path, "serving", sweep(max_kv_tokens=4200), **WORKLOAD | {"ttft_ms": 5000, "itl_ms": 900})
    assert gpus["limited_by"] == "memory"
    # Two requests fit. Together they take 2 x 195 ms of prefill, and 100 steps of 12 ms.
    assert int(gpus["answer"]) > 2 * 20 * (0.195 + 0.6)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            {"ttft_ms": 9000, "itl_ms": 900, "requests_per_s": 1},
            [("4000", "longest prompt tested"), ("32", "highest tested"), ("2", "above the sweep's 32")],
        ),
        ({"isl": 5000}, [("3000", "up to"), ("unknown", "Add 5000 to decode.isl"), ("unknown", "Add 5000 to isl")]),
        ({"ttft_ms": 50, "itl_ms": 5}, [("none", "takes 100 ms"), ("none", "takes 11.0 ms"), ("none", "takes 195 ms")]),
    ],
)
def test_nothing_is_extrapolated(tmp_path, change, expected):
    for row, (answer, words) in zip(answers(tmp_path, "serving", sweep(), **WORKLOAD | change), expected, strict=True):
        assert row["answer"] == answer
        assert words in row["finding"]


def test_a_longer_contexts_short_grid_does_not_cap_the_answer(tmp_path):
    """Latency is 10 ms, and 1 ms for each 2,000 cached tokens. The cache holds 96,000."""
    rows = [row for row in sweep(max_kv_tokens=96_000) if row["phase"] == "prefill"]
    for context in (1000, 8000):
        point = rows[0] | {"phase": "decode", "isl": context, "context_length": context}
        for streams in (1, 96_000 // context):
            rows.append(point | {"achieved_concurrency": streams, "itl_ms": 10 + streams * context / 2000})
    assert answers(tmp_path, "serving", rows, **WORKLOAD | {"itl_ms": 50})[1]["answer"] == "40"


def test_an_emulated_sweep_gets_no_advice(tmp_path):
    assert {row["answer"] for row in answers(tmp_path, "serving", sweep(kind="emulated"), **WORKLOAD)} == {"unknown"}


@pytest.mark.parametrize(
    ("recipes", "answer"),
    [
        ({"int8wo": (1.5, 40), "int4wo-32": (3, 20), "int8dq": (1.2, 35)}, "int8wo"),
        ({"int8wo": (1.5, 40), "int8dq": (1.45, 35)}, "no clear winner"),
        ({"int8wo": (1.03, 40)}, "no clear winner"),
        ({"int8wo": (0.5, 40), "mxfp8": (4, 30)}, "baseline"),
        ({"int8wo": (1.5, 40), "baseline+2:4": (2, 50)}, "int8wo"),
        ({"mxfp8": (4, 30)}, "unknown"),
    ],
)
def test_the_fastest_recipe_is_accurate_measured_and_clearly_ahead(tmp_path, recipes, answer):
    shape = {"name": "a", "shape_name": "custom", "m": 1, "k": 8, "n": 8, "status": "ok"}
    rows = [
        shape
        | dict(zip(("quantization", "sparsity"), name.split("+"), strict=False))
        | {"speedup": speedup, "speedup_low": speedup * 0.95, "speedup_high": speedup * 1.05, "sqnr_db": sqnr_db}
        | {"kind": "emulated" if name == "mxfp8" else "measured", "pruning_sqnr_db": 9 if "+" in name else math.inf}
        for name, (speedup, sqnr_db) in recipes.items()
    ]
    assert [row["answer"] for row in answers(tmp_path, "matmul", rows, min_sqnr_db=25)] == [answer]
