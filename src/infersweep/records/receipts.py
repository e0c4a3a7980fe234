"""A shard job's declared output: the records that answer its cases.

Snakemake deletes a job's outputs before it runs, so the records cannot be outputs themselves. Planning reads the
receipts to decide which shards must run, which makes that decision independent of .snakemake/ and of file times.
"""

from pathlib import Path

from pydantic import BaseModel

from infersweep.inputs.fingerprints import digest_bytes
from infersweep.records.store import holds


class StoredRecord(BaseModel):
    file: str
    """Relative to the output folder, so that the folder can move."""
    digest: str
    attachments: dict[str, int] = {}

    def is_intact(self, output_dir: Path) -> bool:
        path = output_dir / self.file
        return holds(path.with_suffix(""), self.attachments) and digest_bytes(path.read_bytes()) == self.digest


class Receipt(BaseModel):
    planned_on: str | None
    """The hardware of the host that planned the job, where the timings are to stand for that host."""
    failures: int
    records: dict[str, StoredRecord]

    @classmethod
    def read(cls, path: Path) -> "Receipt":
        return cls.model_validate_json(path.read_bytes())


def is_settled(path: Path, output_dir: Path, planned_on: str | None) -> bool:
    """Whether the shard has nothing left to do: no failure to retry, and every record as the job left it."""
    try:
        receipt = Receipt.read(path)
        return (
            receipt.failures == 0
            and receipt.planned_on == planned_on
            and all(each.is_intact(output_dir) for each in receipt.records.values())
        )
    except (OSError, ValueError):
        return False
