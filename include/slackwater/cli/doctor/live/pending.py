"""Why a pod is Pending."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from slackwater.cli.doctor.findings import Finding, listed
from slackwater.cli.doctor.live.provisioning import check_claim, claims_under_way, provisioning_blocker
from slackwater.cli.doctor.live.state import ClusterState, sentence, why_not
from slackwater.cli.doctor.manifests.placement import NodeCandidate
from slackwater.cli.doctor.manifests.pods import pod_workload
from slackwater.cli.doctor.manifests.values import ManifestObject
from slackwater.cli.doctor.manifests.workloads import PodWorkload, requests_of
from slackwater.common.times import format_duration

_GRACE = timedelta(minutes=2)
_START_GRACE = timedelta(minutes=30)
_NODE_GRACE = timedelta(minutes=15)
_REFUSALS = ("FailedScheduling", "InsufficientCapacityError", "NotTriggerScaleUp")
_IMAGE_FIX = "Correct the image's name, or give the pod the right to pull it."
_WAITING = {
    **dict.fromkeys(("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"), _IMAGE_FIX),
    "CreateContainerConfigError": "Create the Secret or ConfigMap that is named.",
    "CrashLoopBackOff": "Read that container's log. A download fails on a wrong URL, no token or a full disk.",
}


class _Reason(NamedTuple):
    cause: str
    fix: str = ""
    stuck: bool = True


def check_pending(state: ClusterState) -> Iterator[Finding]:
    """One finding for each owner, about its oldest Pending pod: its other pods wait for the same reason."""
    groups = defaultdict(list)
    for pod in state.inventory.all("Pod"):
        if pod.at("status.phase").text() == "Pending" and not pod.at("metadata.deletionTimestamp"):
            groups[pod.namespace, pod.owner or pod.name, bool(pod.at("spec.nodeName"))].append(pod)
    for (_, owner, placed), pods in groups.items():
        pod = max(pods, key=state.age)
        reason = _not_started(pod, state) if placed else _not_placed(pod, state)
        others = f", like {len(pods) - 1} more of {owner}" if len(pods) > 1 else ""
        cause = f"Pending for {format_duration(state.age(pod))}{others}. {reason.cause}"
        yield pod.root.finding("pending-pod", cause, reason.fix, "problem" if reason.stuck else "note")


def _not_started(pod: ManifestObject, state: ClusterState) -> _Reason:
    inits = pod.at("status.initContainerStatuses").each()
    for status in inits + pod.at("status.containerStatuses").each():
        waiting = status.at("state.waiting")
        if fix := _WAITING.get(reason := waiting["reason"].text()):
            return _Reason(f"Container {status['name'].text()} is in {reason}: {why_not(waiting)}", fix)
    if running := [status["name"].text() for status in inits if status.at("state.running")]:
        return _Reason(f"Its init container {running[0]} is still running, as when a model downloads.", stuck=False)
    messages = [
        sentence(text) for text in state.events(pod, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    ]
    stuck = state.age(pod) > (_GRACE if messages else _START_GRACE)
    cause = " ".join([f"It has node {pod.at('spec.nodeName').text()}, which has not started it.", *messages])
    return _Reason(cause, "Check its volumes, and that node's kubelet." if stuck else "", stuck)


def _not_placed(pod: ManifestObject, state: ClusterState) -> _Reason:
    if gates := [gate["name"].text() for gate in pod.at("spec.schedulingGates").each()]:
        return _Reason(f"It is held by the scheduling gate {listed(gates)}.", stuck=False)
    if (growing := state.events(pod, "TriggeredScaleUp")) and state.age(pod) < _NODE_GRACE:
        return _Reason(f"The cluster autoscaler is adding a node: {sentence(growing[0])}", stuck=False)
    condition = pod.condition("PodScheduled")
    messages = [why_not(condition)] * bool(condition) + [sentence(text) for text in state.events(pod, *_REFUSALS)]
    workload = pod_workload(pod)
    placement = state.inventory.place(workload)
    if placement.obstacles and state.inventory.complete:
        causes = " ".join(f"{one.text} [{one.name}]" for one in placement.obstacles)
        reason = _Reason(causes, " ".join(one.fix for one in placement.obstacles))
    elif not condition:
        cause = f"The scheduler {pod.at('spec.schedulerName').text()} has not looked at it."
        return _Reason(cause, "Check that it runs, or correct schedulerName.", state.age(pod) > _GRACE)
    else:
        reason = _no_room(workload, placement.candidates, state)
    return reason._replace(cause="\n".join([reason.cause, *(f"Reported: {text}" for text in dict.fromkeys(messages))]))


def _no_room(workload: PodWorkload, candidates: list[NodeCandidate], state: ClusterState) -> _Reason:
    nodes = [one.pool.object for one in candidates if one.pool.node and one.pool.object]
    full = [_node_state(workload, node, state) for node in dict.fromkeys(nodes)]
    causes = [f"Of the nodes that suit it, {listed(full, 3)}."] if full else []
    pools = list(dict.fromkeys(one.pool.object for one in candidates if one.pool.object and not one.pool.node))
    if not pools:
        cause = " ".join([*causes, "No NodePool can add one." if state.inventory.complete else "No node has room."])
        return _Reason(cause, "Free or add a node that suits it, or mend what is reported.")
    if claims := claims_under_way(pools, state):
        stuck = all(one.level == "problem" for claim in claims for one in check_claim(claim, state))
        cause = " ".join([*causes, f"It waits for {listed([str(claim) for claim in claims])}."])
        return _Reason(cause, "See the finding on that NodeClaim." if stuck else "", stuck)
    found = [
        provisioning_blocker(workload, pool, [one for one in candidates if one.pool.object is pool], state)
        for pool in pools
    ]
    if all(found):
        why, fixes = zip(*filter(None, found), strict=True)
        return _Reason(" ".join([*causes, "No node came. [node-never-came]", *why]), " ".join(dict.fromkeys(fixes)))
    able = listed([str(pool) for pool, blocker in zip(pools, found, strict=True) if not blocker])
    return _Reason(
        " ".join([*causes, f"{able} could start a node for it, but has no NodeClaim under way."]),
        "If this lasts, check that Karpenter runs, and read its log.",
        state.age(workload.object) > _GRACE,
    )


def _node_state(workload: PodWorkload, node: ManifestObject, state: ClusterState) -> str:
    if node.at("spec.unschedulable").flag():
        return f"{node.name} is cordoned"
    if node.condition("Ready")["status"].text() != "True":
        return f"{node.name} is not ready"
    others = [(pod, requests_of(pod.at("spec"))) for pod in state.pods_on[node.name]]
    for resource, wanted in sorted(workload.requests.items(), key=lambda item: item[0] != workload.gpu_resource):
        holders = {f"{pod.namespace}/{pod.name}": asks[resource] for pod, asks in others if asks.get(resource)}
        if holders and wanted + sum(holders.values()) > node.at("status.allocatable")[resource].quantity():
            largest = sorted(holders, key=holders.__getitem__, reverse=True)
            return f"{node.name} has its {resource} taken by {listed(largest, 2)}"
    return f"{node.name} has room, but another rule keeps it off"
