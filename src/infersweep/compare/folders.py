"""The folders of earlier runs, as a command line or a config names them."""

import glob
from collections.abc import Sequence
from pathlib import Path


def results_folder(path: Path) -> Path:
    path = path.expanduser()
    path = path.parent if path.name == "results.csv" else path
    if not (path / "results.csv").is_file():
        raise ValueError(f"{str(path)!r} has no results.csv (looked from {Path.cwd()}). Give a finished run's folder")
    return path


def earlier_folders(given: Sequence[str]) -> tuple[dict[str, Path], list[str]]:
    """Each by its name as given, and warnings. A link such as `latest` does not count its run twice.

    A night that crashed, or a stray file that a glob matched, must not stop the job on every later night.
    """
    folders: dict[str, Path] = {}
    warnings, seen = [], set()
    for name in sorted(given, key=lambda name: Path(name).is_symlink()):
        path = Path(name).expanduser()
        if path.exists() and path.name != "results.csv" and not (path / "results.csv").exists():
            warnings += [f"{name} has no results.csv, and is left out."] if path.is_dir() else []
        elif (folder := results_folder(path)).resolve() not in seen:
            folders[name] = folder
            seen.add(folder.resolve())
    return {name: folders[name] for name in given if name in folders}, warnings


def expanded(patterns: list[str]) -> list[str]:
    """A glob may match nothing, as on the first night. It raises ValueError for a name that is not there."""
    names = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        is_glob = glob.has_magic(pattern) and not path.exists()
        # Path.glob takes no absolute pattern.
        names += sorted(glob.glob(str(path))) if is_glob else [pattern]  # noqa: PTH207
    earlier_folders(names)
    return names
