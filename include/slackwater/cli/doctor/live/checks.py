"""Every check of one cluster."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.live.idle_nodes import check_idle_node, check_serving_pod
from slackwater.cli.doctor.live.pending import check_pending
from slackwater.cli.doctor.live.provisioning import check_claim, check_lost_claims, check_ready
from slackwater.cli.doctor.live.state import ClusterReading, ClusterState
from slackwater.cli.doctor.manifests.review import catching_field_errors, review
from slackwater.cli.doctor.manifests.values import ManifestObject


def examine_cluster(reading: ClusterReading, now: datetime) -> Iterator[Finding]:
    state = ClusterState(reading, now)
    inventory = state.inventory
    counts = ", ".join(f"{kind}s: {len(inventory.all(kind)):,}" for kind in ("Node", "NodePool", "Pod"))
    yield Finding("ok", reading.name, counts)
    yield from reading.gaps
    yield from review(filter(_is_checked_directly, reading.objects), inventory)
    checks = [check_pending(state), check_lost_claims(state)]
    checks += [check_ready(pool, state) for pool in inventory.all("NodePool")]
    checks += [check_claim(claim, state) for claim in inventory.all("NodeClaim")]
    checks += [check_idle_node(node, state) for node in inventory.nodes]
    checks += [check_serving_pod(pod, state) for pod in inventory.all("Pod")]
    for results in checks:
        yield from catching_field_errors(results)


def _is_checked_directly(found: ManifestObject) -> bool:
    """False for objects that have ended or are being deleted, and for those whose controller is checked instead."""
    ended = found.kind == "Job" and (found.condition("Complete") or found.condition("Failed"))
    owner = (found.owner or "").partition(" ")[0]
    derived = bool(owner) if found.kind == "Pod" else owner in ("InferenceService", "CronJob")
    return not (ended or derived or found.at("metadata.deletionTimestamp"))
