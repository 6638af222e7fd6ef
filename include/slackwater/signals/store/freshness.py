"""Which feed gave each series its latest value, and so how long that series is trusted."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import delete, select

from slackwater.common.times import format_duration, format_instant, from_epoch, to_epoch
from slackwater.config import Fleet, Policy
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.series import known_curve, of_series
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import feed_series, signals

_c = feed_series.c


class SeriesSupplier(NamedTuple):
    """The feed whose values reach furthest in a series."""

    ends_at: datetime
    stale_after: timedelta
    feed: str


def series_ends(tx: Transaction, feed: str) -> dict[SeriesKey, datetime]:
    """How far this feed's values reach in each series."""
    rows = tx.execute(select(_c.zone, _c.signal, _c.ends_at).where(_c.feed == feed))
    return {SeriesKey(zone, signal): end for zone, signal, end in rows}


def save_series_ends(tx: Transaction, feed: str, ends: Mapping[SeriesKey, datetime], afresh: bool) -> None:
    if afresh:
        tx.execute(delete(feed_series).where(_c.feed == feed))
    before = series_ends(tx, feed)
    rows = [key._asdict() | {"feed": feed, "ends_at": max(end, before.get(key, end))} for key, end in ends.items()]
    upsert(tx, feed_series, rows)


def last_reported(
    tx: Transaction, key: SeriesKey, since: datetime, now: datetime
) -> tuple[datetime, datetime, float] | None:
    """The start, end and value of the latest interval that had begun when it became known."""
    c = signals.c
    query = select(c.starts_at, c.ends_at, c.value).where(of_series(signals, key), c.ends_at > to_epoch(since))
    query = query.where(c.known_at.between(c.starts_at, to_epoch(now))).order_by(c.ends_at.desc(), c.known_at.desc())
    row = tx.execute(query.limit(1)).first()
    return None if row is None else (from_epoch(row.starts_at), from_epoch(row.ends_at), row.value)


def is_stale(end: datetime | None, stale_after: timedelta, now: datetime) -> bool:
    """Whether values that end then are left out of plans. They are from the very moment that `stale_after` is up."""
    return end is None or end <= now - stale_after


class SeriesFreshness:
    """Tells when each series goes stale. It costs one small query, and none for a fleet without feeds."""

    def __init__(self, tx: Transaction, fleet: Fleet, policy: Policy) -> None:
        self._tx, self._default = tx, policy.stale_after
        limits = {entry.name: entry.stale_after or policy.stale_after for entry in fleet.feeds}
        rows = tx.execute(select(_c.feed, _c.zone, _c.signal, _c.ends_at)).all() if limits else []
        supplies = [
            (SeriesSupplier(end, limits[feed], feed), SeriesKey(*key)) for feed, *key, end in rows if feed in limits
        ]
        self._latest = {key: supply for supply, key in sorted(supplies)}

    def stale_after(self, key: SeriesKey) -> timedelta:
        return self._latest[key].stale_after if key in self._latest else self._default

    def stale(self, keys: Iterable[SeriesKey], now: datetime) -> list[str]:
        """A sentence for each of these series that a feed has let go stale."""
        return [
            f"{key} is stale and not trusted: feed {supply.feed} has nothing after "
            f"{format_instant(supply.ends_at)}, and its limit is {format_duration(supply.stale_after)}."
            for key in keys
            if (supply := self._latest.get(key))
            and is_stale(supply.ends_at, supply.stale_after, now)
            and known_curve(self._tx, key, now - supply.stale_after, now).end is None
        ]
