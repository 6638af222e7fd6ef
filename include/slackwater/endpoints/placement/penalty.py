"""What one move costs: running twice while it lasts, egress, and the slower tail that users see meanwhile."""

from dataclasses import dataclass
from datetime import timedelta
from statistics import median

from slackwater.config import Fleet, Policy
from slackwater.endpoints.hardware import Fit
from slackwater.endpoints.migration.records import Migration, MoveClass
from slackwater.endpoints.placement.history import MoveHistory

USUAL_WARMUP = timedelta(minutes=5)
USUAL_TAIL = 0.1
"""The share of its SLO that a move adds to an endpoint's p95, until that has been measured."""
_STEP = timedelta(minutes=1)
"""For one shift of traffic and its verdict, and for the drain."""
_REMEMBERED = 5
_MAX_LATENCY_PER_COST = 10


@dataclass(frozen=True, slots=True)
class Transit:
    """One way."""

    duration: timedelta
    """From the decision until the source is scaled down."""
    warmup: timedelta
    is_measured: bool
    egress_usd: float
    tail_usd: float


def transit(fleet: Fleet, policy: Policy, standing: MoveHistory, move_class: MoveClass, site: str, fit: Fit) -> Transit:
    """The way to `site`, where one replica at the usual power price is `fit`."""
    endpoint, migration, weights = standing.endpoint, policy.endpoints.migration, policy.endpoints.weights
    measured = _measured_warmup(standing, site)
    warmup = timedelta(seconds=round(measured)) if measured is not None else _modelled_warmup(fleet, standing, fit)
    shifting = _STEP * (len(migration.steps) if move_class == "risky" else 1) + migration.bake
    duration = fleet.transfer_time(endpoint.moving.data_gb) + warmup + shifting + _STEP
    # The weights say how much of its running cost a whole SLO of latency is worth.
    worth = min(weights.latency / weights.cost, _MAX_LATENCY_PER_COST) if weights.cost else _MAX_LATENCY_PER_COST
    running_usd = fit.usd_per_hour * max(standing.replicas, 1) * (shifting / timedelta(hours=1))
    tail_usd = worth * _tail(standing) * running_usd if weights.latency else 0
    return Transit(duration, warmup, measured is not None, endpoint.moving.data_gb * fleet.egress_usd_per_gb, tail_usd)


def _measured_warmup(standing: MoveHistory, site: str) -> float | None:
    seen = [one.warmup_seconds for one in standing.history if one.target == site and one.warmup_seconds is not None]
    return median(seen[:_REMEMBERED]) if seen else standing.cold_starts.get(site)


def _modelled_warmup(fleet: Fleet, standing: MoveHistory, fit: Fit) -> timedelta:
    model = standing.endpoint.model
    download = fleet.transfer_time(model.size_gb) if model and model.size_gb else timedelta(0)
    return download + (USUAL_WARMUP if fit.warmup_seconds is None else timedelta(seconds=round(fit.warmup_seconds)))


def _tail(standing: MoveHistory) -> float:
    seen = [rise for one in standing.moves if (rise := _rise_ms(one)) is not None][:_REMEMBERED]
    return median(seen) / standing.endpoint.slo.p95_ms if seen else USUAL_TAIL


def _rise_ms(migration: Migration) -> float | None:
    """How far the worst p95 of a move lay above the one at which it settled."""
    judged = [line.judgement.p95_ms for line in migration.journal if line.judgement and line.judgement.p95_ms]
    return max(judged) - judged[-1] if len(judged) > 1 else None
