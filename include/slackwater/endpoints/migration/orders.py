"""The order that each step's pod is given."""

from datetime import datetime, timedelta
from typing import Any

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.protocol import StepOrder
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.migration.state_machine import MigrationStep, abandoned_site, tries_of, weights_at
from slackwater.endpoints.store import replicas

_SHORT_STEP = timedelta(minutes=3)
_VERIFY = timedelta(minutes=2)
_STEADY_MINUTES = 5
_ROUTER_WAIT = timedelta(minutes=6)
"""Route 53, the slowest, first waits for a health check and then for its change to be in sync."""


def time_allowed(migration: Migration, step: MigrationStep) -> timedelta:
    """The longest that one try can take, once its pod runs."""
    endpoint, policy = migration.settings.endpoint, migration.settings.policy
    waits = {
        "warm": policy.warm_timeout + policy.canary.timeout,
        "judge": 3 * policy.canary.timeout + policy.bake,
        "drain": policy.drain_timeout,
        "drain-nodes": policy.drain_timeout,
    }
    routing = endpoint.router.settle + _ROUTER_WAIT if endpoint.router else timedelta(0)
    return (waits | {"shift": routing, "restore": routing}).get(step.action, timedelta(0)) + _SHORT_STEP


def order_for(tx: LedgerTransaction, migration: Migration, step: MigrationStep, pause_at: datetime | None) -> StepOrder:
    terms = migration.settings
    began = next((line.started_at for line in tries_of(migration, step)), tx.now)
    waits = {"warm": terms.policy.warm_timeout, "verify": min(terms.policy.warm_timeout, _VERIFY)}
    deadline = began + waits.get(step.name, terms.policy.drain_timeout)
    details = _details(tx, migration, step)
    return StepOrder(
        action=step.action, site=step.site, endpoint=terms.endpoint, deadline=deadline, pause_at=pause_at, **details
    )


def _details(tx: LedgerTransaction, migration: Migration, step: MigrationStep) -> dict[str, Any]:
    terms, before, left = migration.settings, migration.before, abandoned_site(migration)
    is_target = left == migration.target
    site = next((one for one in tx.config.fleet.sites if one.name == step.site), None)
    judged = {"replicas": migration.replicas, "rtt_ms": terms.rtt_ms, "canary": terms.policy.canary}
    match step.action:
        case "provision":
            closed = any(one.cordoned and one.source == step.site for one in moves.unfinished(tx))
            return {"replicas": migration.replicas, "uncordon": closed}
        case "warm":
            return (
                judged
                | {"karpenter": site and site.karpenter}
                | ({"canary": None} if terms.urgent or step.name == "verify" else {})
            )
        case "judge":
            hold = terms.policy.bake.total_seconds() if step.percent == 100 else 0
            users = _users_per_second(tx, migration) * step.percent / 100
            judged |= {"percent": step.percent, "users_per_second": users}
            return judged | {"hold_seconds": hold, "prometheus_url": site and site.prometheus_url, "fault": terms.fault}
        case "shift":
            return {"weights": weights_at(migration, step.percent)}
        case "restore":
            return {"weights": before.weights, "route": before.route}
        case "confirm":
            return {"weights": {left: before.weights.get(left, 0) if is_target else 0}}
        case "scale":
            return {"replicas": before.target_replicas if is_target else 0}
        case "drain-nodes":
            known = replicas.known_endpoints(tx, tx.config.fleet).values()
            return {"nodes": migration.source_nodes, "spared": [(one.kind, one.namespace, one.name) for one in known]}
        case _:
            return {}


def _users_per_second(tx: LedgerTransaction, migration: Migration) -> float:
    """The lowest request rate of the last minutes before the migration began, or 0 if any is unknown."""
    began = migration.started_at
    minutes = demand.minutes_of(tx, migration.endpoint, began - timedelta(minutes=_STEADY_MINUTES + 3))
    counts = [one.requests for one in minutes if one.requests is not None and one.start < began][-_STEADY_MINUTES:]
    return min(counts) / 60 if len(counts) == _STEADY_MINUTES else 0
