"""What a shard's job asks Snakemake for. A site's `default-resources` are kept, and its `set-resources` win."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from infersweep.execution.host import gpu_names, usable_cores
from infersweep.orchestration.snakemake import slurm
from infersweep.records.cases import Shard

_LONGEST_FIRST_ATTEMPT_MINUTES = 240
_CPUS_PER_GPU = 4
_WHOLE_NODE = -1  # With a negative cpus_per_task the Slurm plugin sets no limit.


@dataclass(frozen=True)
class Request:
    """One attempt on a cluster. Each method that is named after a resource gives that resource."""

    shard: Shard
    attempt: int
    site: Callable[[str], Any]
    """The value of one of the site's default resources, or None."""
    partition: slurm.Partition

    @property
    def wants_gpu(self) -> bool:
        return self.partition.has_gpus if self.shard.device == "auto" else self.shard.device not in (None, "cpu", "mps")

    @property
    def times_the_cpu(self) -> bool:
        return bool(self.shard.device) and not self.wants_gpu

    def threads(self) -> int:
        return _CPUS_PER_GPU if self.wants_gpu else 1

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

    def slurm_extra(self) -> str | None:
        site = str(self.site("slurm_extra") or "")
        return f"{site} --exclusive".strip() if self.times_the_cpu and "--exclusive" not in site else site or None

    def cpus_per_task(self) -> Any:
        return self.site("cpus_per_task") or (_WHOLE_NODE if self.times_the_cpu else None)

    def _grown(self, name: str, first: int, ceiling: int | None) -> int:
        """A request past the partition's limit would wait for ever."""
        own, site = first * 2 ** (self.attempt - 1), self.site(name)
        return int(max(min(own, ceiling or own), site if isinstance(site, int) else 0))


class Resources:
    def __init__(self, workflow: Any, shard_of: Callable[[Any], Shard]) -> None:
        self._workflow, self._shard_of = workflow, shard_of

    def threads(self, wildcards: Any) -> int:
        """Locally this only spares idle workers. The leases are what keeps timings apart."""
        request = self._request(wildcards)
        if not self._workflow.local_exec:
            return request.threads()
        if not request.shard.device:
            return 1
        gpus = len(gpu_names()) if request.shard.device != "cpu" else 0
        return max(1, (self._workflow.resource_settings.cores or usable_cores()) // max(1, gpus))

    def by_name(self) -> dict[str, Callable[..., Any]]:
        everywhere = {each.__name__: self._bound(each, True) for each in (Request.mem_mb, Request.runtime)}
        on_clusters = (Request.mem_mb_per_cpu, Request.gpu, Request.slurm_extra, Request.cpus_per_task)
        attempt = {"attempt": lambda wildcards, attempt: str(attempt)}  # Only resources are told the attempt.
        return everywhere | {each.__name__: self._bound(each, False) for each in on_clusters} | attempt

    def partition(self) -> slurm.Partition:
        if self._workflow.local_exec:
            return slurm.Partition()
        return slurm.partition(self._site("slurm_partition", None, [], 1))

    def _bound(self, method: Callable[[Request], Any], also_locally: bool) -> Callable[..., Any]:
        def evaluate(wildcards: Any, input: Any, attempt: int) -> Any:
            request = self._request(wildcards, input, attempt)
            return method(request) if also_locally or not self._workflow.local_exec else request.site(method.__name__)

        return evaluate

    def _request(self, wildcards: Any, input: Any = (), attempt: int = 1) -> Request:
        def site(name: str) -> Any:
            return self._site(name, wildcards, input, attempt)

        return Request(self._shard_of(wildcards), attempt, site, self.partition())

    def _site(self, name: str, wildcards: Any, input: Any, attempt: int) -> Any:
        """A rule's own resource hides the default, and Snakemake has no public way to read that."""
        default = dict(self._workflow.resource_settings._parsed_default_resources.items()).get(name)
        context = {"attempt": attempt, "threads": 1, "rulename": "", "async_run": self._workflow.async_run}
        return default and default.evaluate(wildcards, input=input, **context).value
