"""What the system's own programs and files say. One that is absent or fails says nothing."""

import subprocess
from pathlib import Path


def command_output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def system_file(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
