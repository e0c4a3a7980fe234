"""The pipeline's jobs as plain functions, for Snakemake's scripts and for `infersweep measure` alike."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

from infersweep import studies
from infersweep.core import leases
from infersweep.core.errors import InputError
from infersweep.core.files import write_atomically
from infersweep.plan import Plan, ReportJob, StudyJob
from infersweep.report.results import load_results, write_results
from infersweep.report.summary import count_failures, summarise

Job = TypeVar("Job")

SUMMARY = "summary.txt"
RESOLVED_CONFIG = "config.resolved.yaml"


def tabulate(job: StudyJob) -> None:
    table = studies.part(job.study, "table")
    with leases.shared_host():
        _remove(job.output_dir, table.OUTPUTS)
        table.write(load_results(job), job.output_dir)
    write_atomically(job.stamp("table"), "")


def plot(job: StudyJob) -> None:
    folder = job.output_dir / "plots" / job.study
    with leases.shared_host():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        studies.part(job.study, "plots").draw(load_results(job), folder)
    write_atomically(job.stamp("plots"), "")


def report(job: ReportJob) -> None:
    with leases.shared_host():
        results = {each.study: load_results(each) for each in job.studies}
        write_results([result for own in results.values() for result in own], job.output_dir / "results.csv")
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        resolved = yaml.dump(json.loads(job.resolved_config), Dumper=dumper, sort_keys=False, default_flow_style=None)
        write_atomically(job.output_dir / RESOLVED_CONFIG, resolved)
        write_atomically(job.output_dir / SUMMARY, summarise(results, job.warnings, job.output_dir))
    write_atomically(job.stamp("report"), str(count_failures(results)))


def verdict(job: ReportJob) -> None:
    """Fails if any case did. It comes last, so that a failed case costs no table or plot."""
    if has_failures(job):
        raise InputError(f"Some of the work failed. {job.output_dir / SUMMARY} lists it.")
    write_atomically(job.stamp("verdict"), "")


def has_failures(job: ReportJob) -> bool:
    return job.stamp("report").read_text() != "0"


def withdraw_outdated(plan: Plan) -> None:
    """Before a run: removes what was made for another plan, so that a run which dies leaves nothing stale.

    Only what can be rebuilt from the records goes, and only where an earlier run's bookkeeping says that it is ours.
    """
    output_dir, folder = plan.report.output_dir, plan.report.output_dir / "jobs"
    forced = {shard.study for shard in plan.shards if shard.measure_after}
    current = {job.study: job for job in plan.report.studies if job.study not in forced}
    keep = {shard.receipt for shard in plan.shards}
    keep |= {job.stamp(product) for job in current.values() for product in ("table", "plots")}
    keep |= set() if forced else {plan.report.stamp("report"), plan.report.stamp("verdict")}
    if set(folder.glob("report-*.done")) - keep:
        _remove(output_dir, ["results.csv", SUMMARY, RESOLVED_CONFIG])
    for stamp in set(folder.glob("*/table-*.done")) - keep:
        _remove(output_dir, studies.part(stamp.parent.name, "table").OUTPUTS)
    for stamp in set(folder.glob("*/plots-*.done")) - keep:
        _remove(output_dir, [f"plots/{stamp.parent.name}"])
    for path in {*folder.glob("*.done"), *folder.glob("*/*.done"), *folder.glob("*/*.json")} - keep:
        path.unlink()


def save_job(job: Any, path: Path) -> None:
    write_atomically(path, TypeAdapter(type(job)).dump_json(job))


def run_saved(action: Callable[[Job], None], job_type: type[Job]) -> None:
    """The body of a workflow script, whose one argument is the file that describes its job."""
    try:
        action(TypeAdapter(job_type).validate_json(Path(sys.argv[1]).read_bytes()))
    except InputError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _remove(output_dir: Path, patterns: Iterable[str]) -> None:
    for path in [path for pattern in patterns for path in output_dir.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
