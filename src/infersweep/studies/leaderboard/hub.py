"""Files of a Hugging Face repository, through huggingface_hub's own cache and settings."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download, list_repo_files

from infersweep.errors import CaseFailed, CaseSkipped
from infersweep.studies.leaderboard.spec import HubFile


def download(spec: HubFile) -> tuple[Path, str]:
    """The first of the spec's names that exists, and the commit that it is from."""
    uncached = None
    with _named_errors(spec):
        for name in spec.names:
            try:
                with suppress(errors.RemoteEntryNotFoundError):
                    path = Path(hf_hub_download(spec.repo, name, **_options(spec)))
                    return path, path.parents[name.count("/")].name
            except errors.LocalEntryNotFoundError as error:  # Offline, the other layout may be the cached one.
                uncached = error
        if uncached:
            raise uncached
    raise CaseSkipped(f"{_title(spec)} has no {' or '.join(spec.names)}. The board goes without it.")


def matching_names(spec: HubFile) -> list[str]:
    with _named_errors(spec):
        names = sorted(list_repo_files(spec.repo, **_options(spec)))
    patterns = (str(spec.pattern), str(spec.pattern).replace("**/", ""))
    if matching := [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]:
        return matching
    raise CaseSkipped(f"{_title(spec)} has nothing that matches {spec.pattern}. The board goes without it.")


def _options(spec: HubFile) -> dict[str, Any]:
    return {"repo_type": spec.repo_type, "revision": spec.revision}


def _title(spec: HubFile) -> str:
    return f"{spec.repo} at {spec.revision}"


@contextmanager
def _named_errors(spec: HubFile) -> Iterator[None]:
    try:
        yield
    except errors.RevisionNotFoundError:
        raise CaseFailed(f"{spec.repo} has no revision {spec.revision!r}. Give a branch, tag or commit.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise CaseFailed(
            f"{spec.repo} is not a Hugging Face {spec.repo_type} that you can read. Check the name and HF_TOKEN."
        ) from None
    except Exception as error:  # Its HTTP library's errors have no common base with its own.
        raise CaseFailed(
            f"{_title(spec)} cannot be fetched ({type(error).__name__}), and is not cached. Check the network, "
            "HF_TOKEN and the disk, or download the files and list them under sources."
        ) from None
