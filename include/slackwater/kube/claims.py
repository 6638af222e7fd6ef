"""GPUs that pods hold through dynamic resource allocation (DRA), and so do not show in their requests."""

import logging
from collections.abc import Iterable, Iterator

from slackwater.kube.api import ClusterError
from slackwater.kube.objects import RESOURCE_CLAIM, Cluster, Manifest

log = logging.getLogger(__name__)

_DRIVERS = {"nvidia.com": "gpu.nvidia.com", "amd.com": "gpu.amd.com", "gpu.intel.com": "gpu.intel.com"}
"""The DRA driver that hands out the GPUs of each domain of resource names."""


def claims_of(cluster: Cluster, pods: Iterable[Manifest]) -> list[Manifest]:
    """The cluster's ResourceClaims, if a pod has one and they may be listed."""
    if not any(pod["spec"].get("resourceClaims") for pod in pods):
        return []
    try:
        return cluster.list(RESOURCE_CLAIM)
    except ClusterError as error:
        if error.status != 403:
            raise
        log.warning("ResourceClaims may not be listed, so each counts as one GPU. `slackwater render` gives the right.")
        return []


class ClaimedGpus:
    """Counts each claimed device once, for the first pod that is asked about, since pods may share a claim."""

    def __init__(self, claims: Iterable[Manifest]) -> None:
        self._claims = {(one["metadata"].get("namespace"), one["metadata"]["name"]): one for one in claims}
        self._counted: set[tuple[str, ...]] = set()

    def take(self, pod: Manifest, resource: str, requested: int) -> int:
        """The pod's GPUs beyond those `requested`. A claim that cannot be read is one GPU, if it requests none."""
        driver, namespace = _DRIVERS.get(resource.partition("/")[0]), pod["metadata"].get("namespace")
        devices: set[tuple[str, ...]] = set()
        for name in _claim_names(pod):
            if claim := self._claims.get((namespace, name)):
                results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])
                held = (one for one in results if one["driver"] == driver and not one.get("adminAccess"))
                devices |= {(resource, "device", one["pool"], one["device"]) for one in held}
            elif not requested:
                devices.add((resource, "claim", str(namespace), name))
        new = devices - self._counted
        self._counted |= new
        return len(new)


def _claim_names(pod: Manifest) -> Iterator[str]:
    """A claim that is made from a template has its name in the pod's status."""
    made = {one["name"]: one.get("resourceClaimName") for one in pod.get("status", {}).get("resourceClaimStatuses", [])}
    for claim in pod["spec"].get("resourceClaims") or ():
        yield claim.get("resourceClaimName") or made.get(claim["name"]) or f"{pod['metadata']['name']}/{claim['name']}"
