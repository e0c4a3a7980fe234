"""Files that are made from the records. A list of them is kept, so that only our own files are ever removed."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.execution import leases
from infersweep.outputs.files import write_atomically


@dataclass(frozen=True)
class Products:
    """The files of one job."""

    output_dir: Path
    listing: Path

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Gives an empty folder that stands for the output folder. Its files then replace the earlier ones."""
        with leases.one_writer(self.listing.with_name(f".{self.listing.name}.lock")):
            draft = self.listing.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                yield draft
                self._publish(draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, draft: Path) -> None:
        names = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        self.remove()
        write_atomically(self.listing, json.dumps(names))
        for name in names:
            (self.output_dir / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft / name, self.output_dir / name)

    def are_complete(self) -> bool:
        return self.listing.exists() and all((self.output_dir / name).exists() for name in self._names())

    def adopt(self, names: Iterable[str]) -> None:
        """Files made later from these, which are to go when these do."""
        write_atomically(self.listing, json.dumps(sorted({*map(str, self._names()), *names})))

    def paths(self) -> list[Path]:
        return [self.output_dir / name for name in self._names()]

    def remove(self) -> None:
        for name in self._names():
            (self.output_dir / name).unlink(missing_ok=True)
            with suppress(OSError):  # The first folder that still holds something ends it.
                for folder in name.parents[:-1]:
                    (self.output_dir / folder).rmdir()
        self.listing.unlink(missing_ok=True)

    def _names(self) -> list[Path]:
        try:
            names = [Path(name) for name in json.loads(self.listing.read_bytes())]
        except (OSError, ValueError, TypeError):
            return []
        # The folder may have come from someone else.
        return [name for name in names if not name.is_absolute() and ".." not in name.parts]
