"""The files that are made from the records. A manifest has their checksums, so that no one's edit is ever lost."""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from infersweep.execution import events, leases
from infersweep.inputs.fingerprints import digest
from infersweep.outputs.files import write_atomically

_NAMED_FILES = 4


class _Manifest(BaseModel):
    version: str = ""
    checksums: dict[str, str] = {}
    """For each file, by its path in the output folder."""

    @classmethod
    def read(cls, path: Path) -> "_Manifest":
        with suppress(OSError, ValueError):
            return cls.model_validate_json(path.read_bytes())
        return cls()


@dataclass(frozen=True, kw_only=True)
class Products:
    """The files of one job."""

    output_dir: Path
    manifest: Path
    plan_digest: str = ""
    """A digest of the code and the part of the config that they come from."""
    made_from: Sequence[Path] = ()
    """The other jobs' files that they come from."""
    run_inputs: Collection[Path] = ()
    """The run's inputs, resolved. One that is also among these files stays as it is."""

    def paths_in(self, folder: str) -> list[Path]:
        names = _inside(_Manifest.read(self.manifest).checksums)
        return [self.output_dir / name for name in names if name.startswith(f"{folder}/")]

    def are_current(self) -> bool:
        made = _Manifest.read(self.manifest)
        return made.version == self._version() and all(
            _checksum(self.output_dir / name) == made.checksums[name] for name in _inside(made.checksums)
        )

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Gives an empty folder that stands for the output folder. Its files then replace the earlier ones."""
        with leases.one_writer(self.manifest.with_name(f".{self.manifest.name}.lock")):
            draft, version = self.manifest.with_suffix(".draft"), self._version()
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                yield draft
                self._publish(draft, version)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def withdraw(self) -> None:
        """Before they are made again, so that a run which dies leaves nothing stale."""
        self._clear(_Manifest.read(self.manifest).checksums, {})
        self.manifest.unlink(missing_ok=True)

    def remove(self, replacements: Mapping[str, str] | None = None) -> None:
        """Also the files that format 1 listed without checksums. `replacements` has those of the new files."""
        listing, replacements = self.manifest.with_suffix(".files"), replacements or {}
        self._clear({*_Manifest.read(self.manifest).checksums, *_listed(listing), *replacements}, replacements)
        self.manifest.unlink(missing_ok=True)
        listing.unlink(missing_ok=True)

    def _version(self) -> str:
        return digest([self.plan_digest, [_checksum(path) for path in self.made_from]])

    def _publish(self, draft: Path, version: str) -> None:
        names = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        checksums = {name: _checksum(draft / name) for name in names if not self._is_input(name)}
        for name in set(names) - checksums.keys():
            if _checksum(self.output_dir / name) != _checksum(draft / name):
                events.notify(f"{self.output_dir / name} is an input of this run, so it is not written again.")
        self.remove(checksums)
        # The manifest comes first. After a kill it then names every file that may have been moved in.
        write_atomically(self.manifest, _Manifest(version=version, checksums=checksums).model_dump_json())
        for name in checksums:
            (self.output_dir / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft / name, self.output_dir / name)

    def _clear(self, names: Iterable[str], replacements: Mapping[str, str]) -> None:
        """Deletes a file only if it is as a job wrote it, or as it is about to be written. Others are moved aside."""
        written, doubtful = set(_written(self.output_dir)), []
        known = written | replacements.items()
        for name in sorted(_inside(names)):
            path = self.output_dir / name
            if self._is_input(name) or not path.exists():
                continue
            if (name, _checksum(path)) not in known and not name.startswith("jobs/"):
                doubtful.append(name)
                continue
            path.unlink()
            with suppress(OSError):  # The first folder that still holds something ends it.
                for folder in Path(name).parents[:-1]:
                    (self.output_dir / folder).rmdir()
        had_checksums = dict(written)
        self._set_aside([name for name in doubtful if name in had_checksums], "Edited or damaged")
        self._set_aside(
            [name for name in doubtful if name not in had_checksums],
            "In an output's place, and possibly yours or edited",
        )

    def _set_aside(self, names: Sequence[str], why: str) -> None:
        if not names:
            return
        # By the minute, so that the jobs of one run mostly share a folder.
        stem = f"{datetime.now(UTC):%Y-%m-%dT%H%M}"
        folders = (
            self.output_dir / "set-aside" / f"{stem}{f'-{count}' if count > 1 else ''}" for count in itertools.count(1)
        )
        folder = next(each for each in folders if not any(os.path.lexists(each / name) for name in names))
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.output_dir / name, folder / name)
        more = f" and {len(names) - _NAMED_FILES} more" if len(names) > _NAMED_FILES else ""
        events.notify(f"{why}, so moved to {folder}: {', '.join(names[:_NAMED_FILES])}{more}.")

    def _is_input(self, name: str) -> bool:
        """A saved model's files are inputs together, whether a config names the folder or its config.json."""
        path = (self.output_dir / name).resolve()
        whole = {path.parent, path.with_name("config.json")} if path.parent.name == "model" else set()
        return not {path, *whole}.isdisjoint(self.run_inputs)


def names_of_outputs(output_dir: Path) -> set[str]:
    """Of all the files that infersweep is known to have written there."""
    listed = (name for listing in output_dir.glob("jobs/*/*.files") for name in _listed(listing))
    return {*dict(_written(output_dir)), *listed}


def _written(output_dir: Path) -> Iterator[tuple[str, str]]:
    for manifest in output_dir.glob("jobs/*/*.manifest"):
        yield from _Manifest.read(manifest).checksums.items()


def _listed(listing: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return [*map(str, json.loads(listing.read_bytes()))]
    return []


def _inside(names: Iterable[str]) -> list[str]:
    """The folder may have come from someone else, whose manifest names files outside it."""
    return [name for name in names if (path := Path(name)).parts and not path.is_absolute() and ".." not in path.parts]


def _checksum(path: Path) -> str:
    """Empty where there is no file."""
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError), path.open("rb") as stream:
        return hashlib.file_digest(stream, "blake2b").hexdigest()[:24]
    return ""
