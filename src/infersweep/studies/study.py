"""What a study is: all that the config, the plan, the tables, `compare` and the report know of one."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from infersweep.execution.worker import RunCase, Workspace
from infersweep.inputs.schema import adapter_for, as_list, require_unique_names
from infersweep.outputs.files import slug
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import HandedRows, Result, Results, RowT
from infersweep.studies.decisions import Decision

SectionT = TypeVar("SectionT")
SpecT = TypeVar("SpecT")
EntryT = TypeVar("EntryT")
OfferT = TypeVar("OfferT")

NoiseKind = Literal["none", "timing", "cpu_timing", "queueing", "paired", "device_time", "process_memory"]
"""What a figure does between two identical runs. compare/changes.py has the drift of each kind."""


def _uniquely_named(entries: list[Any]) -> list[Any]:
    require_unique_names(entry.name for entry in entries)
    return entries


Entries = Annotated[list[EntryT], BeforeValidator(as_list), AfterValidator(_uniquely_named)]
"""A section that is a list of named entries."""


@dataclass(frozen=True)
class Judged:
    """A metric that `compare` judges."""

    better: Literal["lower", "higher"]
    noise: NoiseKind = "none"
    has_interval: bool = True
    """If a timing of this metric never has one, it is judged by the drift alone."""
    needs_same: Mapping[str, float] = field(default_factory=dict)
    """Other metrics that must agree in both runs for this one to be compared, each within a factor."""


@dataclass(frozen=True, kw_only=True)
class View:
    """One of the tables, as the report shows it."""

    table: str
    title: str
    columns: str
    """Those shown at first, set apart by spaces. A name stands for the first column that starts with it."""
    choices: str = ""
    """The columns that get a menu of their values."""
    bounds: Mapping[str, Literal["min", "max"]] = field(default_factory=dict)
    """The numeric columns that get a filter."""
    footnoted: str = ""
    """A column whose rows repeat each other's sentences. Each is shown once, below the table."""


@dataclass(frozen=True, kw_only=True)
class ChangedPart:
    """Something inside an entry that surely changed between two runs. Lower is better."""

    title: str
    metric: str
    unit: str
    old: float
    new: float
    words: str
    is_made_up_for: bool
    """Whether the entry as a whole got no worse."""


@dataclass(frozen=True)
class Planning:
    """What a study may know while it plans."""

    machine: str
    offers: Sequence[object] = ()
    """From the expansions of the studies that it reads, and the wishes of those that read it."""
    stored: Callable[[str], Record | None] = lambda key: None
    """Its own record under a key, among those that hold on any hardware."""

    def offered(self, offer_type: type[OfferT]) -> list[OfferT]:
        return [offer for offer in self.offers if isinstance(offer, offer_type)]


