"""How many replicas an endpoint should have. The DAG and the backtest both ask here."""

import math
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import format_duration
from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.outlook import ScalingOutlook, ScalingRule
from slackwater.endpoints.autoscaling.records import ScalerMemory
from slackwater.endpoints.hardware import choose_pool, fit_in
from slackwater.endpoints.records import SitePresence
from slackwater.errors import InputError

USUAL_COLD_START = timedelta(minutes=5)
DETECTION_DELAY = timedelta(minutes=1)
"""How long a change in demand may wait for the next round."""


class ScalingInputs(NamedTuple):
    """Live readings that supplement the request history."""

    ready: int = 0
    queued: float = 0
    busy: bool = False
    """Whether a request is running, or has come since the history's last step."""
    woken: int | None = None
    """The replicas that someone has asked for, or 0 for the earlier count."""


class ReplicaFloor(NamedTuple):
    """A minimum replica count, and the reason for it."""

    replicas: int
    cause: str
    reason: str


class ReplicaChoice(NamedTuple):
    replicas: int
    cause: str
    reason: str
    runner_up: str
    memory: ScalerMemory


def rule_for(fleet: Fleet, endpoint: Endpoint, held: SitePresence) -> ScalingRule:
    """The scaling rule at the site of `held`, with its pool's speed and the cold start measured there."""
    scaling, site = endpoint.scaling or Scaling(), fleet.site(held.site)
    pool = next((pool for pool in site.pools if pool.name == held.pool), None)
    try:
        fit = fit_in(endpoint, site, pool, 0) if pool else choose_pool(fleet, endpoint, site)
        speed, warmup = fit.requests_per_second, fit.warmup_seconds
    except InputError:
        speed = warmup = None
    stated = scaling.cold_start.total_seconds() if scaling.cold_start is not None else warmup
    known = (held.cold_start_seconds, stated, USUAL_COLD_START.total_seconds())
    seconds = next(one for one in known if one is not None)
    limits, cold_start = endpoint.replicas, timedelta(seconds=seconds) + DETECTION_DELAY
    return ScalingRule(scaling, limits.min, limits.max, scaling.requests_per_second or speed, cold_start)


def with_proxy(rule: ScalingRule) -> ScalingRule:
    """The rule behind a holding proxy, which starts a wake without waiting for a round."""
    start, limit = max(rule.cold_start - DETECTION_DELAY, timedelta(seconds=1)), rule.scaling.max_wait
    too_slow = f"It takes {format_duration(start)} to start, and its scaling.max_wait is {format_duration(limit)}."
    return replace(rule, held_for=start, stays_because=too_slow if start > limit else None)


def replicas_to_reserve(endpoint: Endpoint) -> int:
    """How many replicas' GPUs to reserve, so that the endpoint can always wake."""
    if (scaling := endpoint.scaling) is None:
        return 0
    enough = max([1, *(window.replicas for window in scaling.calendar)])
    return min(enough if scaling.keep_room is None else scaling.keep_room, endpoint.replicas.max)


def timezone_of(fleet: Fleet, endpoint: Endpoint) -> str:
    return (endpoint.scaling and endpoint.scaling.timezone) or fleet.site(endpoint.home).timezone


def choose(rule: ScalingRule, outlook: ScalingOutlook, present: ScalingInputs, memory: ScalerMemory) -> ReplicaChoice:
    """Take the highest floor, within the endpoint's limits. On a tie, the first gives the reason."""
    demand = _by_demand(rule, outlook, present, memory)
    if outlook.asleep:
        floors, memory = _asleep(outlook, present, demand), memory.model_copy(update={"wanted": ()})
    else:
        floors, memory = _awake(rule, outlook, demand, memory)
    if present.woken is not None:
        floors.append(ReplicaFloor(present.woken or memory.earlier, "woken", "It was asked to stay awake."))
    if rule.least:
        floors.append(ReplicaFloor(rule.least, "least", f"Its replicas.min is {rule.least}."))
    elif rule.stays_because and (outlook.may_wake or not outlook.asleep):
        floors.append(ReplicaFloor(1, "cannot_wake", rule.stays_because))
    best, *others = sorted(floors, key=lambda floor: -floor.replicas)
    replicas = min(best.replicas, rule.most)
    reason = best.reason + (f" Its replicas.max is {rule.most}." if best.replicas > replicas else "")
    return ReplicaChoice(replicas, best.cause, reason, _runner_up(best, replicas, others), memory)


