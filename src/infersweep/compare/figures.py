"""A run's results.csv as typed figures. `compare` needs nothing else of a folder."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from infersweep.errors import InputError
from infersweep.outputs.tables import read_table
from infersweep.records.record import Status
from infersweep.studies.registry import STUDIES
from infersweep.studies.study import Judged, NoiseKind

FALSE_ALARMS = 0.05
"""The chance of any false call, among all the figures of one comparison or history."""

CaseId = tuple[str, str, str]

_NEEDED = {"study", "name", "case", "metric", "value", "unit", "low", "high", "kind", "status", "reason", "hardware"}
_EXACT_DB = 60  # Above this, SQNR shows only the order of additions.
_NEARLY_NOTHING = 1e-12
_DEVIATIONS_IN_AN_INTERVAL = 2 * 1.96


class Figure(BaseModel):
    """One row. A case without figures has one too, with no metric."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    study: str
    name: str
    case: str = ""
    metric: str = ""
    value: float = math.nan
    unit: str = ""
    low: float | None = None
    high: float | None = None
    kind: str = ""
    status: Status
    reason: str = ""
    noise_kind: NoiseKind | Literal[""] = ""
    machine: str = ""
    hardware: str = ""
    versions: str = ""
    measured_at: str = ""

    @field_validator("hardware")
    @classmethod
    def _as_it_is_written_now(cls, hardware: str) -> str:
        return hardware.replace("(1 cores)", "(1 core)")

    @property
    def family(self) -> tuple[str, str, str]:
        """Figures that drift alike."""
        return self.study, self.name, self.metric

    @property
    def identity(self) -> tuple[str, ...]:
        """The same in every run that has the figure."""
        study = STUDIES.get(self.study)
        return *self.family, "" if study and study.has_one_case_per_entry else self.case, self.kind

    @property
    def is_noisy(self) -> bool:
        return self.noise_kind not in ("", "none")

    @property
    def log_value(self) -> float:
        if self.unit == "dB":
            return max(-_EXACT_DB, min(self.value, _EXACT_DB)) * math.log(10) / 20
        return math.log(min(max(self.value, _NEARLY_NOTHING), 1 / _NEARLY_NOTHING**2))

    @property
    def interval_deviation(self) -> float:
        """Of `log_value`, from its interval. It is 0 without one."""
        if not (self.low and self.high and 0 < self.low <= self.high < math.inf):
            return 0.0
        return math.log(self.high / self.low) / _DEVIATIONS_IN_AN_INTERVAL

    @property
    def judged(self) -> Judged | None:
        study = STUDIES.get(self.study)
        return study.metrics.get(self.metric) if study and self.noise_kind else None


Cases = dict[CaseId, dict[str, Figure]]
"""For each case, its figures by their metric."""


def are_comparable(judged: Judged, old: dict[str, Figure], new: dict[str, Figure]) -> bool:
    """Whether one case did the same work in two runs, as far as that metric goes."""
    bases = (
        (old[name].value, new[name].value, factor)
        for name, factor in judged.needs_same.items()
        if name in old and name in new
    )
    return all(max(one, other) <= factor * min(one, other) for one, other, factor in bases)


def with_lone_entries_matched(runs: Sequence[Cases]) -> list[Cases]:
    """Where no run has two entries of such a study, each takes the key of the latest.

    A dump is named after its file, which is often named after its date.
    """
    for study in (name for name, each in STUDIES.items() if each.has_one_case_per_entry):
        keys = [[key for key in cases if key[0] == study] for cases in runs]
        if max(map(len, keys), default=0) == 1:
            (latest,) = next(filter(None, reversed(keys)))
            runs = [{latest if key[0] == study else key: own for key, own in cases.items()} for cases in runs]
    return list(runs)


def read_runs(folders: Mapping[str, Path]) -> tuple[dict[str, Cases], list[str]]:
    """And a warning for each that is left out, since one damaged night must not cost the whole history."""
    runs, warnings = {}, []
    for name, folder in folders.items():
        try:
            runs[name] = read_cases(folder / "results.csv")
        except InputError as error:
            warnings.append(f"{error} It is left out.")
    return runs, warnings


def read_cases(path: Path) -> Cases:
    cases: Cases = {}
    try:
        for cells in read_table(path):
            if missing := _NEEDED - cells.keys():
                raise ValueError(f"it has no column {min(missing)}")
            if "noise_kind" not in cells:
                cells["noise_kind"] = _noise_kind_in_format_1(cells)
            figure = Figure.model_validate({column: cell for column, cell in cells.items() if cell})
            if figure.metric and any(map(math.isnan, (figure.value, figure.low or 0, figure.high or 0))):
                raise ValueError(f"the row of {figure.case!r} has no number")
            study = STUDIES.get(figure.study)
            label = "" if study and study.has_one_case_per_entry else figure.case
            cases.setdefault((figure.study, figure.name, label), {})[figure.metric] = figure
    except (ValueError, AttributeError) as error:
        cause = f"a row has a wrong {error.errors()[0]['loc'][0]}" if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is not as infersweep wrote it ({cause}). Run its config again to rebuild it."
        ) from None
    return cases


def _noise_kind_in_format_1(cells: dict[str, str]) -> str:
    """That format's results.csv has no such column, so its fixed wording has to serve."""
    judged = STUDIES[cells["study"]].metrics.get(cells["metric"]) if cells["study"] in STUDIES else None
    if not judged or (judged.noise == "paired" and cells["case"].split()[-2:-1] == ["baseline"]):
        return ""
    if judged.noise != "timing":
        return judged.noise
    if cells["kind"] not in ("measured", "emulated") and not cells["low"]:
        return "none"
    return "cpu_timing" if "torch " in cells.get("versions", "") and " + " not in cells["hardware"] else "timing"
