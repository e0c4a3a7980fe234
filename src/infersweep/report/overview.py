"""What a run comes to, for the summary and the report alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from infersweep.outputs.wording import counted, period
from infersweep.records.results import Result, Results
from infersweep.studies.decisions import MAIN_QUESTIONS, SLOWER, Decision
from infersweep.studies.registry import STUDIES

MOST_DECISIONS = 5


class Overview:
    """It starts from the studies. Advice and a comparison add to its lists."""

    def __init__(self, results: Mapping[str, Results[Any]], warnings: Sequence[str]) -> None:
        studies = [(STUDIES[name], own) for name, own in results.items()]
        self.results = results
        self.findings = {study.name: study.findings(own) for study, own in studies}
        """For each study, and for `advice` and `compare`."""
        self._candidates = [
            decision for study, own in studies for decision in study.decisions(own, self.findings[study.name])
        ]
        self.problems = [problem for study, own in studies for problem in study.problems(own)]
        """What fails the run although no case failed."""
        self.warnings = [*warnings, *(warning for study, own in studies for warning in study.warnings(own))]

    def rows_of(self, study: str) -> Sequence[Any]:
        return self.results[study].rows if study in self.results else []

    def prefer(self, decisions: Sequence[Decision]) -> None:
        """They take the place of a study's answer to its own question, and precede other answers to a main one."""
        replaced = {decision.question for decision in decisions}.difference(MAIN_QUESTIONS)
        self._candidates = [*decisions, *(each for each in self._candidates if each.question not in replaced)]

    @property
    def decisions(self) -> list[Decision]:
        """Every main question gets a place before any gets a second. An alarm comes first."""
        asked: Counter[str] = Counter()
        turns = {}
        for place, decision in sorted(enumerate(self._candidates), key=lambda each: not each[1].is_alarm):
            turns[place] = (decision.question not in MAIN_QUESTIONS, asked[decision.question])
            asked[decision.question] += 1
        chosen = sorted(turns, key=turns.__getitem__)[:MOST_DECISIONS]
        return sorted((self._candidates[place] for place in chosen), key=_place_on_the_page)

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
        good = {record.key: record for record in records if record.status == "ok"}.values()
        counts = Counter(record.kind or record.status for record in good)
        counts.update(record.status for record in records if record.status != "ok")
        kinds = [f"{count:,} {what}" for what, count in counts.items()]
        if shared := len(records) - counts.total():
            kinds.append(f"{shared:,} the same as another")
        return f"{counted(len(records), 'case')}: {', '.join(kinds)} ({period([each.started_at for each in records])})"

    def by_reason(self, status: str) -> dict[str, list[str]]:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for result in self.everything:
            if result.record.status == status:
                groups[result.record.reason].append(f"{result.case.name}: {result.case.label}")
        return groups


def _place_on_the_page(decision: Decision) -> int:
    """That nothing got slower is said after the answers that call for an act."""
    if decision.question == SLOWER:
        return 0 if decision.is_alarm else len(MAIN_QUESTIONS)
    return MAIN_QUESTIONS.index(decision.question) if decision.question in MAIN_QUESTIONS else len(MAIN_QUESTIONS) + 1
