"""The pipeline's jobs as plain functions, for Snakemake's scripts and for `infersweep measure` alike."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

from infersweep import studies
from infersweep.compare import comparison
from infersweep.errors import InputError
from infersweep.execution import leases
from infersweep.execution.supervisor import ShardJob, run_shard
from infersweep.orchestration.plan import PRODUCT_KINDS, Plan, ReportJob, StudyJob, products_of
from infersweep.outputs.files import write_atomically
from infersweep.records.receipts import Receipt
from infersweep.records.record import Result, Results, follow_ups
from infersweep.records.store import read_record
from infersweep.report.overview import Overview
from infersweep.report.results import write_results
from infersweep.report.summary import summarise

Job = TypeVar("Job")

SUMMARY = "summary.txt"
RESOLVED_CONFIG = "config.resolved.yaml"


def load_results(job: StudyJob) -> Results:
    """In the order of the config. The raw samples stay on disk."""
    try:
        entries = {key: entry for path in job.receipts for key, entry in Receipt.read(path).records.items()}
        paths = {key: job.output_dir / entry.file for key, entry in entries.items()}
        records = {key: read_record(path).model_copy(update={"samples": {}}) for key, path in paths.items()}
    except (OSError, ValueError) as error:
        raise InputError(f"A record of the {job.study} study changed during the run. Run again. ({error})") from None
    derive = studies.hook(job.study, "derive", lambda result: result)
    results = (
        derive(Result(case, records[case.key], paths[case.key].with_suffix("")))
        for planned in job.cases
        for case in follow_ups(planned, records[planned.key]) or [planned]
    )
    return Results(results, {study: job.output_dir / "tables" / f"{study}.csv" for study in (*job.reads, job.study)})


def tabulate(job: StudyJob) -> None:
    with leases.shared_host(), products_of(job.output_dir, job.study, "table").replacing() as draft:
        studies.part(job.study, "table").write(load_results(job), draft)
    write_atomically(job.stamps["table"], "")


def plot(job: StudyJob) -> None:
    products = products_of(job.output_dir, job.study, "plots")
    with leases.shared_host(), products.replacing() as draft:
        (draft / "plots" / job.study).mkdir(parents=True)
        studies.part(job.study, "plots").draw(load_results(job), draft / "plots" / job.study)
        shutil.rmtree(job.figures, ignore_errors=True)
        shutil.copytree(draft / "plots" / job.study, job.figures)
    write_atomically(job.stamps["plots"], "")


def report(job: ReportJob, with_plots: bool = True) -> None:
    with leases.shared_host(), job.products.replacing() as draft:
        digest = Overview({each.study: load_results(each) for each in job.studies}, job.warnings)
        write_results(digest.everything, draft / "results.csv")
        _decide(job, digest, draft)
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        resolved = yaml.dump(json.loads(job.resolved_config), Dumper=dumper, sort_keys=False, default_flow_style=None)
        write_atomically(draft / RESOLVED_CONFIG, resolved)
        write_atomically(draft / SUMMARY, summarise(digest, job.output_dir, with_plots))
        if with_plots:
            from infersweep.report.page import render

            folders = {
                topic: (job.output_dir if topic in digest.results else draft) / "tables" for topic in digest.findings
            }
            plots = {study: products_of(job.output_dir, study, "plots").paths() for study in digest.results}
            write_atomically(draft / "report.html", render(digest, folders, plots, resolved))
    write_atomically(job.stamp("report"), str(digest.failures))


def _decide(job: ReportJob, digest: Overview, draft: Path) -> None:
    if job.advise:
        from infersweep.advice.table import advise  # It needs NumPy, which planning does without.

        tables = {study: job.output_dir / "tables" / f"{study}.csv" for study in digest.results}
        digest.findings["advice"] = advise(job.advise, tables, draft)
    if job.compare:
        found = comparison.compare(job.compare, draft / "results.csv")
        found.write(draft)
        digest.findings["compare"] = found.findings()
        digest.problems += found.problems()


def adopt_comparison(output_dir: Path) -> None:
    """For one that the command wrote into a run's folder. It goes with that run, and yields to the config's own."""
    products = products_of(output_dir, "report", "report")
    if output_dir / comparison.FILES[0] in products.paths():
        for stamp in (output_dir / "jobs").glob("report-*.done"):
            stamp.unlink()
    elif products.listing.exists():
        products.adopt(comparison.FILES)


def verdict(job: ReportJob) -> None:
    """Fails if any case did. It comes last, so that a failed case costs no table or plot."""
    if has_failures(job):
        raise InputError(f"Some of the work failed. {job.output_dir / SUMMARY} lists it.")
    write_atomically(job.stamp("verdict"), "")


def has_failures(job: ReportJob) -> bool:
    return job.stamp("report").read_text() != "0"


def withdraw_outdated(plan: Plan) -> None:
    """Before a run: removes what was made for another plan, so that a run which dies leaves nothing stale."""
    output_dir, folder = plan.report.output_dir, plan.report.output_dir / "jobs"
    forced = {shard.study for shard in plan.shards if shard.measure_after}
    forced |= {job.study for job in plan.report.studies if forced & job.reads.keys()}
    keep = {shard.receipt for shard in plan.shards}
    keep |= {stamp for job in plan.report.studies if job.study not in forced for stamp in job.stamps.values()}
    keep |= set() if forced else {plan.report.stamp("report"), plan.report.stamp("verdict")}
    outdated = {*folder.glob("report-*.done"), *folder.glob("verdict-*.done")} - keep
    if forced or not plan.report.stamp("report").exists():
        plan.report.products.remove()
    for study in studies.NAMES:
        for kind in PRODUCT_KINDS:
            stamps = set((folder / study).glob(f"{kind}-*.done"))
            if not stamps & keep:
                products_of(output_dir, study, kind).remove()
            outdated |= stamps - keep
        outdated |= set((folder / study).glob(f"*-{'[0-9a-f]' * 10}-*.json")) - keep
    for path in sorted(outdated, key=lambda path: path.suffix == ".done"):
        path.unlink(missing_ok=True)


def run_here(plan: Plan, with_plots: bool = True, quick: bool = False) -> None:
    """Every job of the plan, one after another, without Snakemake."""
    claim = leases.claim_output(plan.report.output_dir)
    try:
        withdraw_outdated(plan)
        for study in sorted(plan.report.studies, key=lambda job: studies.WORKING_ORDER.index(job.study)):
            for shard in plan.shards:
                if shard.study == study.study and (shard.measure_after or not shard.receipt.exists()):
                    run_shard(shard, quick)
            tabulate(study)
            if with_plots:
                plot(study)
        report(plan.report, with_plots)
    finally:
        os.close(claim)


def save_job(job: Any, path: Path) -> None:
    write_atomically(path, TypeAdapter(type(job)).dump_json(job))


def load_job(path: Path, job_type: type[Job]) -> Job:
    try:
        return TypeAdapter(job_type).validate_json(path.read_bytes())
    except FileNotFoundError:
        raise InputError("A later run has taken this job's place.") from None


def measure(job: ShardJob, attempt: str) -> None:
    run_shard(replace(job, retries=job.retries - (int(attempt) - 1)))
