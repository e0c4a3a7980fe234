"""Whole runs against loopback servers. Times are checked only against bounds that a busy host cannot break."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from quirky_server import TEMPLATE_TOKENS, Quirky, serving
from support import measure, read_table, records, run_inline, wait_for, write_config

from infersweep.cli import main
from infersweep.outputs.tables import write_table
from infersweep.servers import sender

SLOT_SERVER = [sys.executable, str(Path(__file__).parents[1] / "slot_server.py"), "{port}"]


def load(folder, server, entry, expect=0):
    with serving(server) as url:
        run_inline(folder, {"load": [entry | {"url": url}]}, expect=expect)
    return read_table(folder / "results/tables/load.csv")


def requests_of(folder, row):
    return pyarrow.parquet.read_table(folder / "results" / row["requests_file"]).to_pydict()


def capacities(folder):
    return read_table(folder / "results/tables/load_capacity.csv")


def test_an_open_loop_keeps_sending_while_the_server_queues_and_the_wait_is_in_the_ttft(basics, tmp_path):
    keys = {"rates": [100], "requests": 60, "slo": {"ttft_ms": 60_000}}
    (row,) = load(tmp_path, Quirky(delay_s=0.04, slots=1), basics | keys)
    requests = requests_of(tmp_path, row)
    assert requests["due_s"][-1] == pytest.approx(0.59)
    assert all(due <= sent for due, sent in zip(requests["due_s"], requests["sent_s"], strict=True))
    assert max(requests["ttft_ms"]) > 60 * 40 - 590
    assert (row["backlog"], row["slo_met"], float(row["achieved_per_s"]) < 30) == ("growing", "no", True)
    assert "Overload" in row["note"]
    assert [capacities(tmp_path)[0][name] for name in ("max_rate_per_s", "limited_by")] == ["0", "overload"]


def test_tokens_are_stamped_as_they_come(basics, tmp_path):
    (row,) = load(tmp_path, Quirky(token_s=0.2), basics | {"rates": [50], "requests": 10})
    assert float(row["tpot_p50_ms"]) == pytest.approx(200, rel=0.3)
    assert (row["ttft_p90_ms"], row["slo_met"]) == ("", "")


def test_a_closed_loop_has_just_its_users_in_flight(basics, tmp_path):
    server = Quirky(delay_s=0.1)
    (row,) = load(tmp_path, server, basics | {"concurrency": [5], "requests": 25})
    assert (server.peak_streams, row["requests"], row["concurrency"], row["rate_per_s"]) == (5, "25", "5", "")


def test_each_kind_of_failure_is_a_miss_and_none_is_retried(basics, tmp_path):
    faults = {429: "busy", 500: "error", "error event": "error", "no finish": "cut", "hang": "timeout", 400: "refused"}
    server = Quirky(script=[None, *faults])
    keys = {"concurrency": [1], "requests": 10, "timeout_s": 1.5, "slo": {"ttft_ms": 60_000, "percentile": 90}}
    (row,) = load(tmp_path, server, basics | keys)
    assert requests_of(tmp_path, row)["outcome"] == [*faults.values(), *["ok"] * 4]
    assert (row["status"], row["failed"], row["slo_met"], len(server.requests)) == ("ok", "6", "no", 11)
    assert "1 of 10 requests timed out" in row["note"]


def test_a_hung_server_costs_only_its_point_and_the_next_run_retries_that_alone(basics, tmp_path):
    class HangsUntilGreetedAgain(Quirky):
        greetings = 0

        async def _stream(self, request, response, body, tokens, acts):
            is_greeting = tokens == 24 + TEMPLATE_TOKENS
            self.greetings += is_greeting
            hangs = self.greetings == 1 and not is_greeting
            await super()._stream(request, response, body, tokens, {"hang"} if hangs else acts)

    server = HangsUntilGreetedAgain()
    entry = basics | {"rates": [50, 60], "requests": 2, "timeout_s": 0.5}
    with serving(server) as url:
        run_inline(tmp_path, {"load": [entry | {"url": url}]}, expect=1)
        first, second = read_table(tmp_path / "results/tables/load.csv")
        assert (first["status"], "hung" in first["reason"], second["status"]) == ("failed", True, "ok")
        server.requests.clear()
        run_inline(tmp_path, {"load": [entry | {"url": url}]})
    assert len(server.requests) == 1 + 2


def test_a_trace_is_replayed_with_its_lengths_at_its_own_pace_or_a_rates(basics, tmp_path):
    (tmp_path / "trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n7,30,2\n7.1,2,3\n7.4,50,4\n")
    server, entry = Quirky(), basics | {"traffic": {"trace": str(tmp_path / "trace.csv")}}
    for keys, rate, due_s in (({}, 5, [0, 0.1, 0.4]), ({"rates": [10]}, 10, [0, 0.05, 0.2])):
        (row,) = load(tmp_path, server, entry | keys)
        assert (float(row["rate_per_s"]), *requests_of(tmp_path, row)["due_s"]) == pytest.approx((rate, *due_s))
        assert sorted(body["max_tokens"] for body in server.requests[-3:]) == [2, 3, 4]
        assert sorted(len(prompt.split()) + TEMPLATE_TOKENS for prompt in server.prompts[-3:]) == [8, 30, 50]
        assert "1 prompt had to be lengthened" in row["note"]


def test_no_point_repeats_an_earlier_points_prefix(basics, tmp_path):
    server, traffic = Quirky(), {"isl": 60, "osl": 2, "shared_prefix": 20}
    load(tmp_path, server, basics | {"traffic": traffic, "concurrency": [1, 2], "requests": 5})
    starts = [tuple(prompt.split()[:20]) for prompt in server.prompts[1:]]
    assert (len(set(starts[:5])), len(set(starts[5:])), len({start[:3] for start in starts})) == (1, 1, 2)


def test_a_client_that_cannot_keep_up_says_so_and_does_not_blame_the_server(basics, tmp_path):
    (row,) = load(tmp_path, Quirky(), basics | {"rates": [100_000], "requests": 600, "slo": {"ttft_ms": 10}})
    assert ("Our client fell behind" in row["note"], row["slo_met"]) == (True, "unsure")
    assert capacities(tmp_path)[0]["limited_by"] == "client"


def test_sending_stops_when_too_many_requests_wait(basics, tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "MAX_IN_FLIGHT", 10)
    (row,) = load(tmp_path, Quirky(delay_s=1), basics | {"rates": [200], "requests": 5000})
    assert f"Sending stopped after {row['requests']} of 5,000" in row["note"]


def test_other_limits_and_prices_need_no_server(basics, tmp_path):
    entry = basics | {"rates": [20], "requests": 30, "slo": {"ttft_ms": 60_000, "percentile": 50}}
    with serving(Quirky(delay_s=0.1)) as url:
        run_inline(tmp_path, {"load": [entry | {"url": url}]})
    run_inline(tmp_path, {"load": [entry | {"url": url, "price_per_hour": 3.6, "num_gpus": 2}]})
    # Two cards cost 0.002 a second, in which 20 requests bring 80 tokens.
    assert float(capacities(tmp_path)[0]["cost_per_mtok"]) == pytest.approx(25)
    run_inline(tmp_path, {"load": [entry | {"url": url, "slo": {"ttft_ms": 10, "percentile": 50}}]})
    (row,) = read_table(tmp_path / "results/tables/load.csv")
    assert (row["goodput_per_s"], float(row["achieved_per_s"]) > 5) == ("0", True)


@pytest.mark.parametrize(
    ("server", "limits", "words"),
    [
        ({"delay_s": 0.02}, {"ttft_ms": 10}, "One request at a time already misses the limits"),
        ({"context": 35}, {"ttft_ms": 1000}, "too long for the server"),
    ],
)
def test_a_search_that_cannot_succeed_stops_at_once(basics, tmp_path, server, limits, words):
    rows = load(tmp_path, Quirky(**server), basics | {"rates": "search", "slo": limits}, expect="context" in server)
    (capacity,) = capacities(tmp_path)
    assert (len(rows), words in capacity["note"] + capacity["reason"]) == (1, True)


def test_a_key_that_is_refused_midway_fails_the_point_in_the_servers_words(basics, tmp_path):
    server = Quirky(script=[None, None, 401, 401])
    (row,) = load(tmp_path, server, basics | {"concurrency": [1], "requests": 2}, expect=1)
    assert "refused the credentials (HTTP 401" in row["reason"]


def test_a_search_starts_on_a_trace_with_a_coarse_clock_and_says_where_it_stopped(basics, tmp_path):
    lines = "".join(f"{index // 30},20,2\n" for index in range(300))
    (tmp_path / "trace.csv").write_text("Timestamp,Request tokens,Response tokens\n" + lines)
    keys = {"rates": "search", "slo": {"ttft_ms": 60_000}, "requests": 200, "search": {"max_requests": 130}}
    rows = load(tmp_path, Quirky(), basics | keys | {"traffic": {"trace": str(tmp_path / "trace.csv")}})
    assert [(row["status"], row["step"]) for row in rows] == [("ok", "0"), ("ok", "1")]
    note = capacities(tmp_path)[0]["note"]
    assert ("used up its budget" in note, "first 200 requests, of 300" in note) == (True, True)


def test_a_search_stops_at_requests_that_no_rate_could_serve(basics, tmp_path):
    keys = {"rates": "search", "slo": {"ttft_ms": 1000}, "traffic": {"isl": {"min": 32, "max": 90}, "osl": 2}}
    rows = load(tmp_path, Quirky(context=55), basics | keys, expect=1)
    assert "could not be served at all" in capacities(tmp_path)[0]["reason"]
    assert "too long for the server" in rows[0]["note"]


def test_a_launched_server_that_dies_under_load_costs_only_that_point(basics, tmp_path):
    launch = {"command": [*SLOT_SERVER, "--crash-at-streams", "3"]}
    entries = [basics | {"launch": launch, "concurrency": [1, 4], "requests": 12}]
    rows = measure(tmp_path, {"load": entries}, "--no-plots", study="load", expect=1)
    assert [row["status"] for row in rows] == ["ok", "failed"]
    assert 'exited with code 3. Its last words: "out of memory"' in rows[1]["reason"]


@pytest.mark.alone
@pytest.mark.slow
def test_a_killed_search_resumes_ranks_its_variants_and_is_compared(basics, tmp_path):
    # A request holds a slot for 10 ms, and 4 ms for each of 19 more tokens. So a slot serves 11.6 a second at most.
    entry = basics | {
        "launch": {"command": SLOT_SERVER, "matrix": {"slots": [2, 0, 8]}},
        "traffic": {"isl": 40, "osl": 20, "arrivals": "constant"},
        "slo": {"ttft_ms": 200, "percentile": 50},
        "rates": "search",
        "requests": 24,
        "search": {"precision": 2},
    }
    config = write_config(tmp_path, {"load": [entry]})
    command = [sys.executable, "-m", "infersweep", "measure", config, "--out", tmp_path / "results"]
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)

    def points():
        stored = records(tmp_path, "load")
        return {name: content for name, content in stored.items() if json.loads(content)["spec"]["role"] == "point"}

    wait_for(lambda: len(points()) >= 3)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    before = points()
    measure(tmp_path, {"load": [entry]}, study="load", expect=1)
    assert before.items() < points().items()

    best, second, broken = capacities(tmp_path)
    assert [(row["variant"], row["rank"]) for row in (best, second, broken)] == [
        ("slots=8", "1"),
        ("slots=2", "2"),
        ("slots=0", ""),
    ]
    assert "slots must be at least 1, got 0" in broken["reason"]
    for row, capacity in ((best, 93), (second, 23.3)):
        assert capacity / 3 < float(row["max_rate_low_per_s"]) <= capacity * 1.03
        assert float(row["max_rate_per_s"]) == pytest.approx(capacity, rel=0.35)
    plots = {path.stem for path in tmp_path.glob("results/plots/load/*.png")}
    assert plots == {"test_latency", "test_goodput", "test_timeline", "test_ranking"}

    # As if the other run's server had held a tenth of the rate.
    results = tmp_path / "results"
    (tmp_path / "slower").mkdir()
    rows = [row for row in read_table(results / "results.csv") if row["metric"] == "max_rate_per_s"]
    slower = [row | {end: float(row[end]) / 10 for end in ("value", "low", "high")} for row in rows]
    write_table(tmp_path / "slower/results.csv", list(rows[0]), slower)
    assert main(["compare", str(results), str(tmp_path / "slower")]) == 1
    verdicts = read_table(tmp_path / "slower/tables/compare.csv")
    assert [row["metric"] for row in verdicts if row["verdict"] == "regression"] == ["max_rate_per_s"] * 2


def test_llama_cpp_is_loaded_and_says_what_it_cached(engines, q8_gguf, tmp_path):
    launch = {"engine": "llama.cpp", "program": str(engines / "llama-server"), "weights": str(q8_gguf), "device": "cpu"}
    entry = {
        "name": "llama",
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "api": "completions",
        "launch": launch | {"args": "-c 512 -t 1", "matrix": {"parallel": [1]}},
        "traffic": {"isl": 32, "osl": 3, "shared_prefix": 24},
        "rates": [4],
        "requests": 8,
    }
    (row,) = measure(tmp_path, {"load": [entry]}, "--no-plots", study="load")
    assert (row["failed"], row["engine"], row["slots"], row["mean_output_tokens"]) == ("0", "llama.cpp", "1", "3")
    # The first request fills the cache, and the other seven find the prefix there.
    assert float(row["cache_hit_share"]) == pytest.approx(7 * 24 / (8 * 32), abs=0.01)
