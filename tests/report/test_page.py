"""report.html in a real browser."""

import json
import os
import random
import shutil

import pytest
from boards import RAW, benchmark, raw_csv
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from support import run_inline

NAME = "<script>document.title='run'</script>"
RUNS = 10_000


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    folder, chance = tmp_path_factory.mktemp("page"), random.Random(0)
    awq = {"quantization_scheme": "awq", "quantization_config": {"bits": 4, "version": "gemm"}}
    runs = [
        benchmark(f"a/model-{n // 10}", chance.uniform(2, 900), memory=n + 1, **(awq if n % 10 == 0 else {}))
        for n in range(RUNS - 1)
    ]
    runs += [benchmark(NAME, 1000, memory=RUNS, torch_dtype="bfloat16"), benchmark("a/b", error=f"KeyError: {NAME}")]
    (folder / RAW).write_text(raw_csv(runs))
    (folder / "scores.csv").write_text(f"Model,Average\n{NAME},99\na/model-7,50\n")
    (folder / "<img src=x>.json").write_text("{")
    board = {"sources": [str(folder / RAW), str(folder / "*.json")], "scores": str(folder / "scores.csv")}
    run_inline(folder, {"leaderboard": board}, expect=1, plots=True)
    alone = shutil.move(folder / "results/report.html", tmp_path_factory.mktemp("elsewhere"))

    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as browser:
        browser.set_window_size(1500, 1000)
        browser.get(f"file://{alone}")
        yield browser


class Board:
    def __init__(self, page):
        page.refresh()
        self._page, self._holder = page, page.find_element(By.ID, "table-leaderboard")

    def find(self, selector):
        found = self._holder.find_element(By.CSS_SELECTOR, selector)
        self._page.execute_script("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def place(self, name):
        headings = [each.text for each in self._holder.find_elements(By.CSS_SELECTOR, "th")]
        return next(place for place, heading in enumerate(headings, 1) if heading.startswith(name))

    def sort(self, name):
        self.find(f"th:nth-child({self.place(name)}) button").click()

    def column(self, name):
        return [each.text for each in self._holder.find_elements(By.CSS_SELECTOR, f"td:nth-child({self.place(name)})")]

    @property
    def count(self):
        return self.find(".count").text


def test_the_page_needs_nothing_else_and_names_stay_text(page):
    board = Board(page)
    assert page.title == "infersweep report"
    assert board.column("Model")[0] == NAME
    assert f"{NAME} (run) leads" in page.find_element(By.ID, "findings").text
    assert "<img src=x>.json is not valid JSON" in page.find_element(By.ID, "failures").text
    sections = [each.get_attribute("id") for each in page.find_elements(By.TAG_NAME, "section")]
    assert sections == ["findings", "failures", "leaderboard", "provenance"]
    assert page.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in requests if each["documentURL"] == page.current_url}
    assert {url for url in urls if not url.startswith("data:")} == {page.current_url}
    assert not page.get_log("browser")


def test_ten_thousand_rows_sort_as_numbers_and_turn_pages(page):
    board = Board(page)
    assert board.count == "Rows 1 to 25 of 10,000"
    board.sort("Memory")
    assert board.column("Memory") == [str(number) for number in range(1, 26)]
    board.find("button.next").click()
    assert board.column("Memory")[0] == "26"
    board.sort("Memory")
    assert board.column("Memory")[:2] == ["10,000", "9,999"]
    board.sort("Open LLM")
    assert board.column("Open LLM")[9:12] == ["50", "99", ""]
    assert not page.get_log("browser")


def test_the_filters_combine(page):
    board = Board(page)
    Select(board.find("select[name^=Quantization]")).select_by_visible_text("AWQ.4bit")
    assert board.count.endswith("of 1,000")
    board.find("input[name^=Memory]").send_keys("200")
    assert board.count.endswith("of 20")
    board.find("input[name^=Open]").send_keys("50")
    assert (board.column("Model"), board.column("Kernel")) == (["a/model-7"], ["AWQ.GEMM"])
    Select(board.find("select[name^=Kernel]")).select_by_visible_text("No Kernel")
    assert board.count == "No row matches"

    board = Board(page)
    Select(board.find("select[name^=Precision]")).select_by_visible_text("bfloat16")
    assert board.column("Model") == [NAME]
    board = Board(page)
    board.find("input[type=search]").send_keys("MODEL-777 awq")
    assert board.column("Memory") == ["7,771"]
    assert not page.get_log("browser")
