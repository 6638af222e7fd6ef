"""Which stored rows on endpoints have expired. Where an endpoint serves and belongs never changes by deleting them."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import ColumnElement, Table, func, select

from slackwater.config import Policy
from slackwater.endpoints.migration.records import Migration
from slackwater.endpoints.placement import store as watch
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX
from slackwater.store import Transaction
from slackwater.store.schema.serving import endpoint_decisions, endpoint_sites, found_endpoints, migrations
from slackwater.store.schema.watch import move_orders, unshed_loads


def expired_rows(known: Collection[str], policy: Policy, now: datetime) -> dict[Table, ColumnElement[bool]]:
    """The condition for expired rows in each of the small tables. `known` names the fleet's current endpoints."""
    before, s, f = now - policy.retention.jobs, endpoint_sites.c, found_endpoints.c
    in_use = s.endpoint.in_(known) | s.endpoint.in_(select(migrations.c.endpoint).where(migrations.c.unfinished))
    in_use |= (s.booked > 0) | (s.kept > 0) | s.is_origin
    return {
        endpoint_sites: ~in_use & (s.observed_at.is_(None) | (s.observed_at < before)),
        found_endpoints: f.name.not_in(known) & (f.seen_at < before),
        move_orders: move_orders.c.made_at < now - watch.KEPT,
        unshed_loads: unshed_loads.c.seen_at < now - watch.KEPT,
    }


def expired_decisions(tx: Transaction, known: Collection[str], before: datetime) -> list[int]:
    """The ids of expired decisions. A current endpoint keeps its last decision on each topic."""
    c = endpoint_decisions.c
    last = select(func.max(c.id)).where(c.endpoint.in_(known)).group_by(c.endpoint, c.topic)
    return list(tx.scalars(select(c.id).where(c.confirmed_at < before, c.id.not_in(last))))


def expired_migrations(tx: Transaction, policy: Policy, now: datetime) -> list[str]:
    """The ids of expired migrations. The last of each kind stays, even for a removed endpoint, which may return."""
    c, rules = migrations.c, policy.endpoints.watch
    before = now - max(policy.retention.jobs, rules.cool_down, rules.rollback_cool_down)
    old = select(c.migration).where(c.started_at < before, ~c.unfinished).order_by(c.number.desc())
    kinds, expired = set(), []
    for one in map(Migration.model_validate_json, tx.scalars(old)):
        kind = (one.endpoint, one.state, one.target, one.run_id.startswith(AUTOMATIC_RUN_PREFIX), one.drill is None)
        if kind in kinds and (one.ended_at or one.started_at) < before:
            expired.append(one.id)
        kinds.add(kind)
    return expired
