"""What each of the `infersweep` commands does."""

import argparse
import io
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infersweep import command_line, project
from infersweep.compare.config import HISTORY_PLOTS, HISTORY_TABLE, Compare, History
from infersweep.compare.folders import results_folder
from infersweep.compare.matching import compare
from infersweep.config import load_config, parse_config
from infersweep.errors import InputError, disk_trouble
from infersweep.execution import events
from infersweep.execution.shard_job import Work
from infersweep.inputs.schema import Section, validate
from infersweep.orchestration import jobs, progress
from infersweep.orchestration.here import run_here
from infersweep.orchestration.plan import Plan, make_plan
from infersweep.orchestration.survey import Survey
from infersweep.orchestration.verdict import SUMMARY, has_failures
from infersweep.outputs.files import slug
from infersweep.outputs.printable import printable
from infersweep.records.results import Results
from infersweep.studies.memory.config import MemoryEntry
from infersweep.studies.opdumps.config import DumpEntry


def main(argv: Sequence[str] | None = None) -> int:
    arguments = command_line.parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    events.connect(events.Channel(f"infersweep {arguments.command}"))
    try:
        return _ACTIONS[arguments.command](arguments)
    except InputError as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(disk_trouble(error), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Finished cases are stored, and the same command resumes.", file=sys.stderr)
        return 130


def _init(arguments: argparse.Namespace) -> int:
    _say(f"Wrote {len(project.create(arguments.folder))} files. Keep the sections of config.yaml that you need. Then:")
    _say(f"  cd {shlex.quote(str(arguments.folder))} && infersweep run config.yaml")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    project.run(arguments.config, arguments.again, arguments.out, arguments.options)


def _check(arguments: argparse.Namespace) -> int:
    plan = _plan(arguments, {})
    plan.require_safe()
    work = Survey().work_of(plan.shards)
    _say(*(f"{shard}: {progress.in_words(own)}" for shard, own in work.items()))
    _say(
        *(f"Warning: {each}" for each in plan.report.warnings),
        f"In all: {progress.in_words(sum(work.values(), Work()))}",
    )
    return 0


def _measure(arguments: argparse.Namespace) -> int:
    plan = _plan(arguments, {"output_dir": arguments.out} if arguments.out else {})
    if not run_here(plan.forcing(lambda shard: arguments.force), not arguments.no_plots):
        _say(progress.ALL_REUSED)
    _say((plan.report.output_dir / SUMMARY).read_text("utf-8"))
    return int(has_failures(plan.report.output_dir))


def _compare(arguments: argparse.Namespace) -> int:
    settings = validate(Compare, _given(arguments, Compare), "The command", flag_of=command_line.flag_of)
    try:
        new = results_folder(arguments.new)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    found, folder = compare(settings, new / "results.csv", new), arguments.out or new
    with jobs.command_products(folder, "compare").replacing() as draft:
        found.write(draft)
    _say(*found.lines(), *found.problems(), f"Open: {folder / 'compare.md'}")
    return int(bool(found.problems())) if found.has_overlap else 2


def _history(arguments: argparse.Namespace) -> int:
    from infersweep.compare.history import follow

    settings = validate(History, _given(arguments, History), "The command", flag_of=command_line.flag_of)
    # A glob of the runs also matches an output folder that lies among them.
    given = [name for name in arguments.folders if Path(name) != arguments.out or Path(name, "results.csv").exists()]
    timeline = follow(settings, given or arguments.folders)
    folder = arguments.out or results_folder(Path(timeline.runs[-1]))
    files = [str(folder / HISTORY_TABLE)]
    with jobs.command_products(folder, "history").replacing() as draft:
        timeline.write_table(draft)
        if not arguments.no_plots:
            from infersweep.compare.plots import MOST_TRENDS, draw_trends

            count = draw_trends(timeline, draft / HISTORY_PLOTS)
            files.append(
                f"{folder / HISTORY_PLOTS}/" + (f" ({MOST_TRENDS} of {count:,} trends)" * (count > MOST_TRENDS))
            )
    _say(*timeline.in_words(), f"Open: {', '.join(files)}")
    return int(bool(timeline.new_regressions))


def _opdump(arguments: argparse.Namespace) -> int:
    """Also `opdiff`, which is the same entry with a baseline."""
    entry = _given(arguments, DumpEntry) | {"name": arguments.name or arguments.path[0].name.partition(".csv")[0]}
    with _answer("opdumps", DumpEntry, entry, arguments) as (results, failed):
        text = "diff.txt" if "baseline" in entry else "report.txt"
        _say((results.output_dir / "opdumps" / slug(entry["name"]) / text).read_text("utf-8"))
        return int(failed)


def _memory(arguments: argparse.Namespace) -> int:
    from infersweep.studies.memory.table import describe

    entry = {"name": "memory"} | _given(arguments, MemoryEntry)
    with _answer("memory", MemoryEntry, entry, arguments) as (results, failed):
        _say(describe(results))
        return int(failed)


def _doctor(arguments: argparse.Namespace) -> int:
    from infersweep.doctor.command import run_doctor

    return int(not run_doctor(arguments.device, arguments.out, _say))


_ACTIONS = {
    "doctor": _doctor,
    "init": _init,
    "run": _run,
    "check": _check,
    "measure": _measure,
    "compare": _compare,
    "history": _history,
    "opdump": _opdump,
    "opdiff": _opdump,
    "memory": _memory,
}


@contextmanager
def _answer(
    study: str, model: type[Section], entry: dict[str, Any], arguments: argparse.Namespace
) -> Iterator[tuple[Results[Any], bool]]:
    """Runs one entry through the pipeline's own jobs, and gives its results and whether anything failed."""
    validate(model, entry, "The command", flag_of=command_line.flag_of)
    logging.disable(logging.WARNING)  # The libraries' start-up chatter would bury the answer.
    with tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(parse_config({"output_dir": arguments.out or scratch, study: [entry]}, "The command"))
        run_here(plan, bool(arguments.out) and not arguments.no_plots, quick=True)
        results = jobs.load_results(plan.report.studies[0])
        if not results.good_rows:
            raise InputError(results.rows[0].reason)
        yield results, has_failures(plan.report.output_dir)
    _say(
        f"The files are in {arguments.out}."
        if arguments.out
        else "Add --out DIR to keep the tables and draw the plots."
    )


def _plan(arguments: argparse.Namespace, overrides: dict[str, Path]) -> Plan:
    return make_plan(load_config(arguments.config, overrides), [arguments.config]).measuring_again(arguments.again)


def _given(arguments: argparse.Namespace, model: type[Section]) -> dict[str, Any]:
    return {key: value for key, value in vars(arguments).items() if key in model.model_fields and value is not None}


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)
