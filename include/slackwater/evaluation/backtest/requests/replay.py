"""Replica counts under Slackwater's autoscaler and two simple baselines, with their cost and what requests meet."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.demand import (
    HOUR,
    MINUTE,
    Flags,
    Floats,
    Ints,
    RequestSeries,
    last_known,
    recent,
    shifted,
)
from slackwater.endpoints.autoscaling.outlook import ScalingRule, outlooks
from slackwater.endpoints.autoscaling.records import ScalerMemory
from slackwater.endpoints.autoscaling.replicas import ScalingInputs, choose
from slackwater.evaluation.backtest.requests.traces import RequestTrace

OURS = "slackwater"
TITLES = {"idle_timer": "10-minute idle timer", "last_step": "Last step's load plus 15%", OURS: "Slackwater"}
USUAL_REPLICAS = 10
_IDLE_SECONDS, _HEADROOM = 10 * MINUTE, 1.15


class ScalingOutcome(NamedTuple):
    """One method's results. Shares are of all requests; savings are against running the maximum replicas throughout."""

    billed_gpu_hours: float
    """Each replica is billed from the step in which its start begins."""
    saved_with_starts_billed: float
    gpu_hours: float
    """Like `saved`, this leaves out the first step of each start."""
    saved: float
    cold_share: float
    """Requests that arrived in a step with no replica serving. They wait, or are lost."""
    lost_share: float
    """Requests that could not be held until a replica served."""
    mean_wait_s: float
    """The mean wait of the requests that were held, each counted from the beginning of its step."""
    longest_wait_s: float
    over_capacity_share: float
    """Requests beyond the serving replicas' capacity, including those of `cold_share`."""
    cold_starts: int
    """Scale-ups from zero replicas."""
    replica_starts: int


@dataclass(frozen=True)
class ScalingReplay:
    trace: RequestTrace
    rule: ScalingRule
    gpus: int
    """GPUs per replica."""
    capacity: float
    """Requests that one replica serves in a step."""
    replicas: dict[str, Ints]
    """The requested replicas in each step, by method."""
    causes: list[str]
    refuses: Flags
    """The steps of a scheduled sleep that requests do not end."""

    def serving(self, method: str) -> Ints:
        """The replicas whose cold start is over. Its first step passes before the step that requests the replica."""
        asked, lead = self.replicas[method].astype(np.float64), self.rule.lead(self.trace.demand.step)
        return np.fmin(asked, recent(asked, lead - 1, "min") if lead > 1 else asked).astype(np.int64)

    def billed(self, method: str) -> Ints:
        """The replicas that are paid for: the requested ones, and those in the first step of their start."""
        asked = self.replicas[method]
        return np.asarray(np.maximum(asked, np.append(asked[1:], 0)))

    def waits(self, method: str) -> Floats:
        """The seconds from each step's beginning until a replica serves, or until the trace ends."""
        steps, served = np.arange(len(self.trace.demand)), self.serving(method) > 0
        next_served = np.minimum.accumulate(np.where(served, steps, len(steps))[::-1])[::-1]
        return ((next_served - steps) * self.trace.demand.step).astype(np.float64)

    def held(self, method: str) -> Floats:
        """The requests of each step that wait in the proxy and are then served, within the limits of one pod."""
        scaling, waits = self.rule.scaling, self.waits(method)
        can_wait = (waits > 0) & (waits <= scaling.max_wait.total_seconds()) & ~(self.refuses & (method == OURS))
        arriving = np.where(can_wait, np.nan_to_num(self.trace.demand.requests), 0)
        total = np.cumsum(arriving)
        ahead = total - arriving - np.maximum.accumulate(np.where(waits == 0, total, 0))
        return np.asarray(np.clip(scaling.hold.max_requests - ahead, 0, arriving))

    def outcome(self, method: str) -> ScalingOutcome:
        asked, serving, demand = self.replicas[method], self.serving(method), self.trace.demand
        requests, always = np.nan_to_num(demand.requests), self.rule.most * len(demand)
        starts = int(np.maximum(np.diff(asked), 0).sum())
        billed, waits, held = self.billed(method), self.waits(method), self.held(method)
        return ScalingOutcome(
            billed_gpu_hours=float(billed.sum() * self.gpus * demand.step / HOUR),
            saved_with_starts_billed=float(1 - billed.sum() / always),
            gpu_hours=float(asked.sum() * self.gpus * demand.step / HOUR),
            saved=float(1 - asked.sum() / always),
            cold_share=float(requests[serving == 0].sum() / requests.sum()),
            lost_share=float((requests - held)[serving == 0].sum() / requests.sum()),
            mean_wait_s=float(held @ waits / held.sum()) if held.any() else 0,
            longest_wait_s=float(waits[held > 0].max(initial=0)),
            over_capacity_share=float(np.maximum(requests - serving * self.capacity, 0).sum() / requests.sum()),
            cold_starts=int(((asked[:-1] == 0) & (asked[1:] > 0)).sum()),
            replica_starts=starts,
        )

    def summary(self) -> dict[str, Any]:
        demand, rule = self.trace.demand, self.rule
        return {
            "step_s": demand.step,
            "steps": len(demand),
            "unknown_steps": int(np.isnan(demand.requests).sum()),
            "requests": float(np.nansum(demand.requests)),
            "min_replicas": rule.least,
            "max_replicas": rule.most,
            "requests_per_replica_step": self.capacity,
            "cold_start_steps": rule.lead(demand.step),
            "always_on_gpu_hours": rule.most * self.gpus * len(demand) * demand.step / HOUR,
            **{method: self.outcome(method)._asdict() for method in TITLES},
        }


