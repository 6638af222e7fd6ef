"""Why Karpenter did not provision a node."""

import re
from collections.abc import Iterator
from datetime import timedelta

from slackwater.cli.doctor.findings import Finding, Level
from slackwater.cli.doctor.live.state import ClusterState, sentence, why_not
from slackwater.cli.doctor.manifests.karpenter import CLASS_KINDS, class_of
from slackwater.cli.doctor.manifests.placement import NodeCandidate
from slackwater.cli.doctor.manifests.values import ManifestObject
from slackwater.cli.doctor.manifests.workloads import PodWorkload
from slackwater.common.times import format_duration
from slackwater.kube.labels import POOL_LABEL

NAME = "node-never-came"

# Each stage of a NodeClaim: what has not happened, the age by which it should have, and what to look at.
_STAGES = {
    "Launched": ("No instance was launched", timedelta(minutes=2), "Read the log of Karpenter's controller."),
    "Registered": (
        "Its instance has not joined the cluster",
        timedelta(minutes=10),
        "Check that the node's role has an access entry, that its subnets and security groups reach the API server, "
        "and that the AMI suits the cluster.",
    ),
    "Initialized": (
        "Its node has joined but is not usable",
        timedelta(minutes=15),
        "Check that the AMI has the GPU driver, and that the device plugin and the CNI tolerate the node's taints.",
    ),
}
_FIXES = {
    r"quota|LimitExceeded|MaxSpotInstanceCount": "Raise the account's quota for these instances.",
    r"Insufficient\w*Capacity|insufficient capacity|Unfulfillable": (
        "The cloud has none to spare. Allow more instance types, zones or capacity types."
    ),
    r"Unauthorized|AccessDenied|not authorized": "Give Karpenter's controller role the right that is named.",
}
_EVENTS = ("InsufficientCapacityError", "NodeClassNotReady")


def check_claim(claim: ManifestObject, state: ClusterState) -> Iterator[Finding]:
    stage = _stage(claim)
    if stage is None or claim.at("metadata.deletionTimestamp"):
        return
    (missing, grace, fix), condition = _STAGES[stage], claim.condition(stage)
    messages = " ".join([why_not(condition)] * bool(condition) + [sentence(text) for text in state.events(claim)])
    known = _fix_for(messages)
    failed = known or state.age(claim) > grace or (stage == "Launched" and condition["status"].text() == "False")
    cause = (
        f"{missing}{'' if failed else ' yet'}, {format_duration(state.age(claim))} after it was asked for. {messages}"
    )
    yield claim.root.finding(NAME, cause.strip(), (known or fix) if failed else "", "problem" if failed else "note")


def _fix_for(message: str) -> str:
    return next((fix for pattern, fix in _FIXES.items() if re.search(pattern, message, re.IGNORECASE)), "")


def _stage(claim: ManifestObject) -> str | None:
    if claim.condition("Ready")["status"].text() == "True":
        return None
    return next((stage for stage in _STAGES if claim.condition(stage)["status"].text() != "True"), None)


def check_lost_claims(state: ClusterState) -> Iterator[Finding]:
    """Karpenter deletes a NodeClaim that the cloud cannot fill, so that only its event is left."""
    claims = {claim.name for claim in state.inventory.all("NodeClaim")}
    lost = {
        event.at("involvedObject.name").text().rpartition("-")[0]: event
        for event in state.inventory.all("Event")
        if event.at("reason").text() in _EVENTS
        and event.at("involvedObject.name").text() not in claims
        and event.at("involvedObject.kind").text() == "NodeClaim"
    }
    for pool in state.inventory.all("NodePool"):
        if event := lost.get(pool.name):
            messages = sentence(event.at("message").text())
            level: Level = "problem" if state.pods_on[""] else "note"
            yield pool.root.finding(NAME, f"Karpenter gave up a NodeClaim of it: {messages}", _fix_for(messages), level)


def check_ready(pool: ManifestObject, state: ClusterState) -> Iterator[Finding]:
    if cause := _not_ready(pool, state):
        fix = "Correct what the condition names. Selector terms must match the tags of real subnets, groups and AMIs."
        yield pool.root.finding(NAME, f"It can start no node: {cause}", fix)


def _not_ready(pool: ManifestObject, state: ClusterState) -> str | None:
    for found in filter(None, (class_of(pool, state.inventory.classes), pool)):
        if found.condition("Ready")["status"].text() == "False":
            failing = [one for one in found.at("status.conditions").each() if one["status"].text() == "False"]
            causes = [f"{one['type'].text()}: {why_not(one)}" for one in failing if one["type"].text() != "Ready"]
            return f"{found} is not ready. {' '.join(causes) or why_not(found.condition('Ready'))}"
    return None


def provisioning_blocker(
    workload: PodWorkload, pool: ManifestObject, candidates: list[NodeCandidate], state: ClusterState
) -> tuple[str, str] | None:
    """Why a NodePool that suits the workload starts no node for it, and the fix."""
    kind = pool.at("spec.template.spec.nodeClassRef.kind").text()
    if kind in CLASS_KINDS and state.inventory.complete and not class_of(pool, state.inventory.classes):
        return f"The NodeClass of {pool} does not exist.", "Apply it."
    if cause := _not_ready(pool, state):
        return cause, "Correct what the condition names."
    for resource, limit in pool.at("spec.limits").entries().items():
        used = pool.at("status.resources")[resource]
        least = min(_adds(workload, candidate, resource) for candidate in candidates)
        if used.quantity() + least > limit.quantity():
            cause = f"{pool} has {used.text('0')} of its limit of {limit.text()} {resource}, and no room for a node."
            return cause, "Raise the NodePool's spec.limits, or free one of its nodes."
    return None


def _adds(workload: PodWorkload, candidate: NodeCandidate, resource: str) -> float:
    """What one more node counts against a limit: all that it has, and not only what the pod asks for."""
    machine = candidate.machine
    has = {"cpu": machine.cpus, "memory": machine.memory_for_pods, "nodes": 1, **(machine.gpus or {})}
    return has.get(resource) or workload.requests.get(resource, 0)


def claims_under_way(pools: list[ManifestObject], state: ClusterState) -> list[ManifestObject]:
    names = {pool.name for pool in pools}
    claims = state.inventory.all("NodeClaim")
    return [one for one in claims if one.at("metadata.labels")[POOL_LABEL].text() in names and _stage(one)]