def _runner_up(best: ReplicaFloor, replicas: int, others: list[ReplicaFloor]) -> str:
    if best.replicas > replicas:
        return f"{best.replicas}, which is over its limit."
    if other := next((floor for floor in others if floor.replicas < replicas), None):
        return f"{other.replicas}. {other.reason}"
    if not replicas:
        return "1, which would spare the next request a cold start."
    return f"{replicas - 1}, which {'might be overloaded' if replicas > 1 else 'would risk a cold start'}."


def _asleep(outlook: ScalingOutlook, present: ScalingInputs, demand: ReplicaFloor) -> list[ReplicaFloor]:
    floors = [ReplicaFloor(0, "calendar", "Its calendar says to sleep.")]
    used = present.busy or present.queued or (outlook.just_used and not outlook.blind)
    return [*floors, demand] if outlook.may_wake and used else floors


def _awake(
    rule: ScalingRule, outlook: ScalingOutlook, demand: ReplicaFloor, memory: ScalerMemory
) -> tuple[list[ReplicaFloor], ScalerMemory]:
    floors, replicas = [demand], min(demand.replicas, rule.most)
    if outlook.floor:
        floors.append(ReplicaFloor(outlook.floor, "calendar", f"Its calendar asks for {outlook.floor}."))
    if outlook.waking:
        floors.append(ReplicaFloor(memory.earlier, "calendar", "Its sleep on the calendar is over."))
    if outlook.usual_start and not replicas:
        count = max(memory.earlier, _whole(outlook.with_margin))
        floors.append(ReplicaFloor(count, "warm_up", "Its traffic usually begins about now."))
    since = outlook.epoch - max(rule.scaling.scale_down_after, rule.cold_start).total_seconds()
    wanted = tuple(one for one in memory.wanted if since < one[0] <= outlook.epoch) if replicas else ()
    if wanted:
        most = max(count for _, count in wanted)
        floors.append(ReplicaFloor(most, "settling", f"It needed {most} a short while ago."))
    if replicas > 1:
        wanted += ((outlook.epoch, replicas),)
    if demand.cause == "no_metrics":
        restored = memory.earlier if outlook.waking else 0
        return floors, ScalerMemory(earlier=memory.earlier, by_demand=memory.by_demand or restored, wanted=wanted)
    earlier = replicas if demand.cause == "forecast" and not outlook.waking else memory.earlier
    return floors, ScalerMemory(earlier=earlier, by_demand=replicas, wanted=wanted)


def _by_demand(
    rule: ScalingRule, outlook: ScalingOutlook, present: ScalingInputs, memory: ScalerMemory
) -> ReplicaFloor:
    busy = present.busy or present.queued > 0
    if not busy and (outlook.blind or (outlook.unseen and memory.by_demand)):
        # Without a gateway, no metrics is what zero replicas look like. With one, requests may be going unseen.
        count = memory.by_demand or (memory.earlier if rule.scaling.gateway else 0)
        return ReplicaFloor(count, "no_metrics", "Its requests are not known, which is never taken for idle.")
    if not (busy or outlook.just_used or outlook.likely or outlook.outage):
        return ReplicaFloor(0, "idle", _why_idle(rule, outlook))
    floors = [_by_load(outlook, memory)]
    if outlook.unseen or not memory.by_demand:
        count = max(memory.earlier, memory.by_demand)
        floors.insert(0, ReplicaFloor(count, "requests", "Requests have come, or have become likely."))
    # Counted from the ready replicas, so that those still loading are not asked for again.
    if extra := min(int(present.queued / rule.scaling.queue_per_replica), max(present.ready, 1)):
        floors.append(ReplicaFloor(present.ready + extra, "queue", f"{present.queued:.0f} requests are waiting."))
    return max(floors, key=lambda floor: floor.replicas)


def _by_load(outlook: ScalingOutlook, memory: ScalerMemory) -> ReplicaFloor:
    if math.isnan(outlook.with_margin):
        return ReplicaFloor(memory.earlier, "in_use", "It is in use, or may soon be.")
    reason = f"Its load is forecast at {outlook.expected:.2f} replicas, and {outlook.with_margin:.2f} with a margin."
    outage = " Its traffic has stopped suddenly, and is expected back." if outlook.outage else ""
    return ReplicaFloor(max(_whole(outlook.with_margin), 1), "forecast", reason + outage)


def _whole(load: float) -> int:
    return 0 if math.isnan(load) else math.ceil(load - 1e-6)


def _why_idle(rule: ScalingRule, outlook: ScalingOutlook) -> str:
    if rule.scaling.idle_after or rule.least:
        return "No request has come lately."
    return f"It is idle, and the chance of a request in the next step is {outlook.chance:.1%}."
