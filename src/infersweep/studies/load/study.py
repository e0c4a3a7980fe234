"""The load study."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import PROVENANCE_COLUMNS, Result, Results, by_entry
from infersweep.studies.decisions import RATE, Decision
from infersweep.studies.load import cases
from infersweep.studies.load.config import LoadEntry
from infersweep.studies.load.rows import LoadRow
from infersweep.studies.load.spec import LoadSpec
from infersweep.studies.study import Entries, Judged, NoiseKind, Planning, Study, View
from infersweep.traffic.config import PERCENTILE_FIGURES

_PERCENTILE_INTERVALS = {figure.name: figure.interval for figure in PERCENTILE_FIGURES}
# fmt: off
_COLUMNS = (
    "name", "variant", "rate_per_s", "concurrency", "status", "kind", "slo_met", "missed", "backlog",
    "requests", "failed", "achieved_per_s", "achieved_low_per_s", "achieved_high_per_s",
    "goodput_per_s", "goodput_low_per_s", "goodput_high_per_s",
    "output_tokens_per_s", "output_tokens_low_per_s", "output_tokens_high_per_s",
    *(column for name, ends in _PERCENTILE_INTERVALS.items() for column in (name, *ends)),
    "send_lag_p99_ms", "reason", "note",
    "step", "counted", "duration_s", "mean_isl", "mean_output_tokens", "client_busy_percent", "host_busy_percent",
    "cache_hit_share", "preemptions", "peak_queue", "peak_running", "peak_kv_usage", "max_kv_tokens", "slots",
    "model", "served_model", "engine", "engine_version", "source", "num_gpus", "requests_file", "case",
    *PROVENANCE_COLUMNS, "workload",
)
# fmt: on


class LoadStudy(Study[Entries[LoadEntry], LoadSpec, LoadRow]):
    name = "load"
    title = "Load"
    question = RATE
    main_plots = ("ranking", "latency")
    description = "Load tests of OpenAI-compatible servers, and the request rate that each holds."
    columns = _COLUMNS
    more_tables = ("load_capacity",)
    intervals = {
        **_PERCENTILE_INTERVALS,
        **{
            f"{name}_per_s": (f"{name}_low_per_s", f"{name}_high_per_s")
            for name in ("achieved", "goodput", "output_tokens", "max_rate")
        },
        "cost_per_mtok": ("cost_low_per_mtok", "cost_high_per_mtok"),
    }
    metrics = {
        **{figure.name: Judged("lower", "timing") for figure in PERCENTILE_FIGURES},
        **{name: Judged("higher", "timing") for name in ("goodput_per_s", "output_tokens_per_s", "max_rate_per_s")},
    }
    views = [
        View(
            table="load_capacity",
            title="The rate that holds",
            columns="name variant rank status max_rate_per_s max_rate_low max_rate_high limited_by cost_per limits",
            choices="name",
        ),
        View(
            table="load",
            title="Points",
            columns="name variant rate_per_s concurrency status slo_met backlog requests failed achieved_per_s "
            "goodput_per_s ttft_p50_ms ttft_p90_ms ttft_p99_ms tpot_p50_ms tpot_p99_ms",
            choices="name variant slo_met",
        ),
    ]

    def expand(self, section: list[LoadEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return cases.follow_ups(placeholder, record)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[LoadSpec]]:
        from infersweep.studies.load.run import open_session

        return open_session(workspace)

    def derive(self, result: Result) -> Result:
        from infersweep.studies.load.derived import derive

        return derive(result)

    def cells(self, result: Result) -> dict[str, Any]:
        spec = self.spec_of(result.case)
        if spec.role != "point":
            return super().cells(result)
        asked = {"rate_per_s": spec.load.rate_per_s, "concurrency": spec.load.concurrency, "workload": spec.in_words()}
        return asked | super().cells(result)

    def write_tables(self, results: Results[LoadRow], folder: Path) -> None:
        from infersweep.studies.load.table import write

        write(results, self.columns, folder)

    def draw(self, results: Results[LoadRow], folder: Path) -> None:
        from infersweep.studies.load.plots import draw

        draw(results, folder)

    def findings(self, results: Results[LoadRow]) -> list[str]:
        from infersweep.studies.load.findings import findings

        return list(findings(results.rows))

    def decisions(self, results: Results[LoadRow], findings: Sequence[str]) -> list[Decision]:
        from infersweep.studies.load.findings import answer

        return [
            Decision(question=self.question, finding=finding, names=[name], pictures=self.pictures_of(name))
            for name, rows in by_entry(results.rows).items()
            if (finding := answer(rows))
        ]

    def noise_kind(self, result: Result, metric: str) -> NoiseKind | None:
        """Two searches choose different points, so only their answers are compared."""
        record, tags = result.record, result.case.tags
        if metric not in self.metrics or tags.get("step") is not None:
            return None
        return "cpu_timing" if tags["source"] == "launch" and not record.host.gpus else "timing"


STUDY = LoadStudy()
