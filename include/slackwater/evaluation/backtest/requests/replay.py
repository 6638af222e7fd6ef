"""Replica counts under Slackwater's autoscaler and two simple baselines, with their cost and missed requests."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.demand import (
    HOUR,
    MINUTE,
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

    gpu_hours: float
    saved: float
    saved_with_starts_billed: float
    """The saving if each replica were also billed for the step before its first."""
    cold_share: float
    """Requests that arrived in a step with no replica serving."""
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
    """The requested, and so billed, replicas in each step, by method."""
    causes: list[str]

    def serving(self, method: str) -> Ints:
        """The replicas whose cold start is over. Its first step passes before the step that requests the replica."""
        asked, lead = self.replicas[method].astype(np.float64), self.rule.lead(self.trace.demand.step)
        return np.fmin(asked, recent(asked, lead - 1, "min") if lead > 1 else asked).astype(np.int64)

    def outcome(self, method: str) -> ScalingOutcome:
        asked, serving, demand = self.replicas[method], self.serving(method), self.trace.demand
        requests, always = np.nan_to_num(demand.requests), self.rule.most * len(demand)
        starts = int(np.maximum(np.diff(asked), 0).sum())
        return ScalingOutcome(
            gpu_hours=float(asked.sum() * self.gpus * demand.step / HOUR),
            saved=float(1 - asked.sum() / always),
            saved_with_starts_billed=float(1 - (asked.sum() + starts) / always),
            cold_share=float(requests[serving == 0].sum() / requests.sum()),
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
    rule = replace(rule, requests_per_second=capacity / demand.step)
    memory, present, ours, causes = ScalerMemory().adopting(rule.most), ScalingInputs(), [], []
    for outlook in outlooks(rule, demand):
        choice = choose(rule, outlook, present, memory)
        memory = choice.memory
        ours.append(choice.replicas)
        causes.append(choice.cause)
    plain = {"idle_timer": _idle_timer(demand, rule), "last_step": _last_step(demand, rule, capacity)}
    replicas = {method: np.array(counts, np.int64) for method, counts in (plain | {OURS: np.array(ours)}).items()}
    return ScalingReplay(trace, rule, gpus, capacity, replicas, causes)


def _idle_timer(demand: RequestSeries, rule: ScalingRule) -> Floats:
    idle = recent(demand.requests, demand.steps(_IDLE_SECONDS), "max") == 0
    return np.where(idle, rule.least, rule.most).astype(np.float64)


def _last_step(demand: RequestSeries, rule: ScalingRule, capacity: float) -> Floats:
    wanted = np.ceil(_HEADROOM * shifted(last_known(demand.requests), 1) / capacity)
    return np.asarray(np.clip(np.nan_to_num(wanted, nan=rule.most), max(rule.least, 1), rule.most))
