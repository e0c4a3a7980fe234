"""Digests of data, and of the content and state of files."""

import hashlib
import json
import os
from pathlib import Path

_MODEL_SUFFIXES = (".json", ".safetensors", ".gguf", ".bin", ".pt", ".jinja")
_SAMPLED_ABOVE_BYTES = 2**26
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
MAX_FILE_BYTES = 4 * 2**30
"""No reader takes more, so planning does not read such a file either."""


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def digest(value: object) -> str:
    """A digest of JSON data that does not depend on the order of its keys."""
    return digest_bytes(_CANONICAL.encode(value).encode())


def file_state(path: Path) -> str | None:
    """Changes when `fingerprint` would, at no cost. It does not survive a copy."""
    try:
        if path.is_dir():
            return digest({each.name: file_state(each) for each in path.iterdir() if each.suffix in _MODEL_SUFFIXES})
        status = path.stat()
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def fingerprint(path: Path) -> str | None:
    """A digest of a file's content, or of the model files in a folder. None if there is neither."""
    try:
        if path.is_dir():
            return digest({each.name: fingerprint(each) for each in path.iterdir() if each.suffix in _MODEL_SUFFIXES})
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            size = path.stat().st_size
            if size <= (_SAMPLED_ABOVE_BYTES if path.suffix in _MODEL_SUFFIXES else MAX_FILE_BYTES):
                return hashlib.file_digest(stream, "sha256").hexdigest()[:24]
            # Reading all of a model's weights would make every plan take minutes, so 64 pieces stand for them.
            pieces = [os.pread(stream.fileno(), 2**16, size * index // 64) for index in range(64)]
            return digest_bytes(b"".join([str(size).encode(), *pieces]))
    except (OSError, ValueError):
        return None
