"""The config's `compare` section, and the settings of `infersweep history`."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from infersweep.compare.folders import earlier_folders, expanded, results_folder
from infersweep.inputs.schema import Count, Section, as_list

COMPARISON_FILES = ("tables/compare.csv", "compare.md")
COMPARISON_PLOT = "plots/compare/changes.png"
HISTORY_TABLE, HISTORY_PLOTS = "tables/history.csv", "plots/history"

_Share = Annotated[float, Field(ge=0, lt=1)]


class Compare(Section):
    baseline: Annotated[Path, AfterValidator(results_folder)]
    """An earlier run's `output_dir`. A regression against it fails the run."""
    threshold: _Share = 0.05
    """The smallest change that counts, as a share."""
    drift: _Share | None = None
    """The standard deviation of a timing between identical runs, as a share. Default: by the kind of timing."""
    history: Annotated[list[str], BeforeValidator(as_list), AfterValidator(expanded)] = []
    """Earlier runs' folders, oldest first, or a glob. Each figure's drift is learnt from them, given five or more."""

    def history_without(self, own_folder: Path) -> list[Path]:
        return [
            folder for folder in earlier_folders(self.history)[0].values() if folder.resolve() != own_folder.resolve()
        ]


class History(Section):
    threshold: _Share = 0.05
    """The smallest step that counts, as a share."""
    recent: Count = 10
    """A regression is new if it began in this many latest runs, and still stands."""
