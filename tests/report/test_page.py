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
from support import ROOT, run_inline

NAME = "<script>document.title='run'</script>"
RUNS = 10_000


@pytest.fixture(scope="module")
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    for flag in flags + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as browser:
        yield browser


def show(browser, path, width=1280, with_scripts=True):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not with_scripts})
    browser.get(f"file://{path}")
    return browser


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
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
    return shutil.move(folder / "results/report.html", tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture
def page(browser, large_report):
    return show(browser, large_report)


@pytest.fixture(scope="module")
def deciding_report(tmp_path_factory):
    """Of a run with more answers than fit, in which a dump got slower."""
    folder, model = tmp_path_factory.mktemp("deciding"), str(ROOT / "config/demo/dense-30b.json")
    traffic = {"traffic": {"isl": 256, "osl": 16}, "slo": {"ttft_ms": 500, "percentile": 50}, "requests_per_s": 20}
    candidates = [{"model": model, "device": "H100-SXM", "tp": 2, "pp": 1}]
    roofline = {"backend": "roofline", "device": "H100-SXM", "tp": 2}
    config = {
        "serving": [{"name": "a", "model": model, "estimate": roofline, "isl": [128, 512], "decode": {"isl": [256]}}],
        "capacity": [{"name": f"模型{'x' * 30}{n}", "candidates": candidates, **traffic} for n in range(5)],
        "opdumps": [{"name": "dump", "synthetic": {"layers": 2, "devices": 1}}],
        "advise": {"isl": 256, "osl": 16, "ttft_ms": 500, "itl_ms": 30, "requests_per_s": 20},
    }
    run_inline(folder, {"opdumps": config["opdumps"], "output_dir": folder / "old"})
    config["opdumps"][0]["synthetic"]["layers"] = 3
    run_inline(folder, config | {"compare": {"baseline": folder / "old"}}, expect=1, plots=True)
    return folder / "results/report.html"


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
    assert page.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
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


def on_the_first_screen(page, selector):
    script = "const box = arguments[0].getBoundingClientRect(); return box.height > 0 && box.bottom <= innerHeight"
    return [each for each in page.find_elements(By.CSS_SELECTOR, selector) if page.execute_script(script, each)]


def test_the_first_screen_holds_five_decisions_and_the_chosen_ones_picture(browser, deciding_report):
    page = show(browser, deciding_report)
    decisions = on_the_first_screen(page, ".decision")
    assert [each.text.splitlines()[0] for each in decisions] == ["What got slower?", *["Which deployment?"] * 4]
    assert [each.get_attribute("alt") for each in on_the_first_screen(page, "img")] == ["What got slower?"]
    decisions[1].click()
    assert [each.get_attribute("alt") for each in on_the_first_screen(page, "img")] == [
        "How does latency grow with the rate?"
    ]
    assert not page.find_element(By.ID, "table-capacity").is_displayed()
    page.find_element(By.LINK_TEXT, "Capacity").click()
    assert page.find_element(By.ID, "table-capacity").is_displayed()


def test_the_terminal_has_the_same_decisions_and_a_file_has_the_rest(browser, deciding_report):
    summary, findings = (deciding_report.with_name(name).read_text() for name in ("summary.txt", "findings.txt"))
    for decision in show(browser, deciding_report).find_elements(By.CSS_SELECTOR, ".decision span"):
        assert decision.text in summary
    assert len(summary.partition("Failed:")[0].splitlines()) <= 15
    assert "estimated TTFT is" in findings.replace(summary, "")
    assert "planner" not in summary + findings


@pytest.mark.parametrize("width", [1280, 800, 360])
@pytest.mark.parametrize("report", ["deciding_report", "large_report"])
def test_nothing_is_cut_off(browser, report, width, request):
    page = show(browser, request.getfixturevalue(report), width)
    page.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    too_wide = (
        "[...document.querySelectorAll('html, nav, .scroll, pre')].filter(each => each.scrollWidth > each.clientWidth)"
    )
    assert page.execute_script(f"return {too_wide}.map(each => each.parentElement?.id)") == []


def test_tables_are_readable_without_scripts(browser, large_report):
    page = show(browser, large_report, with_scripts=False)
    assert not page.find_elements(By.CSS_SELECTOR, ".controls")
    rows = page.find_elements(By.CSS_SELECTOR, "#table-leaderboard tbody tr")
    assert (len(rows), f"{NAME} 99 1,000" in rows[0].text) == (200, True)
    assert "first 200 of the file's 10,000 rows" in page.find_element(By.ID, "table-leaderboard").text


def test_the_advice_says_each_assumption_once(browser, deciding_report):
    assumption = "a real server does worse"
    assert deciding_report.with_name("tables").joinpath("advice.csv").read_text().count(assumption) == 3
    page = show(browser, f"{deciding_report}#advice")
    assert page.find_element(By.ID, "table-advice").text.count(assumption) == 1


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
