"""What each step of a migration does in its cluster. Every one can be repeated."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from slackwater.common.times import utcnow
from slackwater.endpoints.canary.analysis import watch_canary
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration import cordons
from slackwater.endpoints.migration.protocol import StepOrder, StepResult
from slackwater.endpoints.migration.state_machine import Action
from slackwater.endpoints.migration.traffic_check import fault_on_the_way, silence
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
_QUIET_LOOKS = 3
"""A request between the proxy and the server shows in no gauge, so one look is not enough."""


@dataclass(frozen=True)
class _Work:
    cluster: Cluster
    order: StepOrder
    api_key: str | None

    @property
    def workload(self) -> EndpointWorkload:
        return EndpointWorkload(self.cluster, self.order.endpoint)


def perform(cluster: Cluster, order: StepOrder, api_key: str | None = None) -> StepResult:
    try:
        return _ACTIONS[order.action](_Work(cluster, order, api_key))
    except ClusterError as error:
        return StepResult(status="failed" if error.is_refusal and error.status != 409 else "error", detail=str(error))
    except RouterError as error:  # It may be a moment's throttling, or a gateway that is slow.
        return StepResult(status="error", detail=str(error))
    except SlackwaterError as error:
        return StepResult(status="failed", detail=str(error))


def _shares(weights: dict[str, int]) -> str:
    return ", ".join(f"{site} {share}%" for site, share in sorted(weights.items()))


def _survey(work: _Work) -> StepResult:
    router = open_router(work.order.endpoint, work.cluster)
    router.require_in_force()
    weights = router.weights()
    return StepResult(status="done", detail=f"Traffic: {_shares(weights)}.", weights=weights, route=router.snapshot())


def _shift(work: _Work) -> StepResult:
    open_router(work.order.endpoint, work.cluster).set_weights(work.order.weights)
    _let_settle(work.order)
    return StepResult(status="done", detail=f"Traffic: {_shares(work.order.weights)}.")


def _restore(work: _Work) -> StepResult:
    open_router(work.order.endpoint, work.cluster).restore(work.order.route)
    _let_settle(work.order)
    return StepResult(status="done", detail=f"Traffic is as it was: {_shares(work.order.weights)}.")


def _let_settle(order: StepOrder) -> None:
    assert order.endpoint.router is not None
    time.sleep(order.endpoint.router.settle.total_seconds())


def _confirm(work: _Work) -> StepResult:
    """Someone, or a tool that syncs manifests, may have changed the weights back."""
    weights = open_router(work.order.endpoint, work.cluster).weights()
    if any(weights.get(site, 0) > most for site, most in work.order.weights.items()):
        detail = f"Something else has changed the weights to {_shares(weights)}, so no replica was removed."
        return StepResult(status="failed", detail=detail)
    return StepResult(status="done", detail=f"Traffic is still: {_shares(weights)}.")


def _provision(work: _Work) -> StepResult:
    if work.order.uncordon:
        cordons.uncordon(work.cluster)
    workload, wanted = work.workload, work.order.replicas
    if (size := workload.size()).replicas < wanted:
        size = workload.scale(wanted)
    return StepResult(status="done", detail=f"{workload} is set to {size.replicas} replicas.", replicas=size.replicas)


def _scale(work: _Work) -> StepResult:
    workload = work.workload
    if (size := workload.size()).owner:
        return StepResult(status="done", detail=f"{workload} is left to {size.owner}.", replicas=size.replicas)
    size = workload.scale(work.order.replicas)
    return StepResult(status="done", detail=f"{workload} is set to {size.replicas} replicas.", replicas=size.replicas)


def _warm(work: _Work) -> StepResult:
    order, workload = work.order, work.workload
    proven: set[str] = set()
    troubles: dict[str, str] = {}
    while True:
        protect_loading(workload, order.karpenter)
        replicas = [one for one in workload.pods() if not (one.leaving or _is_doomed(one))]
        for replica in replicas:
            if replica.name not in proven and (trouble := _not_serving(work, replica)):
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
    trial = _judge(work)
    return trial.model_copy(update={"serving_at": served.serving_at, "detail": f"{served.detail} {trial.detail}"})


def _is_doomed(replica: Replica) -> bool:
    return EVICTED in replica.manifest["metadata"].get("annotations", {})


def _not_serving(work: _Work, replica: Replica) -> str | None:
    if not (replica.ready and replica.url):
        status = replica.manifest.get("status", {})
        waits = [one["state"]["waiting"] for one in status.get("containerStatuses", []) if "waiting" in one["state"]]
        unmet = [one for one in status.get("conditions", []) if one["status"] != "True"]
        cause: dict[str, str] = next(iter(waits + unmet), {})
        return f"is not ready ({cause.get('message') or cause.get('reason') or 'no cause given'})"
    left = (work.order.deadline - utcnow()).total_seconds()
    attempt = complete(replica.url, work.order.endpoint.probe, min(max(left, 1), _FIRST_REPLY_SECONDS), work.api_key)
    return None if attempt.ok else f"is ready but does not serve ({attempt.error})"


def _judge(work: _Work) -> StepResult:
    judgement, wanted = _watch(work), work.order.replicas
    if judgement.verdict == "pass" and (ready := sum(one.ready for one in work.workload.pods())) < wanted:
        reason = f"Only {ready} of its {wanted} replicas are still ready."
        judgement = judgement.model_copy(update={"verdict": "fail", "reason": reason})
    detail = f"Verdict: {judgement.verdict}. {judgement.reason}"
    return StepResult(status="done" if judgement.verdict == "pass" else "failed", detail=detail, judgement=judgement)


def _watch(work: _Work) -> Judgement:
    """A drill's fault spoils what the real judge measures, and no request of a user."""
    order, endpoint = work.order, work.order.endpoint
    assert order.canary is not None
    if order.percent and (
        missed := fault_on_the_way(endpoint, order.canary, order.percent, work.api_key)
        or silence(endpoint, work.workload.pods, order.canary, order.users_per_second)
    ):
        return missed
    if order.fault == "errors":
        lost = endpoint.probe.model_copy(update={"path": f"/slackwater-drill{endpoint.probe.path}"})
        endpoint = endpoint.model_copy(update={"probe": lost})
    return watch_canary(
        endpoint,
        work.workload.pods,
        order.canary,
        rtt_ms=order.rtt_ms + (endpoint.slo.p95_ms if order.fault == "slow" else 0),
        prometheus_url=None if order.fault else order.prometheus_url,
        api_key=work.api_key,
        hold_seconds=order.hold_seconds,
        site=order.site,
    )


