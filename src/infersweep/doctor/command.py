"""The `doctor` command."""

import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from infersweep.doctor import report
from infersweep.doctor.checks import Finding, all_checks
from infersweep.doctor.visit import CheckRunner, examine
from infersweep.errors import InputError
from infersweep.measuring.devices import check_request
from infersweep.outputs.files import write_atomically


def run_doctor(device: str, folder: Path, say: Callable[[str], None]) -> bool:
    """Says whether every check passed, or at worst warned."""
    try:
        check_request(device)
    except ValueError as error:
        raise InputError(f"--device: {error}.") from None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out: cannot write to {folder}: {error.strerror}.") from None
    with tempfile.TemporaryDirectory() as scratch:
        log, findings, checks = Path(scratch, "log"), [], list(all_checks())
        try:
            for finding in examine(checks, device, log, CheckRunner()):
                findings.append(finding)
                say(report.line(finding, log))
        except KeyboardInterrupt:  # The user may be ending a hang, which is worth a report.
            findings += (Finding(check, "open", "Interrupted.") for check in checks[len(findings) :])
        now = datetime.now(UTC)
        path = folder / f"infersweep-doctor-{now:%Y%m%d-%H%M%S}.txt"
        write_atomically(path, report.file_text(findings, log, now))
    say(f"\n{report.verdict(findings)}\nAttach {path} to a bug report. It has no secrets, user names or paths.")
    return all(finding.status not in ("FAIL", "open") for finding in findings)
