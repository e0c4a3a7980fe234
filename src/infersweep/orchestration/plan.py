"""From a config and the state of its output folder to the jobs that bring that folder up to date.

Whatever should make a job run again is in the name of one of its outputs. So the right jobs run whatever the file
times say, and with or without .snakemake/.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep import studies
from infersweep.advice.config import Advise
from infersweep.compare.config import Compare
from infersweep.config import Config
from infersweep.execution.host import hardware_behind
from infersweep.execution.supervisor import ShardJob
from infersweep.inputs.fingerprints import digest, digest_bytes, file_state, fingerprint
from infersweep.orchestration.products import Products
from infersweep.records.cases import Case, Expansion, Shard
from infersweep.records.receipts import is_settled

PRODUCT_KINDS = ("table", "plots")


@dataclass(frozen=True)
class StudyJob:
    """What a study's table and plots are made from."""

    study: str
    output_dir: Path
    cases: list[Case]
    receipts: list[Path]
    version: str
    """Changes with the cases, their records and the code."""
    stamps: dict[str, Path]
    """For `table` and `plots`: the file that says that they are made."""
    reads: dict[str, Path]
    """The other studies whose tables it uses, each with the stamp of that table."""

    @property
    def figures(self) -> Path:
        """The plots again, for `snakemake --report`. Snakemake deletes a declared folder, so plots/ cannot be one."""
        return self.output_dir / "jobs" / self.study / "figures"


@dataclass(frozen=True)
class ReportJob:
    output_dir: Path
    studies: list[StudyJob]
    resolved_config: str
    warnings: list[str]
    version: str
    advise: Advise | None = None
    compare: Compare | None = None

    @property
    def products(self) -> Products:
        return products_of(self.output_dir, "report", "report")

    def stamp(self, product: str) -> Path:
        return self.output_dir / "jobs" / f"{product}-{self.version}.done"


@dataclass(frozen=True)
class Plan:
    shards: list[ShardJob]
    report: ReportJob

    def forcing(self, is_forced: Callable[[ShardJob], bool]) -> "Plan":
        """The same plan, in which the chosen shards measure their stored cases again."""
        now = time.time()
        return Plan([replace(job, measure_after=now) if is_forced(job) else job for job in self.shards], self.report)


def make_plan(config: Config) -> Plan:
    code = _code_digest()
    shard_jobs: list[ShardJob] = []
    study_jobs: list[StudyJob] = []
    warnings: list[str] = []
    for study in (name for name in studies.WORKING_ORDER if name in config.sections):
        others = {job.study: job.cases for job in study_jobs if job.study in studies.PLANS_WITH.get(study, ())}
        expansion: Expansion = studies.part(study, "cases").expand(config.sections[study], config.machine, **others)
        receipts = sorted((config.output_dir / "jobs" / study).glob("*.json"))
        jobs = [_shard_job(config, study, shard, receipts) for shard in expansion.shards]
        rows = [[case.key, case.name, case.label, case.tags] for case in expansion.cases]
        read = [job for job in study_jobs if job.study in studies.READS.get(study, ())]
        version = digest([code, rows, [job.receipt.name for job in jobs], [job.version for job in read]])
        stamps = {kind: _stamp(products_of(config.output_dir, study, kind), version) for kind in PRODUCT_KINDS}
        own_receipts = [job.receipt for job in jobs]
        reads = {job.study: job.stamps["table"] for job in read}
        study_jobs.append(StudyJob(study, config.output_dir, expansion.cases, own_receipts, version, stamps, reads))
        shard_jobs += jobs
        warnings += expansion.warnings
    study_jobs.sort(key=lambda job: studies.NAMES.index(job.study))
    resolved, advise, compare = config.model_dump_json(), config.advise, config.compare
    baseline = compare and fingerprint(compare.baseline / "results.csv")
    version = digest([resolved, baseline, [job.version for job in study_jobs]])
    return Plan(shard_jobs, ReportJob(config.output_dir, study_jobs, resolved, warnings, version, advise, compare))


def products_of(output_dir: Path, study: str, kind: str) -> Products:
    return Products(output_dir, output_dir / "jobs" / study / f"{kind}.files")


def _shard_job(config: Config, study: str, shard: Shard, receipts: list[Path]) -> ShardJob:
    # `local` means the machine in front of the user, so results copied from another do not count for it.
    planned_on = hardware_behind(shard.device) if config.machine == "local" else None
    prefix = f"{shard.name}-{digest(sorted({case.key for case in shard.cases}))[:10]}-"
    latest = next((path for path in reversed(receipts) if path.name.startswith(prefix)), None)
    if latest and is_settled(latest, config.output_dir, planned_on):
        receipt = latest
    else:
        receipt = config.output_dir / "jobs" / study / f"{prefix}{_unused_name()}.json"
    log = config.output_dir / "logs" / study / f"{receipt.stem}.log"
    states = {
        name: file_state(Path(name).expanduser()) for name in {name for case in shard.cases for name in case.inputs}
    }
    return ShardJob(study, shard, config.machine, config.output_dir, receipt, log, planned_on, input_states=states)


def _stamp(products: Products, version: str) -> Path:
    folder, prefix = products.listing.parent, f"{products.listing.stem}-{version}-"
    latest = max(folder.glob(f"{prefix}*.done"), default=None)
    return latest if latest and products.are_complete() else folder / f"{prefix}{_unused_name()}.done"


def _unused_name() -> str:
    """An output that no file has yet is what makes Snakemake run a job. Later names sort later."""
    return f"{int(time.time() * 1e3):x}{secrets.token_hex(1)}"


def _code_digest() -> str:
    """Of the whole package: a list of the modules that tables and plots use would go stale."""
    paths = [*Path(__file__).parents[1].rglob("*.py"), *Path(__file__).parents[1].glob("report/report.*")]
    return digest([digest_bytes(path.read_bytes()) for path in sorted(paths)])
