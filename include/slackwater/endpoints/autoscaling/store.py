"""Stored demand: each endpoint's requests by the minute, its cold starts, its wake and the state of its scaling."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import chain

import numpy as np
from sqlalchemy import BigInteger, delete, func, select, type_coerce

from slackwater.common.times import from_epoch, to_epoch
from slackwater.endpoints.autoscaling.demand import MINUTE, RequestSeries, history_start
from slackwater.endpoints.autoscaling.records import ColdStart, ScalingState, TrafficMinute, Wake
from slackwater.endpoints.store.replicas import save_cold_start
from slackwater.store import Transaction
from slackwater.store.database import insert_into, upsert
from slackwater.store.schema.demand import cold_starts, endpoint_minutes, scaling_states, wakes

KEPT = timedelta(days=35)
_m = endpoint_minutes.c
_FIGURES = TrafficMinute._fields[1:]


def save_minutes(tx: Transaction, endpoint: str, minutes: Iterable[TrafficMinute]) -> None:
    """Upsert the minutes. An unknown figure does not overwrite a stored one."""
    rows = [dict(zip(_m.keys(), (endpoint, *minute), strict=True)) for minute in minutes]
    if rows:
        insert = insert_into(tx, endpoint_minutes)
        changes = {name: func.coalesce(insert.excluded[name], _m[name]) for name in _FIGURES}
        tx.execute(insert.on_conflict_do_update(index_elements=["endpoint", "starts_at"], set_=changes), rows)


def minutes_of(tx: Transaction, endpoint: str, since: datetime) -> list[TrafficMinute]:
    """The stored minutes, oldest first. Minutes with no data are absent."""
    query = select(_m.starts_at, *(_m[name] for name in _FIGURES)).where(_m.endpoint == endpoint, _m.starts_at >= since)
    return [TrafficMinute(*row) for row in tx.execute(query.order_by(_m.starts_at))]


def last_minute(tx: Transaction, endpoint: str) -> TrafficMinute | None:
    """The latest stored minute, which may be old: check its `start`."""
    start = tx.scalar(select(func.max(_m.starts_at)).where(_m.endpoint == endpoint))
    return minutes_of(tx, endpoint, start)[0] if start else None


def demand_before(tx: Transaction, endpoint: str, now: datetime, timezone: str) -> RequestSeries:
    """The history that the sizing rule takes, up to the minute that holds `now`."""
    end = to_epoch(now) // MINUTE * MINUTE
    span = _m.starts_at >= from_epoch(history_start(end)), _m.starts_at < from_epoch(end)
    query = select(type_coerce(_m.starts_at, BigInteger), _m.requests).where(_m.endpoint == endpoint, *span)
    rows = tx.execute(query.where(_m.requests.is_not(None))).all()
    epochs, counts = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 2).T
    start = int(epochs.min(initial=end))
    requests = np.full((end - start) // MINUTE, np.nan)
    requests[((epochs - start) // MINUTE).astype(np.int64)] = counts
    return RequestSeries(start, MINUTE, requests, timezone)


def add_cold_start(tx: Transaction, start: ColdStart) -> None:
    """Record a cold start and update the site's estimate. Idempotent for each pod."""
    insert = insert_into(tx, cold_starts).values(start._asdict()).on_conflict_do_nothing()
    if tx.execute(insert.returning(cold_starts.c.pod)).first():
        save_cold_start(tx, start.endpoint, start.site, start.seconds)


def cold_starts_of(tx: Transaction, endpoint: str, since: datetime | None = None) -> list[ColdStart]:
    """The endpoint's cold starts, newest first."""
    c = cold_starts.c
    query = select(cold_starts).where(c.endpoint == endpoint, *([c.started_at >= since] if since else []))
    return [ColdStart(*row) for row in tx.execute(query.order_by(c.started_at.desc(), c.pod))]


def save_wake(tx: Transaction, wake: Wake) -> None:
    upsert(tx, wakes, [wake._asdict()])


def wake_of(tx: Transaction, endpoint: str) -> Wake | None:
    """The endpoint's latest wake request, which may have expired."""
    row = tx.execute(select(wakes).where(wakes.c.endpoint == endpoint)).first()
    return Wake(*row) if row else None


def save_state(tx: Transaction, endpoint: str, state: ScalingState) -> None:
    upsert(tx, scaling_states, [{"endpoint": endpoint, "state": state.model_dump_json()}])


def state_of(tx: Transaction, endpoint: str) -> ScalingState:
    text = tx.scalar(select(scaling_states.c.state).where(scaling_states.c.endpoint == endpoint))
    return ScalingState.model_validate_json(text) if text else ScalingState()


def prune_demand(tx: Transaction, known: Iterable[str], now: datetime) -> None:
    """Deletes what is old, and the scaling state of endpoints that are no longer `known`."""
    for column in (_m.starts_at, cold_starts.c.started_at, wakes.c.until):
        tx.execute(delete(column.table).where(column < now - KEPT))
    tx.execute(delete(scaling_states).where(scaling_states.c.endpoint.not_in(list(known))))
