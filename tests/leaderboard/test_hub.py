"""The real huggingface_hub client, against a loopback stand-in for the Hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from boards import MODEL, SCORE, benchmark, raw_csv
from support import measure

REPO = "optimum-benchmark/llm-perf-leaderboard"
FILES = {
    "main": {
        "data/perf-df-pytorch-cuda-unquantized-1xT4.csv": raw_csv([benchmark("a/newest")]),
        "perf-df-pytorch-cuda-bnb-1xT4.csv": raw_csv([benchmark("a/root")]),
        "perf-df-gptq-1xT4.csv": raw_csv([benchmark("a/oldest")]),
        "llm-df.csv": "Model,Average ⬆️\na/oldest,50\n",
    },
    "broken": {"data/perf-df-pytorch-cuda-unquantized-1xT4.csv": "<html>Oops</html>"},
    "empty": {},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith(f"/api/datasets/{REPO}/tree/main"):
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0" * 40} for name in FILES["main"]]
            return self.reply(200, json.dumps(listing), {})
        revision, _, name = self.path.removeprefix(f"/datasets/{REPO}/resolve/").partition("/")
        if revision not in FILES:
            return self.reply(404, "", {"X-Error-Code": "RevisionNotFound"})
        commit = {"X-Repo-Commit": hashlib.sha1(revision.encode()).hexdigest()}
        if name not in FILES[revision]:
            return self.reply(404, "", commit | {"X-Error-Code": "EntryNotFound"})
        text = FILES[revision][name]
        return self.reply(200, text, commit | {"ETag": hashlib.sha1(text.encode()).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, text, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text.encode())}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        (tmp_path / "hardware.yml").write_text(
            "- {machine: 1xT4, description: A T4, hardware: cuda, "
            "subsets: [unquantized, bnb, gptq, awq], backends: [pytorch]}"
        )
        yield server
        server.shutdown()


def run(folder, expect=0, **section):
    board = measure(folder, {"leaderboard": section}, "--no-plots", study="leaderboard", expect=expect)
    return board, (folder / "results/summary.txt").read_text()


def test_every_layout_is_found_a_missing_file_is_named_and_nothing_is_fetched_twice(hub, tmp_path, monkeypatch):
    hardware = str(tmp_path / "hardware.yml")
    board, summary = run(tmp_path, hardware=hardware)
    assert [(row[MODEL], row[SCORE]) for row in board] == [("a/oldest", "50"), ("a/newest", ""), ("a/root", "")]
    assert "Warning: the board has nothing from perf-df-pytorch-cuda-awq-1xT4.csv" in summary
    hub.requests.clear()
    assert run(tmp_path, hardware=hardware)[0] == board
    assert not hub.requests

    # Another revision of the same machine is another source.
    board, summary = run(tmp_path, expect=1, hardware=hardware, revision="broken")
    assert not board
    assert "perf-df-pytorch-cuda-unquantized-1xT4.csv is not a leaderboard" in summary

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "offline").mkdir()
    board, summary = run(tmp_path / "offline", expect=1, hardware=hardware)
    assert len(board) == 3
    assert "and is not cached" in summary  # Offline, a file that is absent cannot be told from one never fetched.


def test_urls_may_be_globs_and_a_board_without_any_source_fails(hub, tmp_path):
    board, _ = run(tmp_path, sources=[f"hf://datasets/{REPO}/**/perf-df-pytorch-*.csv"])
    assert [(row[MODEL], row["machine"]) for row in board] == [("a/newest", "1xT4"), ("a/root", "1xT4")]
    assert "none of the sources gave a run" in run(tmp_path, 1, sources=[f"hf://datasets/{REPO}@empty/a.csv"])[1]
    assert "has no revision 'v9'" in run(tmp_path, 1, sources=[f"hf://datasets/{REPO}@v9/a.csv"])[1]
