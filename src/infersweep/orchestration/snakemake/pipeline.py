"""What the Snakefile needs to know: the config, the plan, and the files and resources of each rule."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from infersweep import project
from infersweep.compare import comparison
from infersweep.config import Config, load_config, names_a_study, parse_config
from infersweep.execution.supervisor import ShardJob
from infersweep.inputs.fingerprints import digest
from infersweep.inputs.yaml_files import read_yaml
from infersweep.orchestration import jobs
from infersweep.orchestration.plan import Plan, ReportJob, make_plan
from infersweep.orchestration.snakemake.hooks import Run, plain_errors
from infersweep.orchestration.snakemake.resources import Resources
from infersweep.records.cases import Shard


class Pipeline:
    def __init__(self, workflow: Any, given: Mapping[str, Any], root: str) -> None:
        self._workflow, self._root = workflow, Path(root)
        self._is_module = not workflow.modifier.is_main_snakefile()
        self.resources = Resources(workflow, self._shard)
        self._export_environment()
        with plain_errors():
            # A cluster's job reads the Snakefile again. It must not plan again: the inputs may have been edited since.
            plan = make_plan(self._load_config(given)) if workflow.is_main_process else _no_plan(given)
        self.report, self.out = plan.report, plan.report.output_dir
        self._shards = {job.receipt.stem: job.shard for job in plan.shards}
        self._folder = Path(".snakemake", "infersweep", digest(str(self.out))[:8])
        self._run = Run(workflow, plan, self._folder, self._is_module) if workflow.is_main_process else None
        for warning in self.report.warnings:
            print(f"Warning: {warning}", file=sys.stderr)

    def products(self) -> list[Path]:
        """Named one by one, because Snakemake rebuilds a missing file only if something asks for it."""
        paths = [self.out / "results.csv", self.out / "report.html", *self.report_files(), self.report.stamp("report")]
        for job in self.report.studies:
            paths += [self.out / "tables" / f"{job.study}.csv", job.figures, *job.stamps.values()]
        return paths

    def report_files(self) -> list[Path]:
        names = [jobs.SUMMARY, jobs.RESOLVED_CONFIG]
        names += ["tables/advice.csv"] if self.report.advise else []
        names += comparison.FILES if self.report.compare else []
        return [self.out / name for name in names]

    def tables_read(self, wildcards: Any) -> list[Any]:
        """`ancient`, because the shard's own name says whether what it takes from them has changed."""
        reads = self._shard(wildcards).reads if self._run else ()
        return [ancient(self.out / "tables" / f"{study}.csv") for study in reads]

    def due(self, stamp: Path, name: str) -> list[Path]:
        with plain_errors():
            return [self._run.due(stamp, name)] if self._run else []

    def job_file(self, name: str | None = None) -> Callable[[Any], str]:
        """A job reads its work from a file, since a command line is too short for it. The default is the shard's.

        Asking for one starts the run. An `onstart` block cannot, since Snakemake ignores a module's.
        """

        def path(wildcards: Any) -> str:
            if self._run:
                with plain_errors():
                    self._run.start_once(self.resources.partition())
            return str(self._folder / f"{name or wildcards.shard}.json")

        return path

    def _shard(self, wildcards: Any) -> Shard:
        if self._run:
            return self._shards[wildcards.shard]
        with plain_errors():
            return jobs.load_job(self._folder / f"{wildcards.shard}.json", ShardJob).shard

    def _load_config(self, given: Mapping[str, Any]) -> Config:
        if self._is_module:
            return parse_config(given, "The module's config")
        if path := os.environ.pop(project.CONFIG_VARIABLE, None):
            return load_config(Path(path), given)
        files = [Path(path) for path in self._workflow.overwrite_configfiles]
        for file in files:
            read_yaml(file, check_only=True)  # Snakemake's own reader lets a repeated key pass.
        if files or names_a_study(given):
            return parse_config(given, " with ".join(map(str, files)) or "The config")
        return parse_config({**project.demo(self._root), **given})

    def _export_environment(self) -> None:
        """Makes the jobs use this interpreter and this copy of the package.

        As a rule's parameter, a path would make Snakemake run everything again once the package has moved.
        """
        for name, folder in (("PATH", Path(sys.executable).parent), ("PYTHONPATH", Path(__file__).parents[3])):
            os.environ[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        os.environ["INFERSWEEP_SCRIPTS"] = str(self._root / "workflow" / "scripts")


def _no_plan(given: Mapping[str, Any]) -> Plan:
    """Enough for the rules' file patterns."""
    return Plan([], ReportJob(Path(given.get("output_dir", "results")).expanduser(), [], "", [], "none"))
