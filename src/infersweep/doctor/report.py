"""The findings for the terminal, and as a file that is safe to publish."""

import getpass
import os
import platform
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from infersweep import __version__
from infersweep.doctor.checks import Finding
from infersweep.outputs.secrets import DISTINCT_LENGTH, keep_secret, redact
from infersweep.outputs.wording import counted

_SECRET_NAME = re.compile("TOKEN|KEY|SECRET|PASS|CREDENTIAL|PROXY|INDEX_URL|AUTH", re.IGNORECASE)
_TITLE_WIDTH = 26
_KEPT_LOG_LINES = 300


def line(finding: Finding, log: Path) -> str:
    text = finding.text.replace(str(log), "the log at the end of the file")
    return f"{finding.status}  {finding.check.title:{_TITLE_WIDTH}}  {text}"


def verdict(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.status for finding in findings)
    tally = f"{counts['pass']} passed, {counted(counts['warn'], 'warning')}, {counts['skip']} skipped"
    if still_open := [finding.check.title for finding in findings if finding.status == "open"]:
        tally += f", {len(still_open)} open"
    if failed := [finding.check.title for finding in findings if finding.status == "FAIL"]:
        return f"{len(failed)} failed ({'; '.join(failed)}), {tally}. Each line above has its cure."
    if still_open:
        return f"It is not known whether this machine is fit to measure on: {tally}. Run again when it is idle."
    return f"This machine is fit to measure on: {tally}."


def file_text(findings: Sequence[Finding], log: Path, now: datetime) -> str:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    lines = [f"infersweep {__version__} doctor, {now:%Y-%m-%d %H:%M} UTC, {system}", ""]
    # Our own words for a pass or a skip have no names or paths, and a user may well be called `cuda` or `torch`.
    lines += (anonymous(line(each, log)) if each.status == "FAIL" else line(each, log) for each in findings)
    lines += ["", verdict(findings)]
    if log.exists() and any(finding.status == "FAIL" for finding in findings):
        lines += ["", "Log", textwrap.indent(anonymous(_errors_in(log)), "  ")]
    return "\n".join(lines) + "\n"


def anonymous(text: str) -> str:
    """Without the environment's secrets, the names of the user and the host, or the folders of any path."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= DISTINCT_LENGTH:
            keep_secret(value)
    text = re.sub(r"\b\w+://\S+", "[address]", redact(text))
    text = re.sub(r"""(?<![\w.])/[^"'\n:]*/(?:site-packages|dist-packages|src)/""", ".../", text)
    text = text.replace(str(Path.home()), "/home") if len(Path.home().parts) > 1 else text
    text = re.sub(r"""(?<![\w.])(?:/[^/\s"']+)+/""", ".../", text)
    names = {platform.node(), platform.node().partition(".")[0], Path.home().name}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.add(getpass.getuser())
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(name)}(?![a-zA-Z0-9])", "[name]", text)
    return text


def _errors_in(log: Path) -> str:
    """Each check's output follows a line with its title. Those that printed nothing are left out."""
    parts = re.split(r"^(?=--- )", log.read_text("utf-8", errors="replace"), flags=re.MULTILINE)
    return "\n".join("".join(part for part in parts if part.count("\n") > 1).splitlines()[-_KEPT_LOG_LINES:])
