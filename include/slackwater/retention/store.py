"""Delete what the policy no longer keeps. Each step is a short transaction, so that admissions barely wait."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, delete, select, update

from slackwater.batch.ledger.store.pod_power import prune_power
from slackwater.common.times import to_epoch
from slackwater.config import Fleet, Policy
from slackwater.endpoints.autoscaling.store import prune_demand
from slackwater.endpoints.store.replicas import known_endpoints
from slackwater.endpoints.store.retention import expired_decisions, expired_migrations, expired_rows
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.events import open_sources, replace_events
from slackwater.signals.store.forecasts import KEPT
from slackwater.signals.store.series import of_series
from slackwater.store import Database, Transaction, schema
from slackwater.store.rate_limits import RateLimiter

EVERY = timedelta(hours=1)
_BATCH = 5_000


def prune_if_due(store: Database, fleet: Fleet, policy: Policy, now: datetime) -> dict[str, int]:
    """Prune at most once an hour, however often it is called. Returns the rows deleted from each table."""
    _withdraw_orphaned_events(store, fleet, now)
    if RateLimiter(store).acquire("retention", now.timestamp(), EVERY.total_seconds(), max_wait=0):
        return {}
    return prune(store, fleet, policy, now)


def prune(store: Database, fleet: Fleet, policy: Policy, now: datetime) -> dict[str, int]:
    keep, names = policy.retention, [entry.name for entry in fleet.feeds]
    deleted = Counter(signals=_old_signals(store, now - keep.signals))
    deleted += _old_decisions(store, now - keep.decisions) + _old_jobs(store, now - keep.jobs)
    deleted.update(prune_power(store, fleet, now))
    deleted += _old_of_endpoints(store, fleet, policy, now)
    expired = {
        schema.grid_events: schema.grid_events.c.ends_at < now - keep.signals,
        schema.controls.endpoint_loads: schema.controls.endpoint_loads.c.ends_at < now - keep.jobs,
        schema.billing.foreign_loads: schema.billing.foreign_loads.c.ends_at < now - keep.jobs,
        schema.controls.shifting_pauses: schema.controls.shifting_pauses.c.resumed_at < now - keep.decisions,
        schema.intake.idempotency_keys: schema.intake.idempotency_keys.c.expires_at < now,
        schema.queues.queue_states: schema.queues.queue_states.c.looked_at < now - keep.signals,
        schema.forecasts: schema.forecasts.c.issued_at < to_epoch(now - KEPT),
        schema.forecast_models: schema.forecast_models.c.issued_at < now - keep.signals,
        schema.forecast_errors: schema.forecast_errors.c.scored_at < now - keep.signals,
        schema.feeds: schema.feeds.c.name.not_in(names),
        schema.feed_series: schema.feed_series.c.feed.not_in(names),
    }
    for table, condition in expired.items():
        with store.write() as tx:
            deleted += _delete(tx, table, condition)
    with store.write() as tx:
        _lock_ledger(tx)
        users = [schema.ledger.c.config_id, *_references(schema.configs)]
        unused = (schema.configs.c.id.not_in(select(user).where(user.is_not(None)).distinct()) for user in users)
        deleted += _delete(tx, schema.configs, *unused)
    return dict(+deleted)


def _withdraw_orphaned_events(store: Database, fleet: Fleet, now: datetime) -> None:
    """A feed that has left the fleet can no longer end its own events. Only a feed's source holds a slash."""
    with store.read() as tx:
        orphans = {name for name in open_sources(tx, now) if "/" in name} - {e.source for e in fleet.feeds}
    for source in orphans:
        with store.write() as tx:
            replace_events(tx, source, [], now)


def _old_signals(store: Database, before: datetime) -> int:
    c, count = schema.signals.c, 0
    with store.read() as tx:
        keys = [SeriesKey(*row) for row in tx.execute(select(c.zone, c.signal).distinct())]
    for key in keys:
        old = (of_series(schema.signals, key), c.ends_at < to_epoch(before))
        nth = select(c.ends_at).where(*old).order_by(c.ends_at).offset(_BATCH).limit(1)
        while True:
            with store.write() as tx:
                last = tx.scalar(nth)
                batch = () if last is None else (c.ends_at <= last,)
                count += tx.execute(delete(schema.signals).where(*old, *batch)).rowcount
            if last is None:
                break
    return count


def _old_decisions(store: Database, before: datetime) -> Counter[str]:
    """A job has a receipt only while it is closed, so an open job keeps all its decisions."""
    c = schema.decisions.c
    closed = select(schema.receipts.c.job_id).where(schema.receipts.c.closed_at < before)
    with store.read() as tx:
        ids = tx.scalars(select(c.id).where(c.made_at < before, c.job_id.is_(None) | c.job_id.in_(closed))).all()
    return _delete_in_batches(store, c.id, ids)


def _old_of_endpoints(store: Database, fleet: Fleet, policy: Policy, now: datetime) -> Counter[str]:
    with store.read() as tx:
        known = list(known_endpoints(tx, fleet))
        decisions = expired_decisions(tx, known, now - policy.retention.decisions)
        migrations = expired_migrations(tx, policy, now)
    deleted = _delete_in_batches(store, schema.serving.endpoint_decisions.c.id, decisions)
    deleted += _delete_in_batches(store, schema.serving.migrations.c.id, migrations)
    with store.write() as tx:
        _lock_ledger(tx)
        known = list(known_endpoints(tx, fleet))
        for table, condition in expired_rows(known, policy, now).items():
            deleted += _delete(tx, table, condition)
    with store.write() as tx:
        prune_demand(tx, known, now)
    return deleted


def _delete_in_batches(store: Database, key: Column[Any], ids: Sequence[Any]) -> Counter[str]:
    deleted = Counter[str]()
    for first in range(0, len(ids), _BATCH):
        with store.write() as tx:
            deleted += _delete(tx, key.table, key.in_(ids[first : first + _BATCH]))
    return deleted


def _old_jobs(store: Database, before: datetime) -> Counter[str]:
    deleted = Counter[str]()
    closed = select(schema.receipts.c.job_id).where(schema.receipts.c.closed_at < before).limit(_BATCH // 10)
    while True:
        with store.write() as tx:
            _lock_ledger(tx)
            if not (ids := tx.scalars(closed).all()):
                return deleted
            for column in (*_references(schema.jobs), schema.jobs.c.id):
                deleted += _delete(tx, column.table, column.in_(ids))


def _references(target: Table) -> list[Column[str]]:
    tables = reversed(schema.metadata.sorted_tables)
    return [key.parent for table in tables for key in table.foreign_keys if key.references(target)]


def _lock_ledger(tx: Transaction) -> None:
    tx.execute(update(schema.ledger).values(revision=schema.ledger.c.revision))


def _delete(tx: Transaction, table: Table, *conditions: ColumnElement[bool]) -> Counter[str]:
    return Counter({table.name: tx.execute(delete(table).where(*conditions)).rowcount})
