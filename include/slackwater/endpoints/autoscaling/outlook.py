"""What the calendar and the earlier requests say about a step, before it begins."""

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from slackwater.config.scaling import Scaling
from slackwater.endpoints.autoscaling.arrivals import activity, request_chance, usual_start, waiting_per_start
from slackwater.endpoints.autoscaling.calendar import windows_at
from slackwater.endpoints.autoscaling.demand import (
    HOUR,
    MINUTE,
    REFIT,
    Floats,
    RequestSeries,
    history_start,
    recent,
    shifted,
)
from slackwater.endpoints.autoscaling.load import LoadForecast, forecast_load

_LONGEST_LEAD = 6 * HOUR
_QUIET = 30 * MINUTE
_BLIND_AFTER = 3 * MINUTE
_IDLE_EVIDENCE = 10 * MINUTE


@dataclass(frozen=True, slots=True)
class ScalingRule:
    """The settings and limits that an endpoint's replica count is chosen under."""

    scaling: Scaling
    least: int
    most: int
    requests_per_second: float | None
    """The throughput of one replica. Without it there is no load forecast."""
    cold_start: timedelta
    """From a request that finds no replica until one serves."""
    held_for: timedelta | None = None
    """How long a request waits in the proxy for a start. None if nothing holds requests."""
    stays_because: str | None = None
    """Why the last replica must stay even when idle, if it must."""

    def lead(self, step: int) -> int:
        """How many steps a decision must provide for."""
        return max(math.ceil(min(self.cold_start.total_seconds(), _LONGEST_LEAD) / step), 1)


class ScalingOutlook(NamedTuple):
    """The forecasts and calendar facts for one step."""

    epoch: int
    unseen: bool
    """Whether the last step's requests are unknown."""
    blind: bool
    """Whether requests have been unknown for several minutes."""
    just_used: bool
    """Whether a request came so lately that it cannot be idle, or too little has been seen to tell."""
    chance: float
    """The probability of a request in a step."""
    likely: bool
    usual_start: bool
    expected: float
    """The expected load in replicas, like `with_margin`. NaN without a forecast."""
    with_margin: float
    outage: bool
    floor: int
    """The minimum replicas that the calendar asks for."""
    asleep: bool
    may_wake: bool
    """Whether requests may wake it while it is asleep."""
    waking: bool
    """Whether a sleep on the calendar is ending, or has just ended."""


def next_outlook(rule: ScalingRule, demand: RequestSeries) -> ScalingOutlook:
    """The outlook for the step that follows the history."""
    return outlooks(rule, replace(demand, requests=np.append(demand.requests, np.nan)), len(demand))[0]


def outlooks(rule: ScalingRule, demand: RequestSeries, first: int = 0) -> list[ScalingOutlook]:
    """The outlook for each step from `first` on, each using only the steps before it."""
    found: list[ScalingOutlook] = []
    while first < len(demand):
        epoch = demand.start + first * demand.step
        fitted_at = epoch - epoch % REFIT
        start, end = demand.index(history_start(epoch)), min(demand.index(fitted_at + REFIT), len(demand))
        history = demand.between(start, end)
        found += _until_next_fit(rule, history, history.index(fitted_at), first - start)
        first = end
    return found


def _until_next_fit(rule: ScalingRule, demand: RequestSeries, learnt_to: int, first: int) -> list[ScalingOutlook]:
    scaling, active, lead = rule.scaling, activity(demand), rule.lead(demand.step)
    ahead = lead if scaling.warm_ahead else 1
    idle_after = scaling.idle_after.total_seconds() if scaling.idle_after else 0
    # A replica that a request has started stays long enough to serve that request, or else its retry.
    start = demand.steps(min(rule.held_for.total_seconds(), _LONGEST_LEAD)) if rule.held_for else lead
    stay = max(demand.steps(idle_after), start if rule.held_for else 2 * lead - 1)
    seen = shifted(np.cumsum(~np.isnan(active), dtype=np.float64), 1, 0)
    just_used = (recent(active, stay, "max") > 0) | (seen < demand.steps(idle_after or _IDLE_EVIDENCE))
    chance, starts = np.zeros(len(demand)), np.zeros(len(demand), bool)
    if not rule.least and not idle_after:
        chance = request_chance(demand, learnt_to, ahead)
    if not rule.least and scaling.warm_ahead:
        starts = usual_start(demand, lead, min(idle_after or _QUIET, _QUIET))
    likely = chance > _chance_worth_staying_for(scaling, demand, learnt_to, start, seen)
    unseen, blind = (np.isnan(recent(active, steps, "max")) for steps in (1, demand.steps(_BLIND_AFTER)))
    by_requests = [demand.epochs, unseen, blind, just_used, chance, likely, starts]
    by_requests += _load(rule, demand, learnt_to, ahead)
    columns = [column[first:] for column in by_requests] + _by_calendar(rule, demand.between(first, len(demand)), ahead)
    return [ScalingOutlook(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _chance_worth_staying_for(
    scaling: Scaling, demand: RequestSeries, learnt_to: int, start: int, seen: Floats
) -> Floats | float:
    if scaling.wait_per_hour_saved is None:
        return -math.expm1(-demand.step / scaling.patience.total_seconds())
    # A step asleep is saved if no request comes. If one does, it is billed for the start, and requests wait.
    accepted = scaling.wait_per_hour_saved.total_seconds() / HOUR
    # By the rule of three, `seen` steps cannot show that a chance is below 3 / seen.
    return accepted / (accepted + waiting_per_start(demand, learnt_to, start)) - 3 / (seen + 1)


def _load(rule: ScalingRule, demand: RequestSeries, learnt_to: int, lead: int) -> LoadForecast:
    if rule.requests_per_second is None or rule.most == 1:
        unknown = np.full(len(demand), np.nan)
        return LoadForecast(unknown, unknown, np.zeros(len(demand), bool))
    per_replica = rule.requests_per_second * demand.step
    return forecast_load(demand, per_replica, learnt_to, lead, rule.scaling.overload_share, rule.most)


def _by_calendar(rule: ScalingRule, demand: RequestSeries, ahead: int) -> list[Floats]:
    scaling = rule.scaling
    behind = demand.steps((scaling.idle_after or scaling.patience).total_seconds())
    epochs = demand.start + demand.step * np.arange(-behind, len(demand) + ahead, dtype=np.int64)
    index = windows_at(scaling, epochs, demand.timezone)
    replicas = np.array([*(window.replicas for window in scaling.calendar), -1], np.float64)[index]
    may_wake = np.array([*(window.wake_on_requests for window in scaling.calendar), True])[index]
    sleeps, now, coming = (replicas == 0).astype(np.float64), slice(behind, -ahead), slice(behind + ahead, None)
    asleep = recent(sleeps, ahead, "min")[coming] > 0
    waking = ~asleep & (sleeps[now] + recent(sleeps, behind, "max")[now] > 0)
    floor = np.maximum(recent(replicas, ahead, "max")[coming], 0).astype(np.int64)
    return [floor, asleep, may_wake[now], waking]