class Study(ABC, Generic[SectionT, SpecT, RowT]):
    """The three types are those of its config section, of a case's spec, and of a case's row.

    Planning imports every study, so a method that needs torch, pandas or matplotlib imports it when it is called.
    """

    name: str
    """Of its section, its table, its folders and its rules."""
    title: str
    """In the report."""
    question: str = "What did it find?"
    """Its own, which its first finding answers."""
    main_plots: Sequence[str] = ()
    """The endings of an entry's plots that show that answer, the best first."""
    description: str
    """In the config's reference."""
    columns: Sequence[str]
    """Of tables/<name>.csv: names from `cells`."""
    views: Sequence[View]
    metrics: Mapping[str, Judged]
    """Those that `compare` judges. The others follow from these, or only describe."""
    intervals: Mapping[str, tuple[str, str]] = {}
    """For a metric, the columns of its interval's ends."""
    more_tables: Sequence[str] = ()
    """Those that it always writes beside its own."""
    reads: Sequence[str] = ()
    """The studies whose offers it plans with and whose rows it uses, where the run has them."""
    tables_read_rows = False
    """Whether its tables use those rows. A shard says for itself whether its cases do."""
    has_one_case_per_entry = False
    """If so, `compare` matches cases by their entry's name alone."""
    skips_what_failed_elsewhere = False
    """If so, `compare` takes a newly skipped case to be newly failing."""

    # Planning.

    def section_in_run(self, given: SectionT | None, sections: Collection[str]) -> SectionT | None:
        """Its section, in a config that has these others. It raises ValueError if they do not go together."""
        return given

    def wishes(self, section: SectionT) -> Sequence[object]:
        """What it wants of the studies that it reads. They find these among their offers."""
        return ()

    @abstractmethod
    def expand(self, section: SectionT, planning: Planning) -> Expansion: ...

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        """The cases that take a placeholder's place, from its good record."""
        raise NotImplementedError

    def afterwards(self, case: Case, record: Record) -> Case | None:
        """Work that adds to a case's good record, but would disturb later timings. It runs when the shard's are done.

        Its outcome takes the place of the record's `awaits_profile`.
        """
        return None

    # In the worker.

    @abstractmethod
    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[SpecT]]:
        """Does the heavy imports. Entering the result takes the lease, and prepares what a shard's cases share."""

    # From the records.

    def derive(self, result: Result) -> Result:
        """Adds the figures that follow from a record and its case's tags."""
        return result

    def cells(self, result: Result) -> dict[str, Any]:
        cells = result.cells()
        for name, (low, high) in self.intervals.items():
            if metric := result.record.metrics.get(name):
                cells |= {low: metric.low, high: metric.high}
        return cells

    def write_tables(self, results: Results[RowT], folder: Path) -> None:
        """The folder stands for the output folder. An entry's own files go under <name>/<entry>/."""
        from infersweep.outputs.tables import write_table

        write_table(folder / "tables" / f"{self.name}.csv", self.columns, results.cells)

    def more_results(self, results: Results[RowT]) -> Path | None:
        """A table that `write_tables` wrote, with rows of results.csv that are no case's own."""
        return None

    def draw(self, results: Results[RowT], folder: Path) -> None:
        """The folder stands for plots/<name>/. By default there are no plots."""

    @abstractmethod
    def findings(self, results: Results[RowT]) -> list[str]:
        """A few sentences for the summary and the report. An entry's begin with its name."""

    def decisions(self, results: Results[RowT], findings: Sequence[str]) -> list[Decision]:
        """What it offers for the top of the report. By default, the first of its findings."""
        if not (findings and (good := results.good_rows)):
            return []
        name = next((row.name for row in good if findings[0].startswith(f"{row.name}:")), good[0].name)
        return [Decision(question=self.question, finding=findings[0], names=[name], pictures=self.pictures_of(name))]

    def warnings(self, results: Results[RowT]) -> list[str]:
        """What may mislead although nothing failed, where that shows only once the cases have run."""
        return []

    def problems(self, results: Results[RowT]) -> list[str]:
        """What fails the run although no case is to be retried."""
        return []

    def changed_parts(self, old: Path, new: Path) -> list[ChangedPart]:
        """For `compare`, from an entry's own folder in each of the two runs. It needs `has_one_case_per_entry`."""
        return []

    def noise_kind(self, result: Result, metric: str) -> NoiseKind | None:
        """None where `compare` is to leave the figure alone."""
        if metric not in self.metrics:
            return None
        noise, record = self.metrics[metric].noise, result.record
        if noise != "timing":
            return noise
        if record.kind not in ("measured", "emulated") and record.metrics[metric].low is None:
            return "none"  # An estimate that read no clock.
        return "cpu_timing" if record.versions.get("torch") and not record.host.gpus else "timing"

    # The same for every study.

    @property
    def section_type(self) -> Any:
        return self._types[0]

    def pictures_of(self, entry: str, *endings: str) -> list[str]:
        """For a decision."""
        return [f"{self.name}/{slug(entry)}_{ending}" for ending in (*endings, *self.main_plots)]

    def spec_of(self, case: Case) -> SpecT:
        return adapter_for(self._types[1]).validate_python(case.spec)  # type: ignore[no-any-return]

    def results_of(self, found: Sequence[Result], handed: HandedRows, output_dir: Path) -> Results[RowT]:
        cases = [self.derive(result) for result in found]
        cells = [self.cells(result) for result in cases]
        known = ({name: cell for name, cell in own.items() if cell is not None} for own in cells)
        rows = [self._types[2].model_validate(own) for own in known]
        return Results(cases=cases, cells=cells, rows=rows, handed=handed, output_dir=output_dir)

    @property
    def _types(self) -> tuple[Any, ...]:
        """Those that the subclass gave to `Study[...]`, so that mypy and pydantic check the same ones."""
        return typing.get_args(type(self).__orig_bases__[0])  # type: ignore[attr-defined]


AnyStudy = Study[Any, Any, Any]
