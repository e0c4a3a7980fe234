"""The `infersweep` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from infersweep import __version__
from infersweep.core.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.action(arguments))
    except InputError as error:
        print(error, file=sys.stderr)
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

    measure = commands.add_parser("measure", help="run a config on this machine, without Snakemake")
    measure.add_argument("config", type=Path, help="the YAML file")
    measure.add_argument("--out", type=Path, metavar="DIR", help="replaces the config's output_dir")
    measure.add_argument("--force", action="store_true", help="measure stored cases again")
    measure.add_argument("--no-plots", action="store_true", help="write the tables only")
    measure.set_defaults(action=_measure)

    check = commands.add_parser("check", help="check a config, and count its cases")
    check.add_argument("config", type=Path, help="the YAML file")
    check.set_defaults(action=_check)
    return parser


def _check(arguments: argparse.Namespace) -> int:
    from infersweep.config import load_config
    from infersweep.plan import make_plan

    plan = make_plan(load_config(arguments.config))
    for job in plan.shards:
        more = " and those that follow from it" if any(case.expander for case in job.shard.cases) else ""
        state = "finished" if job.receipt.exists() else "to run"
        print(f"{job.study} {job.shard.name}: {len(job.shard.cases):,} cases{more}, {state}")
    for warning in plan.report.warnings:
        print(f"Warning: {warning}")
    return 0


def _measure(arguments: argparse.Namespace) -> int:
    from infersweep import jobs
    from infersweep.config import load_config
    from infersweep.core.leases import claim_output
    from infersweep.core.supervisor import run_shard
    from infersweep.plan import make_plan

    config = load_config(arguments.config)
    if arguments.out:
        config = config.model_copy(update={"output_dir": arguments.out})
    plan = make_plan(config).forcing(lambda shard: arguments.force)
    claim = claim_output(config.output_dir)
    try:
        jobs.withdraw_outdated(plan)
        for shard in plan.shards:
            if arguments.force or not shard.receipt.exists():
                run_shard(shard)
        for study in plan.report.studies:
            jobs.tabulate(study)
            if not arguments.no_plots:
                jobs.plot(study)
        jobs.report(plan.report)
        print((config.output_dir / jobs.SUMMARY).read_text())
        return 1 if jobs.has_failures(plan.report) else 0
    finally:
        os.close(claim)