def usual_rule(demand: RequestSeries) -> ScalingRule:
    """The rule when no endpoint is named: one replica if most steps are empty, else ten; a cold start of one step."""
    sparse = 2 * (demand.requests > 0).sum() < len(demand)
    return ScalingRule(Scaling(), 0, 1 if sparse else USUAL_REPLICAS, None, timedelta(seconds=demand.step))


def replay(trace: RequestTrace, rule: ScalingRule, gpus: int = 1) -> ScalingReplay:
    """Replay from the maximum replicas. If the rule has no throughput, that maximum just serves the trace's peak."""
    demand = trace.demand
    speed = rule.requests_per_second
    capacity = speed * demand.step if speed else float(np.nanmax(demand.requests)) / rule.most
    rule = replace(rule, requests_per_second=capacity / demand.step, held_for=rule.cold_start)
    memory, present, ours, causes = ScalerMemory().adopting(rule.most), ScalingInputs(), [], []
    for outlook in (steps := outlooks(rule, demand)):
        choice = choose(rule, outlook, present, memory)
        memory = choice.memory
        ours.append(choice.replicas)
        causes.append(choice.cause)
    plain = {"idle_timer": idle_timer(demand, rule), "last_step": _last_step(demand, rule, capacity)}
    replicas = {method: np.array(counts, np.int64) for method, counts in (plain | {OURS: np.array(ours)}).items()}
    refuses = np.array([one.asleep and not one.may_wake for one in steps])
    return ScalingReplay(trace, rule, gpus, capacity, replicas, causes, refuses)


def idle_timer(demand: RequestSeries, rule: ScalingRule, seconds: int = _IDLE_SECONDS) -> Floats:
    """All replicas until so long after a request, and at least until that request has been served."""
    idle = recent(demand.requests, max(demand.steps(seconds), rule.lead(demand.step)), "max") == 0
    return np.where(idle, rule.least, rule.most).astype(np.float64)


def _last_step(demand: RequestSeries, rule: ScalingRule, capacity: float) -> Floats:
    wanted = np.ceil(_HEADROOM * shifted(last_known(demand.requests), 1) / capacity)
    return np.asarray(np.clip(np.nan_to_num(wanted, nan=rule.most), max(rule.least, 1), rule.most))
