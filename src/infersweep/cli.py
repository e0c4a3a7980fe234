"""The `infersweep` command."""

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

from infersweep import __version__, project
from infersweep.compare import comparison
from infersweep.compare.config import Compare, results_folder
from infersweep.config import load_config, parse_config
from infersweep.errors import InputError, disk_trouble
from infersweep.inputs.schema import Section, validate
from infersweep.orchestration import jobs
from infersweep.orchestration.jobs import load_results
from infersweep.orchestration.plan import make_plan
from infersweep.records.record import Result
from infersweep.studies.memory.config import MemoryEntry
from infersweep.studies.memory.table import describe as describe_memory
from infersweep.studies.opdumps.config import DumpEntry


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    try:
        return int(arguments.action(arguments))
    except InputError as error:
        print(error, file=sys.stderr)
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="infersweep", description="LLM inference measurements that say how sure they are."
    )
    parser.add_argument("--version", action="version", version=f"infersweep {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="write a config to start from, examples and a Slurm profile")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(action=_init)

    run = commands.add_parser("run", help="run a config with Snakemake, whose options go after the config")
    run.add_argument("config", type=Path, help="the YAML file")
    run.add_argument("options", nargs=argparse.REMAINDER, help="Snakemake's options. Default: --cores all")
    run.set_defaults(action=lambda arguments: project.run(arguments.config, arguments.options))

    measure = commands.add_parser("measure", help="run a config on this machine, without Snakemake")
    measure.add_argument("config", type=Path, help="the YAML file")
    measure.add_argument("--out", type=Path, metavar="DIR", help="replaces the config's output_dir")
    measure.add_argument("--force", action="store_true", help="measure stored cases again")
    measure.add_argument("--no-plots", action="store_true", help="write the tables only")
    measure.set_defaults(action=_measure)

    check = commands.add_parser("check", help="check a config, and count its cases")
    check.add_argument("config", type=Path, help="the YAML file")
    check.set_defaults(action=_check)

    compare = commands.add_parser("compare", help="compare two results folders; exits with 1 on a regression")
    compare.add_argument("baseline", metavar="OLD")
    compare.add_argument("new", type=Path, metavar="NEW")
    compare.add_argument("--out", type=Path, metavar="DIR", help="for tables/compare.csv and compare.md. Default: NEW")
    for key in ("threshold", "drift"):
        compare.add_argument(f"--{key}", metavar="SHARE", help=Compare.model_fields[key].description)
    compare.set_defaults(action=_compare)

    opdump = commands.add_parser("opdump", help="analyse a Tenstorrent ops_perf_results CSV")
    opdump.add_argument("path", type=Path, nargs="+", metavar="FILE", help="the dump, or one for each host")
    _add_entry_options(opdump, DumpEntry, leave_out=("path", "synthetic"))
    opdump.set_defaults(action=_opdump)

    memory = commands.add_parser("memory", help="say whether a model fits a card, and at what batch size")
    memory.add_argument("model", nargs="?", metavar="MODEL", help="a Hugging Face id, a folder or a config.json")
    _add_entry_options(memory, MemoryEntry, leave_out=("model",))
    memory.set_defaults(action=_memory)
    return parser


def _init(arguments: argparse.Namespace) -> int:
    print(f"Wrote {len(project.create(arguments.folder))} files. Keep the sections of config.yaml that you need. Then:")
    print(f"  cd {shlex.quote(str(arguments.folder))} && infersweep run config.yaml")
    return 0


def _check(arguments: argparse.Namespace) -> int:
    plan = make_plan(load_config(arguments.config))
    for job in plan.shards:
        more = " and those that follow from it" if any(case.expander for case in job.shard.cases) else ""
        state = "finished" if job.receipt.exists() else "to run"
        print(f"{job.study} {job.shard.name}: {len(job.shard.cases):,} cases{more}, {state}")
    for warning in plan.report.warnings:
        print(f"Warning: {warning}")
    return 0


def _measure(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config, {"output_dir": arguments.out} if arguments.out else {})
    plan = make_plan(config).forcing(lambda shard: arguments.force)
    jobs.run_here(plan, not arguments.no_plots)
    print((config.output_dir / jobs.SUMMARY).read_text("utf-8"))
    return int(jobs.has_failures(plan.report))


def _compare(arguments: argparse.Namespace) -> int:
    settings = validate(Compare, _given(arguments, Compare), "The command")
    try:
        new = results_folder(arguments.new)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    found, folder = comparison.compare(settings, new / "results.csv"), arguments.out or new
    found.write(folder)
    if folder == new:
        jobs.adopt_comparison(new)
    print(*found.findings(), *found.problems(), f"Open: {folder / 'compare.md'}", sep="\n")
    return int(bool(found.problems())) if found.has_overlap else 2


def _opdump(arguments: argparse.Namespace) -> int:
    entry = _given(arguments, DumpEntry) | {"name": arguments.name or arguments.path[0].name.partition(".csv")[0]}
    with _answer("opdumps", entry, arguments) as (results, failed):
        if results[0].record.status != "ok":
            raise InputError(results[0].record.reason)
        print((results[0].attachments / "report.txt").read_text("utf-8"))
        return int(failed)


def _memory(arguments: argparse.Namespace) -> int:
    with _answer("memory", {"name": "memory"} | _given(arguments, MemoryEntry), arguments) as (results, failed):
        if all(result.record.status != "ok" for result in results):
            raise InputError(results[0].record.reason)
        print(describe_memory(results))
        return int(failed)


@contextmanager
def _answer(study: str, entry: dict[str, Any], arguments: argparse.Namespace) -> Iterator[tuple[list[Result], bool]]:
    """Runs one entry through the pipeline's own jobs, and gives its results and whether anything failed."""
    logging.disable(logging.WARNING)  # The libraries' start-up chatter would bury the answer.
    with tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(parse_config({"output_dir": arguments.out or scratch, study: [entry]}, "The command"))
        jobs.run_here(plan, bool(arguments.out) and not arguments.no_plots, quick=True)
        yield load_results(plan.report.studies[0]), jobs.has_failures(plan.report)
    print(
        f"The files are in {arguments.out}."
        if arguments.out
        else "Add --out DIR to keep the tables and draw the plots."
    )


def _add_entry_options(parser: argparse.ArgumentParser, model: type[Section], leave_out: Sequence[str]) -> None:
    """One flag for each of a config entry's keys. The config model checks the values."""
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write the tables and plots")
    parser.add_argument("--no-plots", action="store_true", help="write the tables only")
    for key, field in model.model_fields.items():
        if key not in leave_out:
            meaning = " ".join((field.description or "").replace("`", "").replace("%", "%%").split())
            form: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"metavar": "VALUE"}
            parser.add_argument(f"--{key.replace('_', '-')}", help=meaning, **form)


def _given(arguments: argparse.Namespace, model: type[Section]) -> dict[str, Any]:
    return {key: value for key, value in vars(arguments).items() if key in model.model_fields and value is not None}
