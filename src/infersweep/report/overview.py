"""What a run comes to, for the summary and the report alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from infersweep.outputs.wording import counted, period
from infersweep.records.results import Result, Results
from infersweep.studies.registry import STUDIES


@dataclass
class Overview:
    results: Mapping[str, Results[Any]]
    warnings: Sequence[str]
    findings: dict[str, list[str]] = field(init=False)
    """For each study, and for `advice` and `compare`."""
    problems: list[str] = field(init=False)
    """What fails the run although no case failed."""

    def __post_init__(self) -> None:
        self.findings = {study: STUDIES[study].findings(own) for study, own in self.results.items()}
        self.problems = [problem for study, own in self.results.items() for problem in STUDIES[study].problems(own)]

    def rows_of(self, study: str) -> Sequence[Any]:
        return self.results[study].rows if study in self.results else []

    @property
    def everything(self) -> list[Result]:
        return [result for own in self.results.values() for result in own.cases]

    @property
    def failures(self) -> int:
        return sum(result.record.status == "failed" for result in self.everything) + len(self.problems)

    def tally(self, topic: str) -> str:
        """It has the dates, so that a reused figure cannot pass for a fresh one."""
        records = [result.record for result in self.results[topic].cases] if topic in self.results else []
        if not records:
            return ""
        counts = Counter(record.kind or record.status for record in records)
        kinds = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        return f"{counted(len(records), 'case')}: {kinds} ({period([record.started_at for record in records])})"

    def by_reason(self, status: str) -> dict[str, list[str]]:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for result in self.everything:
            if result.record.status == status:
                groups[result.record.reason].append(f"{result.case.name}: {result.case.label}")
        return groups
