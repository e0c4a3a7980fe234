"""Atomic writes and safe file names."""

import os
import re
import secrets
from pathlib import Path

from infersweep.inputs.fingerprints import digest


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    """Readers see the old file or the whole new one, also after a kill, a power cut or a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def slug(text: str) -> str:
    """A file name for users' text. Text that is not one already gains a digest, so that no two texts share a name."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        return text
    readable = re.sub(r"\W+", "-", text).strip("-").encode()[:48].decode(errors="ignore")
    return f"{readable or 'entry'}-{digest(text)[:8]}"
