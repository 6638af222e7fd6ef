"""What Kueue says: a pool's quota, and why a workload waits or was evicted."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slackwater.config import Pool
from slackwater.errors import InputError
from slackwater.kube import JOB_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster, Kind, Manifest, has_condition
from slackwater.kube.resources import pod_requests, quantity
from slackwater.kube.state import KueueQuota

_API = "kueue.x-k8s.io/v1beta2"
KUEUE_WORKLOAD = Kind(_API, "Workload", "workloads")
LOCAL_QUEUE = Kind(_API, "LocalQueue", "localqueues")
CLUSTER_QUEUE = Kind(_API, "ClusterQueue", "clusterqueues")
COHORT = Kind(_API, "Cohort", "cohorts")
RESOURCE_FLAVOR = Kind(_API, "ResourceFlavor", "resourceflavors")
KUEUE_KINDS = (KUEUE_WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE, COHORT, RESOURCE_FLAVOR)


@dataclass(frozen=True)
class Admission:
    """Why Kueue keeps a workload from running."""

    reason: str
    is_deactivated: bool = False
    """Someone has barred it from being admitted."""


def admission_of(cluster: Cluster, namespace: str, uid: str) -> Admission:
    """`uid` is that of the pod or the job that Kueue holds back."""
    try:
        found = cluster.list(KUEUE_WORKLOAD, namespace, labels=f"kueue.x-k8s.io/job-uid={uid}")
    except ClusterError as error:
        if not error.is_refusal:
            raise
        return Admission(f"Kueue's reason cannot be read. {error}")
    if not found:
        return Admission("Kueue has not looked at it yet.")
    conditions = {one["type"]: one for one in found[0].get("status", {}).get("conditions", [])}
    telling = (("Evicted", "True"), ("QuotaReserved", "False"), ("Admitted", "False"))
    said = [conditions[name]["message"] for name, status in telling if conditions.get(name, {}).get("status") == status]
    reason = " ".join(f"{text.rstrip('.')}." for text in dict.fromkeys(said[:2]))
    return Admission(f"Kueue says: {reason}" if reason else "It is not first in line.", not _is_active(found[0]))


class LocalQueue(NamedTuple):
    name: str
    namespace: str
    cluster_queue: str


class KueueState:
    """One reading of a cluster's Kueue objects."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._local_queues = [
            LocalQueue(one["metadata"]["name"], one["metadata"]["namespace"], one["spec"]["clusterQueue"])
            for one in cluster.list(LOCAL_QUEUE)
            if "clusterQueue" in one.get("spec", {})
        ]

    @cached_property
    def _cluster_queues(self) -> dict[str, Manifest]:
        return {one["metadata"]["name"]: one for one in self._cluster.list(CLUSTER_QUEUE)}

    @cached_property
    def _node_labels(self) -> dict[str, dict[str, str]]:
        flavors = self._cluster.list(RESOURCE_FLAVOR)
        return {one["metadata"]["name"]: one.get("spec", {}).get("nodeLabels", {}) for one in flavors}

    @cached_property
    def _workloads(self) -> list[Manifest]:
        return [one for one in self._cluster.list(KUEUE_WORKLOAD) if not has_condition(one, "Finished")]

    def named_by(self, pool: Pool) -> list[LocalQueue]:
        """The LocalQueues of the name that the pool gives, in every namespace."""
        return [one for one in self._local_queues if pool.kueue and one.name == pool.kueue.local_queue]

    def queues_for(self, resource: str, selector: Mapping[str, str]) -> list[LocalQueue]:
        """The LocalQueues that have quota for that resource on those nodes."""
        behind = ((one, self._cluster_queues.get(one.cluster_queue, {})) for one in self._local_queues)
        return sorted(one for one, queue in behind if self._flavors(queue, resource, selector))

    def _flavors(self, queue: Manifest, resource: str, selector: Mapping[str, str]) -> list[tuple[str, Manifest]]:
        return [one for one in _quotas(queue, resource) if _agree(self._node_labels.get(one[0], {}), selector)]

    def cluster_queue(self, pool: Pool) -> Manifest:
        """The ClusterQueue behind the pool's LocalQueue. Raises `InputError` unless there is exactly one."""
        assert pool.kueue is not None
        name, namespace = pool.kueue.local_queue, pool.kueue.namespace
        behind = sorted({one.cluster_queue for one in self.named_by(pool) if namespace in (None, one.namespace)})
        if not behind:
            where = f"Namespace {namespace}" if namespace else "The cluster"
            raise InputError(f"{where} has no LocalQueue {name} of {_API}, which pool {pool.name} names.")
        if len(behind) > 1:
            raise InputError(f"LocalQueues named {name} lead to {', '.join(behind)}. Set kueue.namespace in the pool.")
        if behind[0] not in self._cluster_queues:
            raise InputError(f"LocalQueue {name} leads to the ClusterQueue {behind[0]}, which does not exist.")
        return self._cluster_queues[behind[0]]

    def quota(self, pool: Pool, jobs: Container[str] = (), names: Container[tuple[str, str]] = ()) -> KueueQuota:
        """The ledger already counts the `jobs` of these ids in this pool, whose workloads have these `names`."""
        queue = self.cluster_queue(pool)
        ours = [one for one in self._workloads if _belongs(one, jobs, names)]
        others = [one for one in self._workloads if _is_active(one) and not _belongs(one, jobs, names)]
        total, available = 0.0, 0.0
        flavors = self._flavors(queue, pool.resource, pool.node_selector)
        for flavor, stated in flavors:
            most, now = self._borrowable(queue, flavor, pool.resource)
            limit, nominal = quantity(stated.get("borrowingLimit", most)), quantity(stated["nominalQuota"])
            total += nominal + min(most, limit)
            available += nominal + min(now, limit) - _reserved(others, queue, flavor, pool.resource)
        available -= sum(gpus for gpus in self._pending(others, queue, pool) if gpus <= total)
        if not has_condition(queue, "Active"):
            available = sum(_reserved(ours, queue, flavor, pool.resource) for flavor, _ in flavors)
        return KueueQuota(total=int(total), available=max(int(available), 0))

    def _borrowable(self, queue: Manifest, flavor: str, resource: str) -> tuple[float, float]:
        """What the rest of the queue's cohort could lend: at most, and now. A parent cohort is left out."""
        if not (cohort := queue["spec"].get("cohortName")):
            return 0, 0
        members = [one for one in self._cluster_queues.values() if one["spec"].get("cohortName") == cohort]
        most = now = 0.0
        for lender in [*(one for one in members if one is not queue), self._cluster.get(COHORT, cohort) or {}]:
            if stated := dict(_quotas(lender, resource)).get(flavor):
                nominal = quantity(stated["nominalQuota"])
                lendable = quantity(stated.get("lendingLimit", nominal))
                used = _reserved(self._workloads, lender, flavor, resource) if lender in members else 0
                most, now = most + lendable, now + min(lendable, nominal - used)
        return most, max(now, 0)

    def _pending(self, workloads: Sequence[Manifest], queue: Manifest, pool: Pool) -> Iterator[float]:
        """The GPUs of each workload that waits for this queue's quota, and could run in the pool."""
        feeding = {
            (one.namespace, one.name) for one in self._local_queues if one.cluster_queue == queue["metadata"]["name"]
        }
        for one in workloads:
            if (one["metadata"]["namespace"], one["spec"].get("queueName")) in feeding and not _admission(one):
                sets = [(each.get("count", 1), each["template"]["spec"]) for each in one["spec"]["podSets"]]
                here = [
                    (count, spec) for count, spec in sets if _agree(spec.get("nodeSelector", {}), pool.node_selector)
                ]
                yield sum(count * pod_requests(spec).get(pool.resource, 0) for count, spec in here)