def _drain(work: _Work) -> StepResult:
    """Unready does not mean idle, so every running pod is asked. One that cannot say gets the whole time."""
    order, quiet = work.order, 0
    while True:
        replicas = work.workload.pods()
        nodes = tuple(sorted({one.node for one in replicas if one.node}))
        counts = [in_flight(one.url, order.endpoint.probe) for one in replicas if one.url and _is_running(one)]
        quiet = quiet + 1 if all(count == 0 for count in counts) else 0
        if quiet >= _QUIET_LOOKS or not counts:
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


def _drain_nodes(work: _Work) -> StepResult:
    order = work.order
    nodes = cordons.cordon(work.cluster, order.nodes)
    stayed = cordons.evict(work.cluster, nodes, order.spared, min(order.deadline, order.pause_at or order.deadline))
    left = f" These pods stay: {', '.join(stayed[:10])}{' and more' if stayed[10:] else ''}." if stayed else ""
    return StepResult(status="done", detail=f"Cordoned and drained {len(nodes)} nodes.{left}")


def _uncordon(work: _Work) -> StepResult:
    return StepResult(status="done", detail=f"Uncordoned {len(cordons.uncordon(work.cluster))} nodes.")


_ACTIONS: dict[Action, Callable[[_Work], StepResult]] = {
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
