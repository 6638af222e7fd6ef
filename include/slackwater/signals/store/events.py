"""Stored grid events. A change in the terms ends one row and starts another, so that history is never rewritten."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, and_, delete, func, select, update

from slackwater.signals.events import GridEvent
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import grid_events

_c = grid_events.c
_TERMS = ("zone", "site", "stress", "limit_kw", "surcharge_usd_per_mwh")
_EVENTS = select(
    _c.id, _c.source, _c.reason, _c.starts_at.label("start"), _c.ends_at.label("end"), *(_c[name] for name in _TERMS)
).order_by(_c.starts_at, _c.source, _c.id)


def _events(tx: Transaction, *conditions: ColumnElement[bool]) -> list[GridEvent]:
    return [GridEvent.model_construct(**row._asdict()) for row in tx.execute(_EVENTS.where(*conditions))]


def events_between(tx: Transaction, start: datetime, end: datetime) -> list[GridEvent]:
    """Every event that overlaps [start, end)."""
    return _events(tx, _c.ends_at > start, _c.starts_at < end)


def surcharges_since(tx: Transaction, since: datetime) -> list[GridEvent]:
    return _events(tx, _c.ends_at > since, _c.surcharge_usd_per_mwh > 0)


def open_sources(tx: Transaction, now: datetime) -> list[str]:
    """The sources that have an event which has not ended."""
    return list(tx.scalars(select(_c.source).where(_c.ends_at > now).distinct()))


def replace_events(
    tx: Transaction, source: str, events: Iterable[GridEvent], now: datetime, only: str | None = None
) -> int:
    """Replace a source's events, or just the one with the id `only`, from `now` on. Count the changes."""
    scope = _c.source == source if only is None else and_(_c.source == source, _c.id == only)
    wanted, changes = {event.id: event for event in events}, 0
    for stored in _events(tx, scope, _c.ends_at > now):
        row = and_(scope, _c.id == stored.id, _c.starts_at == stored.start)
        if stored.id in wanted and _continues(stored, wanted[stored.id], now):
            again = wanted.pop(stored.id)
            end, reason = max(again.end, now), again.reason
        else:
            end, reason, changes = now, stored.reason, changes + 1
        if end <= stored.start:
            tx.execute(delete(grid_events).where(row))
        elif (end, reason) != (stored.end, stored.reason):
            tx.execute(update(grid_events).where(row).values(ends_at=end, reason=reason))
    if not wanted:
        return changes
    recent = _c.ends_at > min(event.start for event in wanted.values())
    last_ends = select(_c.id, func.max(_c.ends_at)).where(scope, recent).group_by(_c.id)
    recorded_until: dict[str, datetime] = {name: end for name, end in tx.execute(last_ends)}  # noqa: C416
    rows = [
        event.model_dump(include={"id", "reason", *_TERMS})
        | {"source": source, "starts_at": start, "ends_at": event.end, "known_at": now}
        for event in wanted.values()
        if (start := max(event.start, recorded_until.get(event.id, event.start))) < event.end
    ]
    upsert(tx, grid_events, rows)
    return changes + len(rows)


def _continues(stored: GridEvent, event: GridEvent, now: datetime) -> bool:
    same_start = stored.start == event.start or max(stored.start, event.start) <= now
    return same_start and all(getattr(stored, name) == getattr(event, name) for name in _TERMS)
