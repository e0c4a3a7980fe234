"""The case store: one JSON file for each case and hardware. A good record is never deleted."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.errors import InputError
from infersweep.outputs.files import write_atomically
from infersweep.records.record import FORMAT, Record


@dataclass(frozen=True)
class Store:
    """One study's records. Timings are filed under their hardware, so another machine never finds them."""

    folder: Path
    hardware: str

    def path(self, key: str) -> Path:
        return self.folder / f"{key}-{self.hardware}.json"

    def attachments(self, key: str) -> Path:
        return self.path(key).with_suffix("")

    def get(self, key: str) -> Record | None:
        """A damaged record is set aside, so that its case runs again."""
        try:
            record = read_record(self.path(key))
        except FileNotFoundError:
            return None
        except ValueError:
            record = None
        if record and record.key == key and holds(self.attachments(key), record.attachments):
            return record
        self._set_aside(key, "damaged")
        return None

    def peek(self, key: str) -> Record | None:
        """As `get`, for planning, which changes nothing."""
        with suppress(OSError, ValueError):
            record = read_record(self.path(key))
            return record if holds(self.attachments(key), record.attachments) else None
        return None

    def put(self, record: Record) -> None:
        with suppress(FileNotFoundError, ValueError):
            if read_record(self.path(record.key)).status == "ok":
                self._set_aside(record.key, "replaced")
        self.amend(record)

    def amend(self, record: Record) -> None:
        """For a record that only adds to the stored one."""
        write_atomically(self.path(record.key), record.model_dump_json())

    def _set_aside(self, key: str, why: str) -> None:
        path = self.path(key)
        write_atomically(self.folder / why / f"{path.stem}-{time.time_ns()}.json", path.read_bytes())
        if why == "damaged":
            path.unlink()


def read_record(path: Path) -> Record:
    data = json.loads(path.read_bytes())
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise InputError(f"{path} has format {data['format']}, and this release reads {FORMAT}. Upgrade infersweep.")
    return Record.model_validate(data)


def sizes_in(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in sorted(folder.glob("*"))}


def holds(folder: Path, attachments: Mapping[str, int]) -> bool:
    return not attachments or attachments.items() <= sizes_in(folder).items()
