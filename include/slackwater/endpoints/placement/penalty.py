"""What one move costs: running twice while it lasts, egress, and the slower tail that users see meanwhile."""

from dataclasses import dataclass
from datetime import timedelta
from statistics import median

from slackwater.config import Fleet, Policy
from slackwater.endpoints.hardware import PoolFit
from slackwater.endpoints.migration.records import Migration, MoveClass
from slackwater.endpoints.placement.history import EndpointState

USUAL_WARMUP = timedelta(minutes=5)
USUAL_TAIL = 0.1
"""The share of its SLO that a move adds to an endpoint's p95, until that has been measured."""
_STEP = timedelta(minutes=1)
"""The time assumed for one traffic shift with its verdict, and for the drain."""
_REMEMBERED = 5
_MAX_LATENCY_PER_COST = 10


@dataclass(frozen=True, slots=True)
class MoveCost:
    """The duration and costs of a one-way move."""

    duration: timedelta
    """From the decision until the source is scaled down."""
    warmup: timedelta
    is_measured: bool
    egress_usd: float
    tail_usd: float


def move_cost(
    fleet: Fleet, policy: Policy, state: EndpointState, move_class: MoveClass, site: str, fit: PoolFit
) -> MoveCost:
    """The cost of moving to `site`, where one replica at the usual power price is `fit`."""
    endpoint, migration, weights = state.endpoint, policy.endpoints.migration, policy.endpoints.weights
    measured = _measured_warmup(state, site)
    warmup = timedelta(seconds=round(measured)) if measured is not None else _modelled_warmup(fleet, state, fit)
    shifting = _STEP * (len(migration.steps) if move_class == "risky" else 1) + migration.bake
    duration = fleet.transfer_time(endpoint.moving.data_gb) + warmup + shifting + _STEP
    # The weights say how much of its running cost a whole SLO of latency is worth.
    worth = min(weights.latency / weights.cost, _MAX_LATENCY_PER_COST) if weights.cost else _MAX_LATENCY_PER_COST
    running_usd = fit.usd_per_hour * max(state.replicas, 1) * (shifting / timedelta(hours=1))
    tail_usd = worth * _tail(state) * running_usd if weights.latency else 0
    return MoveCost(duration, warmup, measured is not None, endpoint.moving.data_gb * fleet.egress_usd_per_gb, tail_usd)


def _measured_warmup(state: EndpointState, site: str) -> float | None:
    seen = [one.warmup_seconds for one in state.history if one.target == site and one.warmup_seconds is not None]
    return median(seen[:_REMEMBERED]) if seen else state.cold_starts.get(site)


def _modelled_warmup(fleet: Fleet, state: EndpointState, fit: PoolFit) -> timedelta:
    model = state.endpoint.model
    download = fleet.transfer_time(model.size_gb) if model and model.size_gb else timedelta(0)
    return download + (USUAL_WARMUP if fit.warmup_seconds is None else timedelta(seconds=round(fit.warmup_seconds)))


def _tail(state: EndpointState) -> float:
    seen = [rise for one in state.moves if (rise := _rise_ms(one)) is not None][:_REMEMBERED]
    return median(seen) / state.endpoint.slo.p95_ms if seen else USUAL_TAIL


def _rise_ms(migration: Migration) -> float | None:
    """How far the worst p95 of a move lay above the one at which it settled."""
    judged = [line.judgement.p95_ms for line in migration.journal if line.judgement and line.judgement.p95_ms]
    return max(judged) - judged[-1] if len(judged) > 1 else None
