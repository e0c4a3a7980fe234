"""The few lines that end a run, and all the findings as text."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.outputs.printable import printable
from infersweep.outputs.wording import counted
from infersweep.report.overview import Overview
from infersweep.report.views import TOPICS
from infersweep.studies.decisions import MAIN_QUESTIONS

FINDINGS = "findings.txt"

_MOST_LINES = 15
_MOST_ROWS_ON_SCREEN, _SCREEN_COLUMNS = 30, 120
_SHOWN_FAILURES, _SHOWN_OTHERS, _SHOWN_CASES = 8, 3, 3


def summarise(overview: Overview, output_dir: Path, with_plots: bool) -> str:
    """A small run's findings all fit. Of a large run there are the decisions, and whatever went wrong."""
    names = ["report.html" if with_plots else FINDINGS, "results.csv"]
    names += [f"tables/{TOPICS[topic][1][0].table}.csv" for topic in overview.findings if len(overview.findings) == 1]
    ending = [*_hosts(overview), *_trouble(overview), f"Open: {', '.join(str(output_dir / name) for name in names)}"]
    main = [each for each in overview.decisions if each.question in MAIN_QUESTIONS]
    answers = (each.sentence if each.finding in overview.problems else each.finding for each in main)
    lines = [*answers, *_findings(overview, {each.finding for each in main})]
    if not _fits(lines):
        lines = _brief(overview)
    return printable("\n".join([*lines, *ending, ""]))


def all_findings(overview: Overview) -> str:
    warnings = (f"Warning: {warning}" for warning in overview.warnings)
    return printable("\n".join([*_findings(overview, set()), *_hosts(overview), *warnings, ""]))


def _findings(overview: Overview, left_out: set[str]) -> Iterator[str]:
    for topic, findings in overview.findings.items():
        lines = [f"  {finding}" for finding in findings if finding not in left_out]
        if lines or overview.tally(topic):
            yield from (f"{topic}: {overview.tally(topic)}".strip(), *lines)


def _fits(lines: Sequence[str]) -> bool:
    rows = [math.ceil(len(row) / _SCREEN_COLUMNS) for line in lines for row in line.splitlines()]
    return len(rows) <= _MOST_LINES and sum(rows) <= _MOST_ROWS_ON_SCREEN


def _brief(overview: Overview) -> list[str]:
    lines = []
    for decision in overview.decisions:
        caveats = decision.caveats.splitlines()[:1]
        lines += [f"{decision.question} {decision.sentence}", *(f"  {line}" for line in caveats)]
    if len(overview.findings) == 1:
        (topic,) = overview.findings
        return [*lines, f"{topic}: {overview.tally(topic)}. {FINDINGS} has the rest."]
    topics = ", ".join(overview.findings)
    return [*lines, f"{counted(len(overview.everything), 'case')} in all. {FINDINGS} has the findings of {topics}."]


def _hosts(overview: Overview) -> Iterator[str]:
    timed = (each.record for each in overview.everything if each.record.kind in ("measured", "emulated"))
    if hosts := dict.fromkeys(str(record.host) for record in timed):
        yield f"Run on {'different hardware: ' if len(hosts) > 1 else ''}{'; '.join(hosts)}."


def _trouble(overview: Overview) -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in overview.warnings[:_SHOWN_FAILURES])
    if (more := len(overview.warnings) - _SHOWN_FAILURES) > 0:
        yield f"... and {counted(more, 'more warning')}, in {FINDINGS}"
    skipped, failed = overview.by_reason("skipped"), overview.by_reason("failed")
    for reason, labels in itertools.islice(skipped.items(), _SHOWN_OTHERS):
        yield f"Skipped {counted(len(labels), 'case')}: {reason}"
    yield from _more_reasons(len(skipped) - _SHOWN_OTHERS)
    if failed:
        yield "Failed (the same command retries these alone):"
    for reason, labels in itertools.islice(failed.items(), _SHOWN_FAILURES):
        yield f"  {counted(len(labels), 'case')}: {reason}"
        yield from (f"    {label}" for label in labels[:_SHOWN_CASES])
        if len(labels) > _SHOWN_CASES:
            yield f"    ... and {len(labels) - _SHOWN_CASES:,} more"
    yield from _more_reasons(len(failed) - _SHOWN_FAILURES)
    if overview.problems:
        yield from ("Also failed:" if failed else "Failed:", *(f"  {problem}" for problem in overview.problems))


def _more_reasons(count: int) -> Iterator[str]:
    if count > 0:
        yield f"  ... and {counted(count, 'more reason')}, in results.csv"
