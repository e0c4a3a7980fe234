"""From a config to the jobs that make its output folder. Planning changes nothing on disk."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from infersweep.advice.config import Advise
from infersweep.compare.config import COMPARISON_FILES, Compare
from infersweep.config import Config
from infersweep.errors import InputError
from infersweep.execution.host import hardware_behind
from infersweep.execution.shard_job import ShardJob
from infersweep.inputs.fingerprints import digest, digest_bytes, file_state, fingerprint
from infersweep.inputs.schema import adapter_for, not_one_of
from infersweep.orchestration.products import Products, names_of_outputs
from infersweep.orchestration.verdict import SUMMARY
from infersweep.records.cases import Case, Expansion, Shard
from infersweep.records.store import Store
from infersweep.report.summary import FINDINGS
from infersweep.studies.registry import STUDIES, WORKING_ORDER
from infersweep.studies.study import Planning

RESOLVED_CONFIG = "config.resolved.yaml"

Job = TypeVar("Job")


@dataclass(frozen=True, kw_only=True)
class StudyJob:
    """What a study's tables and plots are made from."""

    study: str
    output_dir: Path
    cases: list[Case]
    receipts: list[Path]
    handed_rows: dict[str, Path]
    plan_digest: str
    """A digest of its cases and of the code."""
    run_inputs: frozenset[Path]

    @property
    def tables(self) -> Products:
        """The study's tables, and its entries' folders."""
        return self._products("table", [*self.receipts, *self.handed_rows.values()])

    @property
    def plots(self) -> Products:
        return self._products("plots", [*self.tables.made_from, self.tables.manifest])

    @property
    def figures(self) -> Path:
        """The plots again, for `snakemake --report`. Snakemake deletes a declared folder, so plots/ cannot be one."""
        return self.output_dir / "jobs" / self.study / "figures"

    def _products(self, kind: str, made_from: list[Path]) -> Products:
        manifest = self.output_dir / "jobs" / self.study / f"{kind}.manifest"
        return Products(
            output_dir=self.output_dir,
            manifest=manifest,
            plan_digest=self.plan_digest,
            made_from=made_from,
            run_inputs=self.run_inputs,
        )


@dataclass(frozen=True, kw_only=True)
class ReportJob:
    output_dir: Path
    studies: list[StudyJob]
    resolved_config: str
    warnings: list[str]
    advise: Advise | None
    compare: Compare | None
    plan_digest: str
    run_inputs: frozenset[Path]

    @property
    def products(self) -> Products:
        return Products(
            output_dir=self.output_dir,
            manifest=self.output_dir / "jobs/report/report.manifest",
            plan_digest=self.plan_digest,
            made_from=[path for job in self.studies for path in (*job.plots.made_from, job.plots.manifest)],
            run_inputs=self.run_inputs,
        )

    @property
    def all_products(self) -> list[Products]:
        """Its own and the studies', each before those that it is made from."""
        return [self.products, *(each for job in self.studies for each in (job.plots, job.tables))]

    @property
    def decision_files(self) -> list[str]:
        return [*(["tables/advice.csv"] if self.advise else []), *(COMPARISON_FILES if self.compare else [])]

    @property
    def table_files(self) -> list[str]:
        return [f"tables/{name}.csv" for job in self.studies for name in (job.study, *STUDIES[job.study].more_tables)]


@dataclass(frozen=True)
class Plan:
    shards: list[ShardJob]
    report: ReportJob

    def forcing(self, is_forced: Callable[[ShardJob], bool]) -> "Plan":
        """The same plan, in which the chosen shards measure all their cases again."""
        return self._forcing({case.key for job in self.shards if is_forced(job) for case in job.shard.cases})

    def measuring_again(self, names: Sequence[str]) -> "Plan":
        """Each name is an entry's, a study's, or both as `study:entry`."""
        keys: dict[str, set[str]] = {}
        for job in self.report.studies if names else ():
            for case in job.cases:
                for name in (case.name, job.study, f"{job.study}:{case.name}"):
                    keys.setdefault(name, set()).add(case.key)
        for name in names:
            if name not in keys:
                entries = dict.fromkeys(case.name for job in self.report.studies for case in job.cases)
                raise InputError(f"--again: {not_one_of('entry', name, list(entries))}.")
        return self._forcing({key for name in names for key in keys[name]})

    def require_safe(self, with_page: bool = True) -> None:
        """Refuses a run that would take the place of a user's file, or of its own input."""
        report, output_dir = self.report, self.report.output_dir
        names = ["results.csv", SUMMARY, FINDINGS, *report.decision_files, *report.table_files]
        names += ["report.html"] if with_page else []
        for path in (output_dir / name for name in names):
            if path.resolve() in report.run_inputs:
                raise InputError(
                    f"{path} is both an input of this run and one of its outputs, so nothing was touched. "
                    "Copy it to another name, and give the copy."
                )
        if (output_dir / RESOLVED_CONFIG).resolve() not in report.run_inputs:
            names.append(RESOLVED_CONFIG)
        # In a folder that has records, such a file is an output whose manifest was lost. It is moved aside.
        if not any(next(output_dir.glob(f"cases/{study}/*.json"), None) for study in STUDIES):
            if not (output_dir / ".lock").exists():  # No run has been here, so its logs and jobs are not ours either.
                names += [str(path.relative_to(output_dir)) for path in self._working_files()]
            ours = names_of_outputs(output_dir)
            if theirs := [name for name in names if name not in ours and (output_dir / name).exists()]:
                raise InputError(
                    f"The folder {str(output_dir)!r} has {', '.join(theirs)}, which infersweep did not write and "
                    "would replace. Nothing was touched. Choose another folder for the results."
                )

    def _working_files(self) -> Iterator[Path]:
        logs = self.report.output_dir / "logs"
        yield from (logs / "results.log", logs / "verdict.log")
        for shard in self.shards:
            yield from (shard.receipt, shard.log)
        for job in self.report.studies:
            yield from (job.figures, logs / f"{job.study}_table.log", logs / f"{job.study}_plots.log")

    def _forcing(self, keys: set[str]) -> "Plan":
        now, shards = time.time(), []
        for job in self.shards:
            own = keys.intersection(case.key for case in job.shard.cases)
            shards.append(replace(job, forced_keys=job.forced_keys | own, forced_at=now) if own else job)
        return Plan(shards, self.report)


