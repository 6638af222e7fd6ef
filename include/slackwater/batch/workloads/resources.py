"""The GPUs and memory of a workload's pods, and the pools that can give them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slackwater.batch.workloads.kinds import PodSet
from slackwater.config import Fleet, Pool, Site
from slackwater.errors import InputError
from slackwater.kube.eligibility import selector_conflict
from slackwater.kube.objects import Manifest
from slackwater.kube.resources import container_requests, is_gpu, pod_requests


class WorkloadSize(NamedTuple):
    """As the ledger books a workload: `nodes` equal pods, which share `gpus` and each have `memory_gb`."""

    gpus: int
    nodes: int
    memory_gb: float


@dataclass(frozen=True)
class PodResources:
    """Reads and sets the GPU and memory requests of a pod or a pod template."""

    pod: Manifest
    fleet: Fleet

    @property
    def gpus(self) -> dict[str, int]:
        """The GPUs that the pod requests, by resource name."""
        return self._gpus_in(pod_requests(self.pod["spec"]))

    @property
    def memory_gb(self) -> float:
        return pod_requests(self.pod["spec"]).get("memory", 0) / 2**30

    def conflict(self, site: Site, pool: Pool) -> str | None:
        """Why the pod cannot run in the pool, as words that follow the pool's name."""
        if others := sorted(self.gpus.keys() - {pool.resource}):
            return f"offers {pool.resource}, and the pod asks for {' and '.join(others)}"
        return selector_conflict(self.pod["spec"], site, pool)

    def request_gpus(self, resource: str, count: int, main: Manifest) -> None:
        """Make the pod ask for `count` GPUs in all: in the container that has some, or else in `main`."""
        if self.gpus != {resource: count}:
            spec = self.pod["spec"]
            lasting = [
                *spec["containers"],
                *(one for one in spec.get("initContainers", []) if one.get("restartPolicy")),
            ]
            holders = [one for one in lasting if self._gpus_in(container_requests(one))] or [main]
            if len(holders) == 1 and count:
                own = holders[0].get("resources") or {}
                sides = {side: own.get(side, {}) | {resource: str(count)} for side in ("requests", "limits")}
                holders[0]["resources"] = own | sides
        if (asked := sum(self.gpus.values())) != count:
            raise InputError(f"gpus is {count}, and the pod's containers ask for {asked}. Leave gpus out.")

    def _gpus_in(self, requests: dict[str, float]) -> dict[str, int]:
        offered = {pool.resource for site in self.fleet.sites for pool in site.pools}
        found = {name: count for name, count in requests.items() if count and (name in offered or is_gpu(name))}
        if part := next((name for name, count in found.items() if count % 1), None):
            raise InputError(f"The pod asks for {found[part]:g} of {part}, which must be a whole number.")
        return {name: int(count) for name, count in found.items()}


def main_of(template: Manifest, name: str) -> Manifest:
    """The container of that name, or else the first."""
    containers: list[Manifest] = template["spec"]["containers"]
    return next((one for one in containers if one["name"] == name), containers[0])


def size_of(sets: Sequence[PodSet], fleet: Fleet) -> WorkloadSize:
    """Pods of different sizes are booked as the fewest pods of the largest size that have all their GPUs."""
    pods = [(PodResources(template, fleet), replicas) for template, replicas in sets if replicas]
    with_gpus = [(sum(pod.gpus.values()), pod.memory_gb, replicas) for pod, replicas in pods if pod.gpus]
    if not with_gpus:
        return WorkloadSize(0, 1, 0)
    largest = max(gpus for gpus, _, _ in with_gpus)
    nodes = math.ceil(sum(gpus * replicas for gpus, _, replicas in with_gpus) / largest)
    return WorkloadSize(nodes * largest, nodes, max(memory for _, memory, _ in with_gpus))
