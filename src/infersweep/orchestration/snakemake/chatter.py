"""Keeps the scheduler's talk off the terminal while jobs run. Snakemake's log file keeps it, and --verbose shows it."""

import logging
from collections.abc import Callable

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

_EVENTS = {
    LogEvent.JOB_INFO,
    LogEvent.JOB_STARTED,
    LogEvent.JOB_FINISHED,
    LogEvent.PROGRESS,
    LogEvent.RESOURCES_INFO,
    LogEvent.RUN_INFO,
}
# The messages that have no event of their own.
# fmt: off
_OPENINGS = (
    "Building DAG", "Using shell", "Conda environments: ignored", "Select jobs",
    "Elapsed time", "Complete log", "Shutting down", "Waiting for more resources", "Cannot restore",
    "Restored previous version", "Removing output files of failed job", "Warning: the following output files",
    "Exiting because a job", "Job failed, going on", "WorkflowError:\nAt least one job did not complete",
    "RuleException:\nCalledProcessError",
)
# fmt: on


def quieten(is_wanted: Callable[[], bool], say: Callable[[str], None]) -> None:
    """What is left goes to `say`, and a failed job becomes one line."""

    def passes(record: logging.LogRecord) -> bool:
        event, message = getattr(record, "event", None), record.getMessage()
        if not is_wanted() or event == LogEvent.SHELLCMD:
            return True
        if event == LogEvent.JOB_ERROR:
            failure = vars(record)
            if failure["rule_name"] != "verdict":  # That one only sets the exit code. The summary has the reasons.
                cause = f" {failure['rule_msg']}" if failure.get("rule_msg") else ""
                say(f"A {failure['rule_name']} job did not finish.{cause} Its log: {', '.join(failure['log'])}")
        elif event not in _EVENTS and not message.startswith(_OPENINGS) and record.levelno > logging.DEBUG:
            say(message)
        return False

    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(passes)
