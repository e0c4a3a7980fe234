"""What a run comes to, for the summary and the report alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from infersweep import studies
from infersweep.records.record import Result, Results


@dataclass
class Overview:
    results: Mapping[str, Results]
    warnings: Sequence[str]
    findings: dict[str, list[str]] = field(init=False)
    """For each study, and for `advice` and `compare`."""
    problems: list[str] = field(init=False)
    """What fails the run although no case failed."""

    def __post_init__(self) -> None:
        self.findings = {study: studies.part(study, "table").findings(own) for study, own in self.results.items()}
        hooks = {study: studies.hook(study, "problems", lambda own: []) for study in self.results}
        self.problems = [problem for study, own in self.results.items() for problem in hooks[study](own)]

    @property
    def everything(self) -> list[Result]:
        return [result for own in self.results.values() for result in own]

    @property
    def failures(self) -> int:
        return sum(result.record.status == "failed" for result in self.everything) + len(self.problems)

    def tally(self, topic: str) -> str:
        counts = Counter(result.record.kind or result.record.status for result in self.results.get(topic, ()))
        kinds = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        return f"{count_cases(counts.total())}: {kinds}" if counts else ""

    def by_reason(self, status: str) -> dict[str, list[str]]:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for result in self.everything:
            if result.record.status == status:
                groups[result.record.reason].append(f"{result.case.name}: {result.case.label}")
        return groups


def count_cases(count: int) -> str:
    return f"{count:,} case{'' if count == 1 else 's'}"
