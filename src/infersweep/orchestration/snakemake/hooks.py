"""What Snakemake's main process does around the jobs: the lock, the jobs' files, stale outputs, the last words."""

import atexit
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.errors import InputError, disk_trouble
from infersweep.execution import leases
from infersweep.execution.supervisor import ShardJob
from infersweep.orchestration import jobs
from infersweep.orchestration.plan import Plan
from infersweep.orchestration.snakemake import slurm
from infersweep.outputs.files import write_atomically


class Run:
    def __init__(self, workflow: Any, plan: Plan, folder: Path, is_module: bool) -> None:
        self._workflow, self._plan, self._folder, self._is_module = workflow, plan, folder, is_module
        # Absolute, because Snakemake leaves the working directory before it exits.
        self._stamp = plan.report.stamp("report").absolute()
        self._summary = (plan.report.output_dir / jobs.SUMMARY).absolute()
        self._has_started = False
        self._if_unfinished = ""

    def due(self, stamp: Path, name: str) -> Path:
        """An input that is newer than a job's outputs while its stamp is missing, so that any can be a target."""
        path, moment = self._folder / f"{name}.due", 1 if stamp.exists() else time.time()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (moment, moment))
        return path

    def start_once(self, partition: slurm.Partition) -> None:
        """Does nothing unless Snakemake is going to run jobs."""
        workflow = self._workflow
        if self._has_started or not workflow.executor_plugin or workflow.dryrun:
            return
        self._has_started = True
        if workflow.touch:
            raise InputError("--touch would pass old results off as new. Run without it: nothing is measured twice.")
        leases.claim_output(self._plan.report.output_dir)
        plan = self._plan.forcing(self._is_forced)
        if not workflow.local_exec:
            plan = self._for_a_cluster(plan, partition)
        described: dict[str, object] = {job.receipt.stem: job for job in plan.shards}
        described |= {job.version: job for job in plan.report.studies} | {plan.report.version: plan.report}
        for path in self._folder.glob("*.json"):
            path.unlink()
        for name, job in described.items():
            jobs.save_job(job, self._folder / f"{name}.json")
        # Files must not vanish while Snakemake is still looking at them, so that waits for its start hook.
        earlier_hook = workflow._onstart
        workflow._onstart = lambda log: self._before_the_jobs(plan) or earlier_hook(log)
        atexit.register(self._sum_up)  # Not in a hook: none fires when there is nothing to do.

    def _before_the_jobs(self, plan: Plan) -> Any:
        wanted = {Path(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}
        shards = [job if job.receipt in wanted else replace(job, measure_after=0) for job in plan.shards]
        jobs.withdraw_outdated(replace(plan, shards=shards))
        if plan.report.stamp("report") in wanted:
            is_forced = any(job.measure_after for job in shards)
            advice = (
                "Without -F or -R the run goes on, and with them it starts over"
                if is_forced
                else "The same command resumes"
            )
            self._if_unfinished = f"The run did not finish. Finished cases are stored. {advice}.\n"

    def _sum_up(self) -> None:
        print(f"\n{self._summary.read_text('utf-8') if self._stamp.exists() else self._if_unfinished}", file=sys.stderr)

    def _for_a_cluster(self, plan: Plan, partition: slurm.Partition) -> Plan:
        if " " in sys.executable:
            raise InputError(
                f"Snakemake cannot start a cluster's jobs with {sys.executable!r}. Install infersweep in a path "
                "without spaces. The config and the results may stay where they are."
            )
        if any(job.shard.device == "auto" for job in plan.shards):
            verdict = "asks for a GPU" if partition.has_gpus else "asks for no GPU, since sinfo lists none"
            print(f"device: auto {verdict} in the partition {partition.name or 'of the jobs'}.", file=sys.stderr)
        if hasattr(self._workflow.executor_settings, "status_command") and slurm.lacks_accounting():
            self._workflow.executor_settings.status_command = "squeue"  # The plugin would wait on sacct for ever.
        # Snakemake has each job read the config files again, so the jobs get a copy that nobody edits.
        settings, frozen = self._workflow.config_settings, self._folder.absolute() / "frozen.yaml"
        content = settings.overwrite_config if self._is_module else {"output_dir": plan.report.output_dir}
        write_atomically(frozen, json.dumps(content, default=str, ensure_ascii=False))
        settings.configfiles = [frozen]
        retries = self._workflow.execution_settings.retries
        return replace(plan, shards=[replace(job, retries=retries) for job in plan.shards])

    def _is_forced(self, job: ShardJob) -> bool:
        """By the user. Snakemake also calls a job forced when it merely resumes it after a kill."""
        settings = self._workflow.dag_settings
        named = [*map(str, settings.forcerun), *(map(str, settings.targets) if settings.forcetargets else ())]
        own = (f"{job.study}_measure", str(job.receipt))  # A module's rules may have a prefix.
        return bool(settings.forceall) or any(name.endswith(own) for name in named)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would wrap any exception in a traceback, SystemExit included."""
    try:
        yield
    except (InputError, OSError) as error:
        print(f"\n{disk_trouble(error) if isinstance(error, OSError) else error}", file=sys.stderr, flush=True)
        os._exit(1)
