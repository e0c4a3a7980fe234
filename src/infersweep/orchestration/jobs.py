"""The pipeline's jobs as plain functions, for Snakemake's scripts and for `infersweep measure` alike."""

import json
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from infersweep.compare.config import COMPARISON_PLOT
from infersweep.compare.matching import compare
from infersweep.errors import InputError
from infersweep.execution import leases
from infersweep.execution.shard_job import ShardJob
from infersweep.execution.supervisor import run_shard
from infersweep.orchestration.plan import RESOLVED_CONFIG, ReportJob, StudyJob, rows_file
from infersweep.orchestration.products import Products
from infersweep.orchestration.verdict import FAILURES, SUMMARY, VERDICT
from infersweep.outputs.files import write_atomically
from infersweep.records.receipts import Receipt
from infersweep.records.results import HandedRows, Result, Results
from infersweep.records.store import read_record
from infersweep.report.overview import Overview
from infersweep.report.results import write_results
from infersweep.report.summary import FINDINGS, all_findings, summarise
from infersweep.studies.registry import STUDIES


def measure(job: ShardJob, attempt: str) -> None:
    run_shard(replace(job, retries=job.retries - (int(attempt) - 1)), STUDIES[job.study])


def tabulate(job: StudyJob) -> None:
    with leases.shared_host(), job.tables.replacing() as draft:
        results = load_results(job)
        STUDIES[job.study].write_tables(results, draft)
        write_atomically(rows_file(draft, job.study), "".join(f"{row.model_dump_json()}\n" for row in results.rows))


def plot(job: StudyJob) -> None:
    with leases.shared_host(), job.plots.replacing() as draft:
        folder = draft / "plots" / job.study
        folder.mkdir(parents=True)
        STUDIES[job.study].draw(load_results(job), folder)
        shutil.copytree(folder, draft / job.figures.relative_to(job.output_dir))
        shutil.rmtree(job.figures, ignore_errors=True)
    job.figures.mkdir(exist_ok=True)  # It is a declared output even when there is no plot.


def report(job: ReportJob, with_plots: bool = True) -> None:
    _remove_leftovers(job)
    with leases.shared_host(), job.products.replacing() as draft:
        overview = Overview({each.study: load_results(each) for each in job.studies}, job.warnings)
        write_results(overview.results, draft / "results.csv")
        _decide(job, overview, draft, with_plots)
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        resolved = yaml.dump(json.loads(job.resolved_config), Dumper=dumper, sort_keys=False, default_flow_style=None)
        write_atomically(draft / RESOLVED_CONFIG, resolved)
        if with_plots:
            _write_page(job, overview, draft, resolved)
        write_atomically(draft / SUMMARY, summarise(overview, job.output_dir, with_plots))
        write_atomically(draft / FINDINGS, all_findings(overview))
        write_atomically(draft / FAILURES, str(overview.failures))


def _write_page(job: ReportJob, overview: Overview, draft: Path, resolved_config: str) -> None:
    """Adds the plots' warnings to the overview."""
    from infersweep.report.page import render
    from infersweep.report.pictures import Picture

    paths = [*draft.glob(COMPARISON_PLOT), *(path for each in job.studies for path in each.plots.paths_in("plots"))]
    pictures = [Picture.read(path) for path in paths]
    overview.warnings += [picture.warning for picture in pictures if picture.warning][:1]
    folders = {topic: job.output_dir if topic in overview.results else draft for topic in overview.findings}
    write_atomically(draft / "report.html", render(overview, folders, pictures, resolved_config))


def withdraw(job: ReportJob, manifests_to_make: Collection[Path]) -> None:
    """Takes away what a run is about to make again, so that a run which dies leaves nothing stale."""
    if job.products.manifest in manifests_to_make:
        _remove_leftovers(job)
    for products in job.all_products:
        if products.manifest in manifests_to_make:
            products.withdraw()


def _remove_leftovers(job: ReportJob) -> None:
    """What no longer holds once the report is made again: the verdict, other studies' files, the commands' files."""
    (job.output_dir / VERDICT).unlink(missing_ok=True)
    absent = STUDIES.keys() - {each.study for each in job.studies}
    manifests = [
        job.output_dir / "jobs" / study / f"{kind}.manifest" for study in absent for kind in ("table", "plots")
    ]
    commands = (command_products(job.output_dir, command).manifest for command in ("compare", "history"))
    for manifest in (*manifests, *commands):
        Products(output_dir=job.output_dir, manifest=manifest, run_inputs=job.run_inputs).remove()


def command_products(folder: Path, command: str) -> Products:
    """Those of `infersweep compare` or `infersweep history`."""
    return Products(output_dir=folder, manifest=folder / "jobs" / command / f"{command}.manifest")


def load_results(job: StudyJob) -> Results[Any]:
    """In the order of the config, with a placeholder's follow-ups in its place. The raw samples stay on disk."""
    study, found = STUDIES[job.study], []
    try:
        records = {key: stored for path in job.receipts for key, stored in Receipt.read(path).records.items()}
        receipt = Receipt(planned_on=None, failures=0, records=records)
        for case, stored in receipt.answers(job.cases, job.output_dir, study.follow_ups):
            path = job.output_dir / stored.file
            record = read_record(path).model_copy(update={"samples": {}})
            if not (case.is_placeholder and record.status == "ok" and study.follow_ups(case, record)):
                found.append(Result(case, record, path.with_suffix("")))
    except KeyError:
        raise InputError(
            f"Some {job.study} cases have no record yet. Run again, with the {job.study}_measure rule."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"A record of the {job.study} study changed during the run. Run again. ({error})") from None
    return study.results_of(found, HandedRows(job.handed_rows), job.output_dir)


def _decide(job: ReportJob, overview: Overview, draft: Path, with_plots: bool) -> None:
    if job.advise:
        from infersweep.advice.table import advise  # It needs NumPy, which planning does without.

        overview.findings["advice"], decisions = advise(job.advise, overview.rows_of, draft)
        overview.prefer(decisions)
    if job.compare:
        found = compare(job.compare, draft / "results.csv", job.output_dir)
        found.write(draft)
        overview.findings["compare"] = found.findings()
        overview.prefer([found.decision()])
        overview.problems += found.problems()
        overview.warnings += found.warnings
        if with_plots:
            from infersweep.compare.plots import draw_changes

            draw_changes(found, draft / COMPARISON_PLOT)
