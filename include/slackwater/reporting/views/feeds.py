"""The health of each feed, and of each series that the planner uses."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import ValidationError

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import series_of
from slackwater.config.fleet import FeedEntry
from slackwater.errors import InputError
from slackwater.feeds.registry import POWER_TYPES, feed_type
from slackwater.feeds.store import FeedHealth, feed_health
from slackwater.signals.kinds import SIGNALS, SeriesKey
from slackwater.signals.store.forecast_errors import errors_of
from slackwater.signals.store.freshness import SeriesFreshness, is_stale, series_ends
from slackwater.signals.store.series import is_generated, last_end

FeedState = Literal["ok", "failing", "stale", "overdue", "unfetched", "standby"]
SeriesState = Literal["ok", "stale", "missing"]
_OVERDUE = timedelta(minutes=20)
_DAY_AHEAD = 24


class FeedRow(Record):
    name: str
    type: str
    state: FeedState
    advice: str
    tried_at: datetime | None
    succeeded_at: datetime | None
    error: str | None
    series: int
    reaches: datetime | None
    """The earliest end among its series."""
    fallback: str | None


class SeriesRow(Record):
    zone: str
    signal: str
    state: SeriesState
    known_until: datetime | None
    generated: bool
    error: float | None
    """The mean absolute error of forecasts made 6 to 24 hours ahead."""
    coverage: float | None


class FeedsView(Record):
    feeds: list[FeedRow]
    series: list[SeriesRow]


def feeds(tx: LedgerTransaction) -> FeedsView:
    return FeedsView(feeds=feed_rows(tx), series=series_rows(tx))


def feed_rows(tx: LedgerTransaction) -> list[FeedRow]:
    health, rows = feed_health(tx), []
    for entry in tx.config.fleet.feeds:
        seen, ends = health.get(entry.name), series_ends(tx, entry.name)
        reaches = min((end for key, end in ends.items() if key.signal in SIGNALS), default=None)
        state = _state(tx, entry, seen, reaches)
        rows.append(
            FeedRow(
                name=entry.name,
                type=entry.type,
                state=state,
                advice=_advice(state, entry),
                tried_at=seen.tried_at if seen else None,
                succeeded_at=seen.succeeded_at if seen else None,
                error=seen.error if seen else None,
                series=len(ends),
                reaches=reaches or min(ends.values(), default=None),
                fallback=entry.fallback,
            )
        )
    return rows


def _state(tx: LedgerTransaction, entry: FeedEntry, seen: FeedHealth | None, reaches: datetime | None) -> FeedState:
    in_use = seen is not None and tx.now - seen.tried_at <= _every(entry) + _OVERDUE
    if not in_use and any(other.fallback == entry.name for other in tx.config.fleet.feeds):
        return "standby"
    if seen is None:
        return "unfetched"
    if not in_use:
        return "overdue"
    if seen.error:
        return "failing"
    stale_after = entry.stale_after or tx.config.policy.stale_after
    return "stale" if reaches and is_stale(reaches, stale_after, tx.now) else "ok"


def _every(entry: FeedEntry) -> timedelta:
    try:
        kind = feed_type(entry.type)
        return entry.every or kind(kind.options_model.model_validate(entry.options)).every
    except (InputError, ValidationError):  # Its next fetch says what is wrong.
        return timedelta(0)


def _advice(state: FeedState, entry: FeedEntry) -> str:
    dag = "slackwater_telemetry" if entry.type in POWER_TYPES else "slackwater_ingest"
    return {
        "ok": "",
        "failing": "Run `slackwater doctor` to try it by hand.",
        "stale": "It answers, but has no recent values. Check its zone, or give it a fallback.",
        "overdue": f"It is no longer being fetched. Check that `{dag}` is unpaused and running.",
        "unfetched": f"Unpause `{dag}` to fetch it.",
        "standby": "It is fetched only while the feed that names it fails.",
    }[state]


def series_states(tx: LedgerTransaction) -> dict[SeriesKey, tuple[SeriesState, datetime | None]]:
    """Each series' freshness, and the end of its last known value."""
    fleet, policy = tx.config.fleet, tx.config.policy
    freshness = SeriesFreshness(tx, fleet, policy)
    ends = {key: last_end(tx, key, tx.now) for key in series_of(fleet, policy)}
    return {
        key: ("missing" if end is None else "stale" if is_stale(end, freshness.stale_after(key), tx.now) else "ok", end)
        for key, end in ends.items()
    }


def series_rows(tx: LedgerTransaction) -> list[SeriesRow]:
    rows = []
    for key, (state, end) in series_states(tx).items():
        error = next((one for one in errors_of(tx, key) if one.lead_hours == _DAY_AHEAD), None)
        rows.append(
            SeriesRow(
                **key._asdict(),
                state=state,
                known_until=end,
                generated=end is not None and is_generated(tx, key, end - timedelta(hours=1), tx.now),
                error=error.mean_absolute_error if error else None,
                coverage=error.coverage if error else None,
            )
        )
    return rows
