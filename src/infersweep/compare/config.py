"""The config's `compare` section."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from infersweep.inputs.schema import Section

COMPARISON_FILES = ("tables/compare.csv", "compare.md")


def results_folder(path: Path) -> Path:
    path = path.expanduser()
    path = path.parent if path.name == "results.csv" else path
    if not (path / "results.csv").is_file():
        raise ValueError(f"{str(path)!r} has no results.csv (looked from {Path.cwd()}). Give a finished run's folder")
    return path


class Compare(Section):
    baseline: Annotated[Path, AfterValidator(results_folder)]
    """An earlier run's `output_dir`. A regression against it fails the run."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The smallest change that counts, as a share."""
    drift: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The standard deviation of a timing between identical runs, as a share. Default: by the kind of timing."""
