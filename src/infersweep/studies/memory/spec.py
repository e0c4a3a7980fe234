"""What defines a memory case."""

from infersweep.inputs.schema import Section
from infersweep.studies.memory.config import Settings
from infersweep.studies.memory.mindie import Service


class MemorySpec(Section):
    model: str
    device: str
    """A catalogue name, `auto`, or empty if the entry gives only a size or a budget."""
    tp: int
    kv_dtype: str
    settings: Settings
    service: Service | None = None
    """What the entry's MindIE config says."""
