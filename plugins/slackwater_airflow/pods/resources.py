"""The GPUs and memory of a task's pod, and the pools that can give them."""

from dataclasses import dataclass
from typing import Any

from kubernetes.client import ApiClient, V1ResourceRequirements

from slackwater.config import Fleet, Pool, Site
from slackwater.errors import InputError
from slackwater.kube.eligibility import selector_conflict
from slackwater.kube.resources import container_requests, is_gpu, pod_requests


@dataclass(frozen=True)
class PodResources:
    """Reads and sets the GPU and memory requests of a V1Pod."""

    pod: Any
    fleet: Fleet

    @property
    def gpus(self) -> dict[str, int]:
        """The GPUs that the pod requests, by resource name."""
        return self._gpus_in(pod_requests(_as_json(self.pod.spec)))

    @property
    def memory_gb(self) -> float:
        return pod_requests(_as_json(self.pod.spec)).get("memory", 0) / 2**30

    def conflict(self, site: Site, pool: Pool) -> str | None:
        """Why the pod cannot run in the pool, as words that follow the pool's name."""
        if others := sorted(self.gpus.keys() - {pool.resource}):
            return f"offers {pool.resource}, and the pod asks for {' and '.join(others)}"
        return selector_conflict(_as_json(self.pod.spec), site, pool)

    def request_gpus(self, resource: str, count: int, main: Any) -> None:
        """Make the pod ask for `count` GPUs in all: in the container that has some, or else in `main`."""
        if self.gpus != {resource: count}:
            sidecars = [one for one in self.pod.spec.init_containers or [] if _as_json(one).get("restartPolicy")]
            lasting = [*self.pod.spec.containers, *sidecars]
            holders = [one for one in lasting if self._gpus_in(container_requests(_as_json(one)))] or [main]
            if len(holders) == 1 and count:
                _set_request(holders[0], resource, count)
        if (asked := sum(self.gpus.values())) != count:
            raise InputError(f"gpus is {count}, and the pod's containers ask for {asked}. Leave gpus out.")

    def _gpus_in(self, requests: dict[str, float]) -> dict[str, int]:
        offered = {pool.resource for site in self.fleet.sites for pool in site.pools}
        found = {name: count for name, count in requests.items() if count and (name in offered or is_gpu(name))}
        if part := next((name for name, count in found.items() if count % 1), None):
            raise InputError(f"The pod asks for {found[part]:g} of {part}, which must be a whole number.")
        return {name: int(count) for name, count in found.items()}


def _as_json(model: Any) -> Any:
    return ApiClient().sanitize_for_serialization(model)


def _set_request(container: Any, resource: str, count: int) -> None:
    own = _as_json(container.resources) or {}
    sides = {side: own.get(side, {}) | {resource: str(count)} for side in ("requests", "limits")}
    container.resources = V1ResourceRequirements(**own | sides)
