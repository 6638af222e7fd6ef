"""Why an idle GPU node is not removed, and do-not-disrupt annotations that are no longer needed."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from slackwater.cli.doctor.findings import Finding, listed
from slackwater.cli.doctor.live.state import ClusterState, sentence
from slackwater.cli.doctor.manifests.pools import DisruptionRules, NodeSource
from slackwater.cli.doctor.manifests.risks import protection_left_on
from slackwater.cli.doctor.manifests.selectors import selects
from slackwater.cli.doctor.manifests.values import ManifestObject
from slackwater.cli.doctor.manifests.workloads import requests_of
from slackwater.common.times import format_duration
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.disruption import is_past, own_span
from slackwater.kube.labels import POOL_LABEL
from slackwater.kube.resources import is_gpu

_GRACE = timedelta(minutes=10)


class _Blocker(NamedTuple):
    cause: str
    fix: str = ""
    lasting: bool = True


def check_serving_pod(pod: ManifestObject, state: ClusterState) -> Iterator[Finding]:
    """Find do-not-disrupt on a long-ready pod. An operator may add it although the owner's template has none."""
    annotation, ready = pod.at("metadata.annotations")[DO_NOT_DISRUPT], pod.condition("Ready")
    serves = pod.at("spec.restartPolicy").text() == "Always" and ready["status"].text() == "True"
    ready_for = state.since(ready["lastTransitionTime"])
    if serves and pod.owner and _is_protected_indefinitely(pod, state) and ready_for > _GRACE and _uses_gpus(pod):
        yield protection_left_on(
            annotation,
            f"It has been ready for {format_duration(ready_for)}, and pods like it still have {DO_NOT_DISRUPT}",
            f"This restarts nothing: kubectl annotate pod -n {pod.namespace} {pod.name} {DO_NOT_DISRUPT}-",
        )


def check_idle_node(node: NodeSource, state: ClusterState) -> Iterator[Finding]:
    """Explain why an idle GPU node remains. Only Karpenter's nodes are expected to be removed."""
    found, gpus = node.object, (node.node.gpus or {}) if node.node else {}
    if not (found and POOL_LABEL in node.labels and any(is_gpu(name) and count for name, count in gpus.items())):
        return
    pods = [pod for pod in state.pods_on[found.name] if not (pod.owner or "").startswith(("DaemonSet ", "Node "))]
    if not state.sees_pods or any(map(_uses_gpus, pods)):
        return
    blockers = [*_protections(found, pods, state), *_pool_rules(found, node.disruption, pods, state)]
    if not blockers:
        idle = _idle_for(found, state) - ((node.disruption and node.disruption.after) or timedelta(0))
        blockers = [_Blocker("Nothing that was read holds it.", "Check that Karpenter runs.", idle > _GRACE)]
    messages = [f"Reported: {sentence(text)}" for text in state.events(found, "DisruptionBlocked", "Unconsolidatable")]
    yield found.root.finding(
        "node-stays",
        "\n".join(["No pod uses its GPUs, and it is still there.", *(hold.cause for hold in blockers), *messages]),
        " ".join(dict.fromkeys(hold.fix for hold in blockers if hold.fix)),
        "problem" if any(hold.lasting for hold in blockers) else "note",
    )


def _uses_gpus(pod: ManifestObject) -> bool:
    requests = requests_of(pod.at("spec"))
    return bool(pod.at("spec.resourceClaims")) or any(is_gpu(name) and count for name, count in requests.items())


def _is_protected_indefinitely(pod: ManifestObject, state: ClusterState) -> bool:
    """Whether do-not-disrupt is "true". Slackwater's own, for older Karpenters, counts once the sweep is overdue."""
    if pod.at("metadata.annotations")[DO_NOT_DISRUPT].text() != "true":
        return False
    return (span := own_span(pod.root.data)) is None or is_past(pod.root.data, span + _GRACE, state.now)


def _idle_for(node: ManifestObject, state: ClusterState) -> timedelta:
    claims = (one for one in state.inventory.all("NodeClaim") if one.at("status.nodeName").text() == node.name)
    last = next((one.at("status.lastPodEventTime") for one in claims), None)
    return state.since(last) if last else state.age(node)


def _protections(node: ManifestObject, pods: list[ManifestObject], state: ClusterState) -> Iterator[_Blocker]:
    if node.at("metadata.annotations")[DO_NOT_DISRUPT].text() == "true":
        yield _Blocker(f"The node has {DO_NOT_DISRUPT}.", f"Run: kubectl annotate node {node.name} {DO_NOT_DISRUPT}-")
    for pod in pods:
        annotation = pod.at("metadata.annotations")[DO_NOT_DISRUPT]
        span = annotation.duration() or own_span(pod.root.data) or timedelta(0)
        left = span - state.since(pod.at("status.startTime"))
        if _is_protected_indefinitely(pod, state):
            yield _Blocker(f"{pod} has {DO_NOT_DISRUPT}.", "Remove that annotation, or move the pod off GPU nodes.")
        elif left > timedelta(0):
            yield _Blocker(f"{pod} has {DO_NOT_DISRUPT} for another {format_duration(left)}.", lasting=False)
    for budget in state.inventory.all("PodDisruptionBudget"):
        covered = [
            pod.name
            for pod in pods
            if pod.may_share_namespace(budget)
            and selects(budget.at("spec.selector"), pod.at("metadata.labels").texts())
        ]
        if covered and not budget.at("status.disruptionsAllowed").count():
            yield _Blocker(
                f"{budget} allows no eviction of {listed(covered)}.", "Loosen that budget, or add a replica."
            )


def _pool_rules(
    node: ManifestObject, rules: DisruptionRules | None, pods: list[ManifestObject], state: ClusterState
) -> Iterator[_Blocker]:
    pool = f"NodePool {node.at('metadata.labels')[POOL_LABEL].text()}"
    if leaving := node.at("metadata.deletionTimestamp"):
        cause = f"It has been terminating for {format_duration(state.since(leaving))}."
        yield _Blocker(cause, "Check that Karpenter runs, and can drain it.", state.since(leaving) > _GRACE)
        return
    if rules is None:
        complete = state.inventory.complete
        yield _Blocker(
            f"{pool} {'does not exist' if complete else 'was not read'}.", "Delete the node." * complete, complete
        )
        return
    idle = _idle_for(node, state)
    if rules.after is None:
        cause = f"{pool} never consolidates: it has consolidateAfter: Never, fixed replicas or {DO_NOT_DISRUPT}."
        yield _Blocker(cause, "Give it a consolidateAfter such as 10m.")
    elif idle < rules.after:
        cause = f"{pool} has consolidateAfter {format_duration(rules.after)}, of which {format_duration(idle)} is over."
        yield _Blocker(cause, lasting=False)
    if pods:
        rule = "removes only empty nodes" if rules.only_empty else "must first find cheaper room for them"
        cause = f"Other pods run on it ({listed([f'{pod.namespace}/{pod.name}' for pod in pods])}), and {pool} {rule}."
        fix = "Keep other pods off GPU nodes with a taint that they do not tolerate."
        yield _Blocker(cause, fix, rules.only_empty or idle > (rules.after or timedelta(0)) + _GRACE)
    for budget in rules.closed_budgets("Underutilized" if pods else "Empty"):
        schedule = budget["schedule"].text()
        when = f", for {budget['duration'].text()} from each {schedule!r} (UTC)" if schedule else ""
        cause = f"{pool} has a disruption budget of 0 nodes{when}."
        yield _Blocker(cause, "Raise that budget, or limit its reasons to Drifted.", not schedule)
