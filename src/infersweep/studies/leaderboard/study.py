"""The leaderboard study."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import Result, Results
from infersweep.studies.decisions import Decision
from infersweep.studies.leaderboard import cases
from infersweep.studies.leaderboard.config import Leaderboard
from infersweep.studies.leaderboard.spec import RESULTS_FILE, SAME_LENGTHS, HubFile, LocalFile, SourceRow
from infersweep.studies.study import Judged, Planning, Study, View


class LeaderboardStudy(Study[Leaderboard, LocalFile | HubFile, SourceRow]):
    """A case is a file. The tables have the runs in those files, and not the cases."""

    name = "leaderboard"
    title = "Leaderboard"
    question = "Which run leads?"
    main_plots = ("pareto", "speedups")
    description = "Published runs, ranked on one board."
    reads = ("generate", "load")
    tables_read_rows = True
    columns = ()
    more_tables = ("leaderboard_failures", "leaderboard_speedups")
    skips_what_failed_elsewhere = True
    metrics = {
        "prefill_s": Judged("lower", "timing", has_interval=False),
        "decode_tokens_per_s": Judged("higher", "timing", has_interval=False, needs_same=SAME_LENGTHS),
        "total_output_tokens_per_s": Judged("higher", "timing", has_interval=False, needs_same=SAME_LENGTHS),
        "ttft_s": Judged("lower", "queueing", has_interval=False, needs_same=SAME_LENGTHS),
        "memory_mb": Judged("lower", "process_memory"),
    }
    views = [
        View(
            table="leaderboard",
            title="Runs",
            columns="machine workload rank Model Open Decode Prefill total_output ttft_s Memory Precision Quantization "
            "Attention Kernel kl pareto kind flag",
            choices="machine workload Precision Quantization Attention Kernel pareto",
            bounds={"Open": "min", "Memory": "max"},
            footnoted="flag",
        ),
        View(
            table="leaderboard_speedups",
            title="Speed-ups",
            columns="machine model change baseline candidate precision prefill_speedup decode_speedup "
            "memory_ratio note",
            choices="machine change candidate",
        ),
        View(
            table="leaderboard_failures",
            title="Published runs that failed",
            columns="cause model experiment machine reason",
            choices="cause machine",
        ),
    ]

    def section_in_run(self, given: Leaderboard | None, sections: Collection[str]) -> Leaderboard | None:
        if "generate" in sections:
            return given or Leaderboard()
        if given and not (given.sources or given.hardware or "load" in sections):
            raise ValueError("leaderboard has nothing to rank. Give it sources or hardware, or add generate or load")
        return given

    def expand(self, section: Leaderboard, planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return cases.follow_ups(placeholder, record)

    def cells(self, result: Result) -> dict[str, Any]:
        spec = self.spec_of(result.case)
        is_hub_url = isinstance(spec, HubFile) and len(spec.names) < 2  # The data set's files have two layouts.
        return {"holds": spec.holds, "is_hub_url": is_hub_url} | super().cells(result)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[LocalFile | HubFile]]:
        from infersweep.studies.leaderboard.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[SourceRow], folder: Path) -> None:
        from infersweep.studies.leaderboard.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[SourceRow], folder: Path) -> None:
        from infersweep.studies.leaderboard.table import write

        write(results, folder)

    def more_results(self, results: Results[SourceRow]) -> Path:
        return results.output_dir / RESULTS_FILE

    def findings(self, results: Results[SourceRow]) -> list[str]:
        from infersweep.studies.leaderboard.findings import findings

        return findings(results)

    def decisions(self, results: Results[SourceRow], findings: Sequence[str]) -> list[Decision]:
        from infersweep.studies.leaderboard.findings import largest_group

        if not (found := largest_group(results)):
            return []
        group, names = found
        return [Decision(question=self.question, finding=findings[0], names=names, pictures=self.pictures_of(group))]

    def warnings(self, results: Results[SourceRow]) -> list[str]:
        from infersweep.studies.leaderboard.findings import warnings

        return list(warnings(results))

    def problems(self, results: Results[SourceRow]) -> list[str]:
        sources = [row for row in results.rows if row.holds == "runs"]
        if sources and all(row.status == "skipped" for row in sources):
            return ["leaderboard: none of the sources gave a run. Check sources, or hardware and dataset."]
        missing = (row for row in results.rows if row.holds == "scores" and row.status == "skipped")
        return [f"leaderboard: scores: {row.reason}" for row in missing if row.is_hub_url]


STUDY = LeaderboardStudy()
