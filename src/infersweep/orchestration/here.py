"""Runs a plan in this process, one job after another, without Snakemake."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from infersweep.execution import events, leases
from infersweep.execution.supervisor import run_shard
from infersweep.orchestration import jobs
from infersweep.orchestration.plan import Plan
from infersweep.orchestration.progress import ProgressDisplay, work_of
from infersweep.studies.registry import STUDIES, WORKING_ORDER


def run_here(plan: Plan, with_plots: bool = True, quick: bool = False) -> bool:
    """Says whether any case had to run. `quick` is for a prompt: no worker process, and no progress display."""
    plan.require_safe(with_plots)
    report, work = plan.report, work_of(plan.shards)
    with ExitStack() as stack:
        stack.callback(os.close, leases.claim_output(report.output_dir))
        stack.callback(events.connect, events.channel)
        jobs.remove_leftovers(report)
        unsettled = {job.study for job in plan.shards if not job.is_settled(STUDIES[job.study].follow_ups)}
        for job in report.studies:
            if with_plots:
                job.plots.withdraw()
            elif unsettled & {job.study, *job.handed_rows} or not job.plots.are_current():
                job.plots.remove()
            job.tables.withdraw()
        report.products.withdraw()

        folder = None
        if not quick:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.callback(ProgressDisplay(folder, work).close)

        def begin(job: str) -> None:
            events.connect(events.Channel(job, folder))

        for study in sorted(report.studies, key=lambda job: WORKING_ORDER.index(job.study)):
            for shard in (shard for shard in plan.shards if shard.study == study.study):
                begin(shard.title)
                run_shard(shard, STUDIES[shard.study], quick)
            begin(f"{study.study} table")
            jobs.tabulate(study)
            if with_plots:
                jobs.plot(study)
        begin("report")
        jobs.report(report, with_plots)
        if not jobs.has_failures(report):
            jobs.verdict(report)
    return any(own.cases for own in work.values())