def _agree(labels: Mapping[str, str], selector: Mapping[str, str]) -> bool:
    """As in Kueue, a label that only one side has is no conflict."""
    return all(labels.get(key, value) == value for key, value in selector.items())


def _belongs(workload: Manifest, jobs: Container[str], names: Container[tuple[str, str]]) -> bool:
    meta, templates = workload["metadata"], [one["template"] for one in workload["spec"]["podSets"]]
    is_owned = any((meta["namespace"], owner["name"]) in names for owner in meta.get("ownerReferences", []))
    return is_owned or any(one.get("metadata", {}).get("labels", {}).get(JOB_LABEL, "") in jobs for one in templates)


def _is_active(workload: Manifest) -> bool:
    return bool(workload["spec"].get("active", True))


def _admission(workload: Manifest) -> Manifest:
    return dict(workload.get("status", {}).get("admission", {}))


def _quotas(queue: Manifest, resource: str) -> Iterator[tuple[str, Manifest]]:
    """Each flavor in which a ClusterQueue or a Cohort has that resource, with its quota."""
    for group in queue.get("spec", {}).get("resourceGroups", []):
        for flavor in group["flavors"]:
            yield from ((flavor["name"], one) for one in flavor["resources"] if one["name"] == resource)


def _reserved(workloads: Sequence[Manifest], queue: Manifest, flavor: str, resource: str) -> float:
    return sum(
        quantity(given.get("resourceUsage", {}).get(resource, 0))
        for admission in map(_admission, workloads)
        if admission.get("clusterQueue") == queue["metadata"]["name"]
        for given in admission["podSetAssignments"]
        if given.get("flavors", {}).get(resource) == flavor
    )
