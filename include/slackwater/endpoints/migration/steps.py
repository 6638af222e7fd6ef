"""What each step of a migration does in its cluster. Every step is idempotent."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from slackwater.common.times import utcnow
from slackwater.endpoints.canary.analysis import watch_canary
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.holding.handover import set_on_request
from slackwater.endpoints.migration import cordons
from slackwater.endpoints.migration.protocol import StepOrder, StepResult
from slackwater.endpoints.migration.state_machine import StepAction
from slackwater.endpoints.migration.traffic_check import check_users_arrive, probe_through_router
from slackwater.endpoints.probe import complete, in_flight
from slackwater.endpoints.protection import protect_loading
from slackwater.endpoints.routing import RouterError, open_router
from slackwater.endpoints.spot_notices import EVICTED
from slackwater.endpoints.workload import EndpointWorkload, Replica
from slackwater.errors import SlackwaterError
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import Cluster

_POLL_SECONDS = 0.5
_FIRST_REPLY_SECONDS = 120
_IDLE_POLLS = 3
"""Consecutive idle polls that end a drain. One is not enough: a request in transit shows in no gauge."""


@dataclass(frozen=True)
class _StepContext:
    cluster: Cluster
    order: StepOrder
    api_key: str | None

    @property
    def workload(self) -> EndpointWorkload:
        return EndpointWorkload(self.cluster, self.order.endpoint)


def perform(cluster: Cluster, order: StepOrder, api_key: str | None = None) -> StepResult:
    try:
        return _ACTIONS[order.action](_StepContext(cluster, order, api_key))
    except ClusterError as error:
        return StepResult(status="failed" if error.is_refusal and error.status != 409 else "error", detail=str(error))
    except RouterError as error:  # It may be a moment's throttling, or a gateway that is slow.
        return StepResult(status="error", detail=str(error))
    except SlackwaterError as error:
        return StepResult(status="failed", detail=str(error))


def _shares(weights: dict[str, int]) -> str:
    return ", ".join(f"{site} {share}%" for site, share in sorted(weights.items()))


def _survey(context: _StepContext) -> StepResult:
    router = open_router(context.order.endpoint, context.cluster)
    router.require_in_force()
    weights = router.weights()
    return StepResult(status="done", detail=f"Traffic: {_shares(weights)}.", weights=weights, route=router.snapshot())


def _shift(context: _StepContext) -> StepResult:
    open_router(context.order.endpoint, context.cluster).set_weights(context.order.weights)
    _let_settle(context.order)
    return StepResult(status="done", detail=f"Traffic: {_shares(context.order.weights)}.")


def _restore(context: _StepContext) -> StepResult:
    open_router(context.order.endpoint, context.cluster).restore(context.order.route)
    _let_settle(context.order)
    return StepResult(status="done", detail=f"Traffic is as it was: {_shares(context.order.weights)}.")


def _let_settle(order: StepOrder) -> None:
    assert order.endpoint.router is not None
    time.sleep(order.endpoint.router.settle.total_seconds())


def _confirm(context: _StepContext) -> StepResult:
    """Check that nobody, such as a GitOps tool, has changed the weights back."""
    weights = open_router(context.order.endpoint, context.cluster).weights()
    if any(weights.get(site, 0) > most for site, most in context.order.weights.items()):
        detail = f"Something else has changed the weights to {_shares(weights)}, so no replica was removed."
        return StepResult(status="failed", detail=detail)
    return StepResult(status="done", detail=f"Traffic is still: {_shares(weights)}.")


def _provision(context: _StepContext) -> StepResult:
    if context.order.uncordon:
        cordons.uncordon(context.cluster)
    workload, wanted = context.workload, context.order.replicas
    if (size := workload.size()).replicas < wanted:
        size = workload.scale(wanted)
    return StepResult(status="done", detail=f"{workload} is set to {size.replicas} replicas.", replicas=size.replicas)


def _scale(context: _StepContext) -> StepResult:
    workload = context.workload
    if (size := workload.size()).owner:
        return StepResult(status="done", detail=f"{workload} is left to {size.owner}.", replicas=size.replicas)
    if not context.order.replicas:
        set_on_request(workload, None)  # A late request must not wake the copy that is given up.
    size = workload.scale(context.order.replicas)
    return StepResult(status="done", detail=f"{workload} is set to {size.replicas} replicas.", replicas=size.replicas)


def _warm(context: _StepContext) -> StepResult:
    order, workload = context.order, context.workload
    proven: set[str] = set()
    troubles: dict[str, str] = {}
    while True:
        protect_loading(workload, order.karpenter)
        replicas = [one for one in workload.pods() if not (one.leaving or _is_interrupted(one))]
        for replica in replicas:
            if replica.name not in proven and (trouble := _not_serving(context, replica)):
                troubles[replica.name] = trouble
            else:
                proven.add(replica.name)
        ready = {one.name for one in replicas if one.ready}
        if len(ready) >= order.replicas and ready <= proven:
            break
        if utcnow() >= order.deadline:
            causes = [f"{one.name} {troubles[one.name]}" for one in replicas if one.name not in proven][:3]
            counted = f"Only {len(ready & proven)} of {order.replicas} replicas answered a real request in time"
            return StepResult(status="failed", detail=f"{counted}: {'; '.join(causes) or 'no more pods were made'}.")
        time.sleep(2 * _POLL_SECONDS)
    protect_loading(workload, order.karpenter)
    served = StepResult(
        status="done", detail=f"All {len(ready)} replicas answered a real request.", serving_at=utcnow()
    )
    if order.canary is None:
        return served
    trial = _judge(context)
    return trial.model_copy(update={"serving_at": served.serving_at, "detail": f"{served.detail} {trial.detail}"})


def _is_interrupted(replica: Replica) -> bool:
    return EVICTED in replica.manifest["metadata"].get("annotations", {})


def _not_serving(context: _StepContext, replica: Replica) -> str | None:
    if not (replica.ready and replica.url):
        status = replica.manifest.get("status", {})
        waits = [one["state"]["waiting"] for one in status.get("containerStatuses", []) if "waiting" in one["state"]]
        unmet = [one for one in status.get("conditions", []) if one["status"] != "True"]
        cause: dict[str, str] = next(iter(waits + unmet), {})
        return f"is not ready ({cause.get('message') or cause.get('reason') or 'no cause given'})"
    left = (context.order.deadline - utcnow()).total_seconds()
    attempt = complete(
        replica.url, context.order.endpoint.probe, min(max(left, 1), _FIRST_REPLY_SECONDS), context.api_key
    )
    return None if attempt.ok else f"is ready but does not serve ({attempt.error})"


def _judge(context: _StepContext) -> StepResult:
    judgement, wanted = _watch(context), context.order.replicas
    if judgement.verdict == "pass" and (ready := sum(one.ready for one in context.workload.pods())) < wanted:
        reason = f"Only {ready} of its {wanted} replicas are still ready."
        judgement = judgement.model_copy(update={"verdict": "fail", "reason": reason})
    detail = f"Verdict: {judgement.verdict}. {judgement.reason}"
    return StepResult(status="done" if judgement.verdict == "pass" else "failed", detail=detail, judgement=judgement)


def _watch(context: _StepContext) -> Judgement:
    """Run the canary analysis. A drill's fault distorts only what the judge measures, never a user's request."""
    order, endpoint = context.order, context.order.endpoint
    assert order.canary is not None
    if order.percent and (
        missed := probe_through_router(endpoint, order.canary, order.percent, context.api_key)
        or check_users_arrive(endpoint, context.workload.pods, order.canary, order.users_per_second)
    ):
        return missed
    if order.fault == "errors":
        lost = endpoint.probe.model_copy(update={"path": f"/slackwater-drill{endpoint.probe.path}"})
        endpoint = endpoint.model_copy(update={"probe": lost})
    return watch_canary(
        endpoint,
        context.workload.pods,
        order.canary,
        rtt_ms=order.rtt_ms + (endpoint.slo.p95_ms if order.fault == "slow" else 0),
        prometheus_url=None if order.fault else order.prometheus_url,
        api_key=context.api_key,
        hold_seconds=order.hold_seconds,
        site=order.site,
    )


def _drain(context: _StepContext) -> StepResult:
    """Wait for requests in flight on every running pod, ready or not. A pod with no gauge gets the full timeout."""
    order, quiet = context.order, 0
    while True:
        replicas = context.workload.pods()
        nodes = tuple(sorted({one.node for one in replicas if one.node}))
        counts = [in_flight(one.url, order.endpoint.probe) for one in replicas if one.url and _is_running(one)]
        quiet = quiet + 1 if all(count == 0 for count in counts) else 0
        if quiet >= _IDLE_POLLS or not counts:
            return StepResult(status="done", detail="No request is in flight.", nodes=nodes)
        left = f"{sum(filter(None, counts))} requests in flight, and {counts.count(None)} pods that cannot say"
        if utcnow() >= order.deadline:
            return StepResult(status="done", detail=f"The time for draining ran out with {left}.", nodes=nodes)
        if order.pause_at and utcnow() >= order.pause_at:
            return StepResult(status="pending", detail=f"Still {left}.")
        time.sleep(_POLL_SECONDS)


def _is_running(replica: Replica) -> bool:
    """A pod that is crashing holds no request, and must not hold up the drain."""
    containers = replica.manifest.get("status", {}).get("containerStatuses", [])
    return bool(containers) and all("running" in one["state"] for one in containers)


def _drain_nodes(context: _StepContext) -> StepResult:
    order = context.order
    nodes = cordons.cordon(context.cluster, order.nodes)
    stayed = cordons.evict(context.cluster, nodes, order.spared, min(order.deadline, order.pause_at or order.deadline))
    left = f" These pods stay: {', '.join(stayed[:10])}{' and more' if stayed[10:] else ''}." if stayed else ""
    return StepResult(status="done", detail=f"Cordoned and drained {len(nodes)} nodes.{left}")


def _uncordon(context: _StepContext) -> StepResult:
    return StepResult(status="done", detail=f"Uncordoned {len(cordons.uncordon(context.cluster))} nodes.")


_ACTIONS: dict[StepAction, Callable[[_StepContext], StepResult]] = {
    "survey": _survey,
    "provision": _provision,
    "warm": _warm,
    "shift": _shift,
    "judge": _judge,
    "drain": _drain,
    "confirm": _confirm,
    "scale": _scale,
    "restore": _restore,
    "drain-nodes": _drain_nodes,
    "uncordon": _uncordon,
}
