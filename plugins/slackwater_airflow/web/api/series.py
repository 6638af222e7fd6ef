"""Stored signals, and their forecasts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, TypeVar

from fastapi import Depends, Query

from slackwater.batch.intake.advice import ApiModel
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import series_of
from slackwater.common.times import format_duration, from_epoch, parse_instant
from slackwater.errors import InputError, suggest
from slackwater.reporting.store.forecasts import latest_forecasts
from slackwater.signals.kinds import SIGNALS, SUPPORTING, SeriesKey
from slackwater.signals.store.forecasts import OWN
from slackwater.signals.store.freshness import SeriesFreshness, is_stale
from slackwater.signals.store.series import is_generated, known_curve, last_end
from slackwater_airflow.web.api.conventions import Page, routes
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("signals")
MAX_WINDOW = timedelta(days=92)
MAX_VALUES = 50_000
_BACK, _AHEAD = timedelta(days=1), timedelta(days=7)
_Series = TypeVar("_Series", "Signal", "Forecast")


class SignalValue(ApiModel):
    start: datetime
    end: datetime
    value: float


class Signal(ApiModel):
    zone: str
    signal: str
    """Its name holds its unit."""
    known_until: datetime | None
    stale: bool
    """It is missing, or ended too long ago for the planner to trust it."""
    generated: bool
    """Some of these values are made up."""
    values: list[SignalValue]
    """The latest revision of each. What is missing is left out."""


class Expected(ApiModel):
    start: datetime
    end: datetime
    mean: float
    p10: float | None
    p50: float | None
    p90: float | None


class Forecast(ApiModel):
    zone: str
    signal: str
    source: str
    """`slackwater`, or the feed whose vendor made it."""
    method: str | None
    issued_at: datetime
    generated: bool
    """It was made from made-up values."""
    values: list[Expected]


@dataclass(frozen=True)
class SeriesQuery:
    site: Annotated[str | None, Query(description="Only the series that this site's jobs are planned on.")] = None
    zone: str | None = None
    signal: Annotated[str | None, Query(description="With `zone`, it may name any stored series.")] = None
    since: Annotated[str | None, Query(description="Default: a day ago, or a day before `until`.")] = None
    until: Annotated[str | None, Query(description="Default: 8 days after `since`.")] = None

    def keys(self, tx: LedgerTransaction) -> list[SeriesKey]:
        fleet, names = tx.config.fleet, (*SIGNALS, *SUPPORTING)
        if self.signal is not None and self.signal not in names:
            raise InputError(f"signal: {self.signal!r} is not a signal. {suggest(self.signal, names)}")
        if self.zone and self.signal and not self.site:
            return [SeriesKey(self.zone, self.signal)]
        if self.site:
            fleet = fleet.model_copy(update={"sites": (fleet.site(self.site),)})
        keys = series_of(fleet, tx.config.policy)
        if self.zone and self.zone not in (zones := [key.zone for key in keys]):
            raise InputError(f"zone: no job here is planned on {self.zone!r}. {suggest(self.zone, zones)}")
        return [key for key in keys if self.zone in (None, key.zone) and self.signal in (None, key.signal)]

    def window(self, now: datetime) -> tuple[datetime, datetime]:
        until = parse_instant(self.until, "until") if self.until else None
        try:
            since = parse_instant(self.since, "since") if self.since else min(now, until or now) - _BACK
            until = until or since + _BACK + _AHEAD
        except OverflowError:
            raise InputError("since and until must lie within the calendar.") from None
        if not timedelta(0) < until - since <= MAX_WINDOW:
            raise InputError(f"until must come after since, by at most {format_duration(MAX_WINDOW)}.")
        return since, until


@router.get("/signals")
def list_signals(ledger: OpenLedger, query: Annotated[SeriesQuery, Depends()]) -> Page[Signal]:
    """The values that overlap a window, as published. By default, of every series that jobs are planned on."""
    with ledger.reading() as tx:
        return Page(items=_collect(tx, query, _signal))


@router.get("/forecasts")
def list_forecasts(ledger: OpenLedger, query: Annotated[SeriesQuery, Depends()]) -> Page[Forecast]:
    """The latest forecast from each source, for the same series as `signals`."""
    with ledger.reading() as tx:
        return Page(items=_collect(tx, query, _forecasts))


def _collect(
    tx: LedgerTransaction,
    query: SeriesQuery,
    read: Callable[[LedgerTransaction, SeriesKey, datetime, datetime], Iterable[_Series]],
) -> list[_Series]:
    found: list[_Series] = []
    window = query.window(tx.now)
    for key in query.keys(tx):
        found += read(tx, key, *window)
        if sum(len(one.values) for one in found) > MAX_VALUES:
            raise InputError(f"That is over {MAX_VALUES:,} values. Ask for a shorter window, or for one series.")
    return found


def _signal(tx: LedgerTransaction, key: SeriesKey, since: datetime, until: datetime) -> Iterable[Signal]:
    now = tx.now
    steps = zip(*(part.tolist() for part in known_curve(tx, key, since, now, until).intervals()), strict=True)
    end, trusted = last_end(tx, key, now), SeriesFreshness(tx, tx.config.fleet, tx.config.policy)
    yield Signal(
        **key._asdict(),
        known_until=end,
        stale=is_stale(end, trusted.stale_after(key), now),
        generated=is_generated(tx, key, since, now, until),
        values=[SignalValue(start=from_epoch(low), end=from_epoch(high), value=value) for low, high, value in steps],
    )


def _forecasts(tx: LedgerTransaction, key: SeriesKey, since: datetime, until: datetime) -> Iterable[Forecast]:
    for source, method, issued, rows in latest_forecasts(tx, key, tx.now, since, until):
        yield Forecast(
            **key._asdict(),
            source=source,
            method=method,
            issued_at=issued,
            generated=source == OWN and is_generated(tx, key, issued - _BACK, tx.now),
            values=[
                Expected(start=from_epoch(low), end=from_epoch(high), mean=mean, p10=p10, p50=p50, p90=p90)
                for low, high, mean, p10, p50, p90 in rows
            ],
        )
