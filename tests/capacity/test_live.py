"""From a sweep over HTTP to a load test, on a batching server that shares no code with the planner."""

import pytest
from batching_server import BatchingServer, Costs, Limits
from quirky_server import MODEL, serving, write_tokenizer
from support import measure_inline, read_table, records

pytestmark = pytest.mark.alone


@pytest.fixture
def entry(tmp_path):
    (tmp_path / "tokenizer").mkdir()
    return {"name": "prod", "model": MODEL, "tokenizer": write_tokenizer(tmp_path / "tokenizer"), "api": "completions"}


def test_a_mixed_point_finds_what_a_prompt_costs_the_streams(tmp_path, entry):
    costs = Costs(step_ms=8, prefill_token_ms=0.2, attention_pair_ms=0, mixed_step_ms=30, jitter=0)
    sweep = {"isl": [200], "samples": 6, "mixed": True, "decode": {"isl": [16], "osl": 16, "concurrency": [2]}}
    with serving(BatchingServer(costs=costs)) as url:
        rows = measure_inline(tmp_path, {"serving": [entry | sweep | {"url": url}]}, "serving")
    (mixed,) = (row for row in rows if row["phase"] == "mixed")
    assert float(mixed["stall_ms"]) == pytest.approx(200 * 0.2 + 30, rel=0.2)


@pytest.mark.slow
def test_the_load_test_wins_over_a_sweep_that_no_longer_holds(tmp_path, entry, plan):
    """The server takes 10 ms over a request while it is swept, and 40 ms from then on: 25 requests/s at the most."""
    server = BatchingServer(Limits(max_num_seqs=1), Costs(step_ms=0, prefill_token_ms=0.1, request_ms=0))
    # The first test then sends for two seconds, so one request more or less moves its rate by only about 0.5.
    wanted = {"slo": {"ttft_ms": 250, "percentile": 50}, "requests_per_s": 200, "verify": {"requests": 200}}
    with serving(server) as url:
        others = {"serving": [entry | {"url": url, "isl": [50, 100, 200], "samples": 6}]}
        measure_inline(tmp_path, others, "serving")
        server.engine.costs = Costs(step_ms=0, prefill_token_ms=0.4, request_ms=0)
        (row,), summary = plan({"serving": "prod", "max_num_seqs": 1}, others=others, plots=True, **wanted)
    assert (row["verified"], row["kind"]) == ("no", "measured")
    assert float(row["max_rate_low_per_s"]) < 25 < 50 < float(row["predicted_rate_per_s"])
    assert "was too high, and the measurement takes its place" in summary
    *_, first_test = read_table(tmp_path / "results/tables/capacity_points.csv")
    assert (first_test["measured_backlog"], first_test["measured_slo_met"]) == ("growing", "no")
    assert float(first_test["measured_achieved_per_s"]) < 26
    assert (tmp_path / "results" / first_test["requests_file"]).is_file()

    # The server is gone, and nothing needs it.
    stored = records(tmp_path, "capacity")
    assert plan({"serving": "prod", "max_num_seqs": 1}, others=others, **wanted)[0] == [row]
    assert records(tmp_path, "capacity") == stored


def test_a_load_test_that_fails_leaves_the_prediction_and_says_so(tmp_path, entry, plan):
    with serving(BatchingServer()) as url:
        others = {"serving": [entry | {"url": url, "isl": [50, 100], "samples": 3}]}
        measure_inline(tmp_path, others, "serving")
    (row,), summary = plan({"serving": "prod"}, others=others, verify=True, expect=1)
    assert (row["status"], row["verified"], row["kind"]) == ("ok", "unsure", "estimated")
    assert "Its load test failed" in summary
