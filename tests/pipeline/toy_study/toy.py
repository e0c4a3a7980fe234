"""The smallest study: it counts words."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from infersweep.execution.worker import RunCase, Workspace
from infersweep.inputs.schema import Name, Section
from infersweep.records.cases import Case, Expansion, Keyer, Shard
from infersweep.records.record import Metric, Outcome
from infersweep.records.results import CaseRow, Results
from infersweep.studies.study import Entries, Judged, Planning, Study, View


class ToySpec(Section):
    text: str


class ToyEntry(ToySpec):
    name: Name


class ToyRow(CaseRow):
    words: int = 0


class ToyStudy(Study[Entries[ToyEntry], ToySpec, ToyRow]):
    name = "toy"
    title = "Word counts"
    description = "Texts whose words to count."
    columns = ("name", "status", "kind", "words", "reason", "note")
    metrics = {"words": Judged("lower")}
    views = [View(table="toy", title="Texts", columns="name words")]

    def expand(self, section: list[ToyEntry], planning: Planning) -> Expansion:
        keyer = Keyer(self.name, 1, planning.machine, {})
        specs = {entry.name: {"text": entry.text} for entry in section}
        cases = [
            Case(key=keyer(spec), spec=spec, name=name, label="text", timeout_s=60) for name, spec in specs.items()
        ]
        return Expansion(cases=cases, shards=[Shard(name="texts", cases=cases)])

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[ToySpec]]:
        return nullcontext(_count)

    def findings(self, results: Results[ToyRow]) -> list[str]:
        return [f"{row.name} has {row.words} words." for row in results.good_rows]


def _count(spec: ToySpec, attachments: Path) -> Outcome:
    return Outcome(kind="computed", metrics={"words": Metric(value=len(spec.text.split()), unit="count")})


STUDY = ToyStudy()
