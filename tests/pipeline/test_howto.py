"""Runs each config of the README and the how-to page. Only the model, the server and the effort are replaced."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from batching_server import BatchingServer, Costs
from boards import MODEL as MODEL_COLUMN
from boards import SPEED
from every_study import write_model
from quirky_server import MODEL, serving
from support import QUICK, ROOT, read_table, run_inline

from infersweep.measuring.sampling import Budget
from infersweep.studies.opdumps.config import Synthetic
from infersweep.studies.opdumps.synthetic import write_synthetic
from infersweep.studies.quantize import speed

pytestmark = pytest.mark.howto

PAGES = "".join((ROOT / page).read_text() for page in ("README.md", "docs/howto.md"))
CONFIGS = dict(re.findall(r"^## ([^\n]+)\n(?:(?!^## ).)*?```yaml\n(.*?)```", PAGES, re.DOTALL | re.MULTILINE))
NIGHTLY = CONFIGS.pop("Run every night")
ANSWERS = {
    "How many replicas?": r"20 requests/s within p99 TTFT 500 ms, TPOT 30 ms needs \d+ replica",
    "Find the request rate that a server holds": r"chat (holds|may hold) .*requests/s",
    "Compare hardware before renting it": r"of dense-30b H100-SXM tp=\d, so plan for \d+ cards",
    "Make a model as small as its quality allows": "Ship the mixed plan of qwen",
    "Choose one recipe for a whole model": "decodes fastest within a KL of 0.02",
    "Find what a commit changed on a Tenstorrent device": "The kernels are unchanged",
    "Rank your machine among published runs": r"1xA10, batch 1, 256 in, 64 out: .* leads",
}
LESS_EFFORT = {
    "serving": {"samples": 2, "warmup": 0},
    "load": {"requests": 20, "search": {"max_requests": 60}},
    "generate": {"max_time_s": 0.01, "quality_tokens": 64},
    "quantize": {"tokens": 200},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("howto")))


def with_stand_ins(text, model, url):
    text = text.replace("Qwen/Qwen3-32B", str(ROOT / "config/demo/dense-30b.json"))
    config = yaml.safe_load(text.replace("Qwen/Qwen3-8B", model).replace("verify: true", "verify: {requests: 8}"))
    for study, keys in LESS_EFFORT.items():
        for entry in config.get(study, ()):
            server = {"url": url, "model": MODEL, "tokenizer": model, "api": "completions"} if "url" in entry else {}
            entry.update(keys | server)
    return config | ({"matmul": config["matmul"] | {"timing": QUICK}} if "matmul" in config else {})


@pytest.mark.parametrize("title", CONFIGS)
def test_a_config_gives_the_answer_that_its_page_promises(title, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(speed, "_BUDGET", Budget(0.5, 0.01))
    for seed, name in enumerate(("before.csv", "after.csv")):
        write_synthetic(Synthetic(layers=2, devices=1, seed=seed), tmp_path / name)
    published = f"{MODEL_COLUMN},{SPEED},Prefill (s),End-to-End (s)\na/one,21,1,4\na/two,63,1,2\n"
    (tmp_path / "llm-perf-leaderboard-1xA10.csv").write_text(published)
    fast = Costs(step_ms=0.5, padded_row_ms=0.01, cached_token_ms=0, prefill_token_ms=0.02, attention_pair_ms=0)
    with serving(BatchingServer(costs=fast)) as url:
        run_inline(tmp_path, with_stand_ins(CONFIGS[title], model, url))
    assert re.search(ANSWERS[title], (tmp_path / "results/findings.txt").read_text())


def test_the_nightly_job_measures_afresh_and_fails_on_the_night_of_a_regression(tmp_path):
    script = yaml.safe_load(NIGHTLY)["jobs"]["measure"]["steps"][-1]["run"]
    environment = os.environ | {"RUNS": "runs", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    codes = []
    for layers in (2, 3):
        (tmp_path / "nightly.yaml").write_text(f"opdumps: [{{name: a, synthetic: {{layers: {layers}, devices: 1}}}}]")
        codes.append(
            subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=environment).returncode
        )
    assert codes == [0, 1]
    _, latest = sorted(tmp_path.glob("runs/*"))
    assert read_table(latest / "tables/compare.csv")[0]["verdict"] == "regression"
    assert (latest / "plots/history/trends.png").exists()
