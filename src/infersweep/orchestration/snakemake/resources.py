"""What a shard's job asks Snakemake for. A site's `default-resources` are kept, and its `set-resources` win."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from infersweep.execution.gpus import gpu_names
from infersweep.execution.host import usable_cores
from infersweep.execution.shard_job import ShardJob
from infersweep.orchestration.snakemake import slurm
from infersweep.orchestration.snakemake.internals import Invocation
from infersweep.records.cases import Demand, Shard

_LONGEST_FIRST_ATTEMPT_MINUTES = 240
_WHOLE_NODE = -1  # With a negative cpus_per_task the Slurm plugin sets no limit.


@dataclass(frozen=True)
class Request:
    """One attempt on a cluster. Each method that is named after a resource gives that resource."""

    shard: Shard
    attempt: int
    site: Callable[[str], Any]
    """The value of a resource that the site or the user set, or None."""
    partition: slurm.Partition

    @property
    def wants_gpu(self) -> bool:
        if self.shard.device == "auto":
            return self.partition.has_gpus
        return self.shard.device not in (None, "cpu", "mps")

    @property
    def times_the_cpu(self) -> bool:
        return bool(self.shard.device) and not self.wants_gpu

    def threads(self) -> int:
        return self.shard.demand.cpus if self.wants_gpu else 1

    def mem_mb(self) -> int:
        return self._grown("mem_mb", self.shard.demand.memory_mb, self.partition.memory_mb)

    def mem_mb_per_cpu(self) -> int | None:
        """Where a site sets it, it replaces mem_mb. A whole node's CPUs bring enough between them."""
        site: int | None = self.site("mem_mb_per_cpu")
        return max(site, math.ceil(self.mem_mb() / self.threads())) if site and not self.times_the_cpu else site

    def runtime(self) -> int:
        first = min(self.shard.demand.minutes, _LONGEST_FIRST_ATTEMPT_MINUTES)
        return self._grown("runtime", first, self.partition.minutes)

    def gpu(self) -> Any:
        if not self.wants_gpu or "gpu" in str(self.site("gres")):
            return self.site("gpu")
        return max(self.shard.demand.gpus, self.site("gpu") or 0)

    def nodes(self) -> Any:
        """Slurm would be free to spread a job's GPUs over several."""
        return self.site("nodes") or (1 if self.wants_gpu else None)

    def slurm_extra(self) -> str | None:
        site = str(self.site("slurm_extra") or "")
        return f"{site} --exclusive".strip() if self.times_the_cpu and "--exclusive" not in site else site or None

    def cpus_per_task(self) -> Any:
        site = self.site("cpus_per_task")
        if self.wants_gpu and isinstance(site, int) and site > 0:
            return max(site, self.threads())
        return site or (_WHOLE_NODE if self.times_the_cpu else None)

    def _grown(self, name: str, first: int, ceiling: int | None) -> int:
        """A request past the partition's limit would wait for ever."""
        own, site = first * 2 ** (self.attempt - 1), self.site(name)
        return int(max(min(own, ceiling or own), site if isinstance(site, int) else 0))


class Resources:
    """Of one `_measure` rule."""

    def __init__(self, invocation: Invocation, rule: str, job_of: Callable[[Any], ShardJob]) -> None:
        self._invocation, self._rule, self._job_of = invocation, rule, job_of

    def threads(self, wildcards: Any) -> int:
        """Locally this only spares idle workers. The leases are what keeps timings apart."""
        request = self._request(wildcards)
        if self._invocation.on_a_cluster:
            return request.threads()
        if not request.shard.device:
            return 1
        gpus = len(gpu_names()) if request.shard.device != "cpu" else 0
        return max(1, (self._invocation.cores or usable_cores()) // max(1, gpus))

    def by_name(self) -> dict[str, Callable[..., Any]]:
        everywhere = {each.__name__: self._bound(each, True) for each in (Request.mem_mb, Request.runtime)}
        on_clusters = (Request.mem_mb_per_cpu, Request.gpu, Request.nodes, Request.slurm_extra, Request.cpus_per_task)
        attempt = {"attempt": lambda wildcards, attempt: str(attempt)}  # Only resources are told the attempt.
        return everywhere | {each.__name__: self._bound(each, False) for each in on_clusters} | attempt

    def placement(self, wildcards: Any) -> str:
        """What decides which of a cluster's hardware the job gets."""
        site = self._site(wildcards, (), 1)
        chosen = {name: site(name) for name in ("gpu_model", "gpu_manufacturer", "gres", "constraint", "clusters")}
        partition = site("slurm_partition") or slurm.partition(None).name
        return " ".join([f"partition={partition}", *(f"{name}={value}" for name, value in chosen.items() if value)])

    def _bound(self, method: Callable[[Request], Any], also_locally: bool) -> Callable[..., Any]:
        def evaluate(wildcards: Any, input: Any, attempt: int) -> Any:
            if also_locally or self._invocation.on_a_cluster:
                return method(self._request(wildcards, input, attempt))
            return self._site(wildcards, input, attempt)(method.__name__)

        return evaluate

    def _request(self, wildcards: Any, input: Any = (), attempt: int = 1) -> Request:
        job, site = self._job_of(wildcards), self._site(wildcards, input, attempt)
        shard = replace(job.shard, device=None, demand=Demand()) if job.is_idle else job.shard
        partition = slurm.partition(site("slurm_partition")) if self._invocation.on_a_cluster else slurm.Partition()
        return Request(shard, attempt, site, partition)

    def _site(self, wildcards: Any, input: Any, attempt: int) -> Callable[[str], Any]:
        return lambda name: self._invocation.site_resource(self._rule, name, wildcards, input, attempt)
