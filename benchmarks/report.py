"""report.html with 10,000 synthetic matmul cases, in headless Chromium. Usage: FOLDER

One case is measured, and its figures are varied at random for the others. The target is 5 s to load and 0.5 s to sort.
"""

import random
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver

from infersweep.config import parse_config
from infersweep.execution.worker import RunCase, Workspace
from infersweep.orchestration.here import run_here
from infersweep.orchestration.plan import make_plan
from infersweep.records.record import Metric, Outcome
from infersweep.studies.matmul.study import STUDY, MatmulStudy

RECIPES = ["baseline", "int8wo", "int8dq", "int4wo-32", "int4wo-64"]
SHAPES = [[m, 256 * k, 1024] for m in range(1, 101) for k in range(1, 21)]
SORT = """
const start = performance.now();
document.querySelector("#table-matmul th:last-child button").click();
return [document.body.offsetHeight, performance.now() - start][1];
"""


@contextmanager
def synthetic_session(workspace: Workspace) -> Iterator[RunCase]:
    chance, first = random.Random(0), []

    def scaled(metric: Metric, factor: float) -> Metric:
        return metric.model_copy(
            update={key: each * factor for key in ("value", "low", "high") if (each := getattr(metric, key))}
        )

    def run(spec: object, attachments: Path) -> Outcome:
        first[:] = first or [measure(spec, attachments)]
        metrics = {name: scaled(metric, chance.uniform(0.5, 2)) for name, metric in first[0].metrics.items()}
        return first[0].model_copy(update={"metrics": metrics, "samples": {}})

    with MatmulStudy.open_session(STUDY, workspace) as measure:
        yield run


def main(folder: Path) -> int:
    STUDY.open_session = synthetic_session
    entry = {"name": "synthetic", "device": "cpu", "matrix_shapes": [{"name": "custom", "shapes": SHAPES}]}
    section = {"quantization_config_recipe_names": RECIPES, "model_params": [entry], "timing": {"max_time_s": 0.1}}
    run_here(make_plan(parse_config({"output_dir": folder, "matmul": section})), quick=True)

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-background-networking", "window-size=1280,800"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        start = time.perf_counter()
        browser.get((folder / "report.html").absolute().as_uri())
        load_s, sort_s = time.perf_counter() - start, browser.execute_script(SORT) / 1e3
        count = browser.execute_script('return document.querySelector("#table-matmul .count").textContent')
    size_mb = (folder / "report.html").stat().st_size / 1e6
    print(f"{count}: {size_mb:.0f} MB, loaded in {load_s:.1f} s, sorted in {sort_s * 1e3:.0f} ms")
    return 0 if load_s < 5 and sort_s < 0.5 else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