def make_plan(config: Config, config_files: Sequence[Path] = ()) -> Plan:
    sections, output_dir, code = config.sections, config.output_dir, _code_digest()
    expansions: dict[str, Expansion] = {}
    for name in (name for name in WORKING_ORDER if name in sections):
        offers = [offer for other in STUDIES[name].reads if other in sections for offer in expansions[other].offers]
        readers = (other for other in sections if name in STUDIES[other].reads)
        offers += (wish for other in readers for wish in STUDIES[other].wishes(sections[other]))
        store = Store(output_dir / "cases" / name, hardware_behind(None))
        expansions[name] = STUDIES[name].expand(sections[name], Planning(config.machine, offers, store.peek))
    inputs = {name for each in expansions.values() for case in each.cases for name in case.inputs}
    inputs.update(*(each.files_read for each in expansions.values()))
    run_inputs = frozenset(path.expanduser().resolve() for path in (*map(Path, inputs), *config_files))

    shards: list[ShardJob] = []
    studies: list[StudyJob] = []
    for name in sections:
        cases = expansions[name].cases
        handed = {other: rows_file(output_dir, other) for other in STUDIES[name].reads if other in sections}
        own = [_shard_job(config, name, shard, handed) for shard in expansions[name].shards]
        shards += own
        studies.append(
            StudyJob(
                study=name,
                output_dir=output_dir,
                cases=cases,
                receipts=[job.receipt for job in own],
                handed_rows=handed if STUDIES[name].tables_read_rows else {},
                plan_digest=digest([code, [[case.key, case.name, case.label, case.tags] for case in cases]]),
                run_inputs=run_inputs,
            )
        )
    resolved = config.model_dump_json()
    earlier = [config.compare.baseline, *config.compare.history_without(output_dir)] if config.compare else []
    baseline = [fingerprint(folder / "results.csv") for folder in earlier]
    report = ReportJob(
        output_dir=output_dir,
        studies=studies,
        resolved_config=resolved,
        warnings=[warning for name in sections for warning in expansions[name].warnings],
        advise=config.advise,
        compare=config.compare,
        plan_digest=digest([resolved, baseline, [job.plan_digest for job in studies]]),
        run_inputs=run_inputs,
    )
    return Plan(shards, report)


def rows_file(output_dir: Path, study: str) -> Path:
    """The study's typed rows, for the studies that read them."""
    return output_dir / "jobs" / study / "rows.jsonl"


def read_job(path: Path, job_type: type[Job]) -> Job:
    """From the file that a run wrote for it. Where there was none, a dry run leaves one that holds only a time."""
    try:
        job: Job = adapter_for(job_type).validate_json(path.read_bytes())
    except ValueError:
        raise InputError(
            f"{path} no longer describes this job, so it did nothing. The run that started it has ended. Run again."
        ) from None
    return job


def _shard_job(config: Config, study: str, shard: Shard, handed_rows: dict[str, Path]) -> ShardJob:
    inputs = {name for case in shard.cases for name in case.inputs}
    return ShardJob(
        study=study,
        shard=shard,
        machine=config.machine,
        output_dir=config.output_dir,
        handed_rows=handed_rows if shard.reads_rows else {},
        input_states={name: file_state(Path(name).expanduser()) for name in inputs},
        # `local` means the machine in front of the user, so results copied from another do not count for it.
        planned_on=hardware_behind(shard.device) if config.machine == "local" else None,
    )


def _code_digest() -> str:
    """Of the whole package: a list of the modules that tables and plots use would go stale."""
    package = Path(__file__).parents[1]
    paths = [*package.rglob("*.py"), *package.glob("report/report.*")]
    return digest([digest_bytes(path.read_bytes()) for path in sorted(paths)])
