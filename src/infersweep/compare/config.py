"""The config's `compare` section, and the settings of `infersweep history`."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from infersweep.inputs.schema import Count, Section, as_list

COMPARISON_FILES = ("tables/compare.csv", "compare.md")
COMPARISON_PLOT = "plots/compare/changes.png"
HISTORY_TABLE, HISTORY_PLOTS = "tables/history.csv", "plots/history"

_Share = Annotated[float, Field(ge=0, lt=1)]


def results_folder(path: Path) -> Path:
    path = path.expanduser()
    path = path.parent if path.name == "results.csv" else path
    if not (path / "results.csv").is_file():
        raise ValueError(f"{str(path)!r} has no results.csv (looked from {Path.cwd()}). Give a finished run's folder")
    return path


def earlier_folders(given: Sequence[str]) -> tuple[dict[str, Path], list[str]]:
    """Each by its name as given, and warnings. A night that crashed must not stop the job on every later night."""
    folders, warnings = {}, []
    for name in given:
        path = Path(name).expanduser()
        if path.is_dir() and not (path / "results.csv").exists():
            warnings.append(f"{name} has no results.csv, and is left out.")
        else:
            folders[name] = results_folder(path)
    return folders, warnings


def _expanded(patterns: list[str]) -> list[str]:
    """A glob may match nothing, as on the first night."""
    names = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        # Path.glob takes no absolute pattern.
        names += sorted(glob.glob(str(path))) if glob.has_magic(pattern) and not path.exists() else [pattern]  # noqa: PTH207
    earlier_folders(names)
    return names


class Compare(Section):
    baseline: Annotated[Path, AfterValidator(results_folder)]
    """An earlier run's `output_dir`. A regression against it fails the run."""
    threshold: _Share = 0.05
    """The smallest change that counts, as a share."""
    drift: _Share | None = None
    """The standard deviation of a timing between identical runs, as a share. Default: by the kind of timing."""
    history: Annotated[list[str], BeforeValidator(as_list), AfterValidator(_expanded)] = []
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
