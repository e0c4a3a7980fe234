"""Exits with 1 unless a study's job has written the file that was asked for."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    wanted, manifest = map(Path, sys.argv[1:])
    if not wanted.exists():
        written = [name for name in json.loads(manifest.read_bytes())["checksums"] if not name.startswith("jobs/")]
        sys.exit(f"These results give no {wanted}. That job wrote: {', '.join(written[:30]) or 'nothing'}.")
