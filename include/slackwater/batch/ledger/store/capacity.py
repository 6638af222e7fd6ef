"""Queries on what takes capacity beside jobs: power limits, endpoints' replicas and the state of each pool's nodes."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import bindparam, select

from slackwater.kube.state import PoolState
from slackwater.planner.model import EndpointHold, PowerLimit
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import grid_events, pool_states
from slackwater.store.schema.serving import endpoint_sites

_e = grid_events.c
_POWER_LIMITS = (
    select(_e.site, _e.starts_at, _e.ends_at, _e.limit_kw)
    .where(_e.ends_at > bindparam("now"), _e.limit_kw.is_not(None))
    .order_by(_e.starts_at, _e.site, _e.limit_kw)
)


def announced_limits(tx: Transaction, now: datetime) -> list[PowerLimit]:
    """The power limits of the grid events that have not ended."""
    return [PowerLimit(*row) for row in tx.execute(_POWER_LIMITS, {"now": now})]


def save_pool_states(tx: Transaction, site: str, states: Mapping[str, PoolState], now: datetime) -> None:
    rows = [{"pool": pool, "state": state.model_dump_json()} for pool, state in states.items()]
    upsert(tx, pool_states, [row | {"site": site, "observed_at": now} for row in rows])


def pool_states_since(tx: Transaction, since: datetime) -> dict[tuple[str, str], PoolState]:
    c = pool_states.c
    rows = tx.execute(select(c.site, c.pool, c.state).where(c.observed_at >= since))
    return {(site, pool): PoolState.model_validate_json(text) for site, pool, text in rows}


def endpoint_replicas(tx: Transaction) -> list[tuple[EndpointHold, int]]:
    """Each endpoint's booked replicas at each site, with the number of replicas that capacity is kept for."""
    c = endpoint_sites.c
    rows = tx.execute(select(c.endpoint, c.site, c.pool, c.gpus, c.booked, c.kept).order_by(c.endpoint, c.site))
    return [(EndpointHold(row.endpoint, row.site, row.pool or "", row.gpus, row.booked), row.kept) for row in rows]
