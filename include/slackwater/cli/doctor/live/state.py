"""A snapshot of a cluster's objects."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests.review import ObjectInventory
from slackwater.cli.doctor.manifests.values import ManifestObject, ManifestValue
from slackwater.clusters.manifests.rights import EXAMINED
from slackwater.kube import ACTIVE_PODS, objects
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster, Kind

_ESSENTIAL_KINDS = (objects.NODE, objects.NODE_POOL, objects.NODE_CLASS, objects.MODEL)
"""Unless all these kinds can be listed, no check may conclude that an object is missing."""
_FIELDS = {
    objects.POD: ACTIVE_PODS,
    objects.EVENT: "reason!=Pulled,reason!=Pulling,reason!=Created,reason!=Started,reason!=Scheduled",
}


@dataclass
class ClusterReading:
    """The objects listed from a cluster, and the kinds that RBAC did not allow it to list."""

    name: str
    objects: list[ManifestObject] = field(default_factory=list)
    refused: list[Kind] = field(default_factory=list)

    @classmethod
    def of(cls, cluster: Cluster, name: str) -> "ClusterReading":
        """Raises `ClusterError` if the cluster does not answer. A kind that may not be listed is left out."""
        reading = cls(name)
        for kind in EXAMINED:
            try:
                items = cluster.list(kind, fields=_FIELDS.get(kind, ""))
            except ClusterError as error:
                if error.status != 403:
                    raise
                if cluster.serves(kind):  # Rights to a kind are checked before its existence.
                    reading.refused.append(kind)
            else:
                reading.objects += [ManifestObject.of(ManifestValue(item, name)) for item in items]
        if objects.NODE in reading.refused and objects.POD in reading.refused:
            raise ClusterError("This account may list neither nodes nor pods.", 403)
        return reading

    @property
    def complete(self) -> bool:
        return not any(kind in self.refused for kind in _ESSENTIAL_KINDS)

    @property
    def gaps(self) -> list[Finding]:
        kinds = ", ".join(kind.plural for kind in self.refused)
        fix = "Let it list them in all namespaces. `slackwater render` writes such a role."
        cause = f"This account may not list {kinds}, so what depends on them was not checked."
        return [Finding("note", self.name, cause, "not-checked", fix)] if kinds else []


class ClusterState:
    """A `ClusterReading`, with pods indexed by node and events by object."""

    def __init__(self, reading: ClusterReading, now: datetime) -> None:
        self.inventory, self.now = ObjectInventory(reading.objects, reading.complete), now
        self.sees_pods = objects.POD not in reading.refused
        self.pods_on: dict[str, list[ManifestObject]] = defaultdict(list)
        for pod in self.inventory.all("Pod"):
            self.pods_on[pod.at("spec.nodeName").text()].append(pod)
        self._events: dict[tuple[str, str], list[ManifestObject]] = defaultdict(list)
        for event in sorted(self.inventory.all("Event"), key=_last_seen):
            about = event.at("involvedObject")
            self._events[about["kind"].text(), about["name"].text()].append(event)

    def since(self, moment: ManifestValue) -> timedelta:
        return max(self.now - (moment.instant() or self.now), timedelta(0))

    def age(self, found: ManifestObject) -> timedelta:
        return self.since(found.at("metadata.creationTimestamp"))

    def events(self, found: ManifestObject, *reasons: str) -> list[str]:
        """The latest message of each reporter and reason: for these reasons, or else of the warnings."""
        latest, uid = {}, found.at("metadata.uid").text()
        for event in self._events[found.kind, found.name]:
            about, reason = event.at("involvedObject"), event.at("reason").text()
            same = about["namespace"].text() == found.namespace and about["uid"].text(uid) in (uid, found.name)
            if same and (reason in reasons if reasons else event.at("type").text() == "Warning"):
                reporter = event.at("source.component").text(event.at("reportingComponent").text())
                latest[reporter, reason] = event.at("message").text()
        return list(latest.values())


def _last_seen(event: ManifestObject) -> str:
    return (event.at("lastTimestamp") or event.at("eventTime") or event.at("metadata.creationTimestamp")).text()


def sentence(text: str) -> str:
    """Another program's message, on one line and of bounded length."""
    text = " ".join(text.split())
    return (text if len(text) <= 400 else f"{text[:400]}..").removesuffix(".") + "."


def why_not(condition: ManifestValue) -> str:
    return sentence(condition["message"].text() or condition["reason"].text("no reason is given"))
