"""Run one feed's fetch: with its credentials, within its timeout, and with every failure made safe to show."""

import logging
import threading
import traceback
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

from slackwater.common.times import format_duration, format_instant
from slackwater.config.fleet import FeedEntry
from slackwater.errors import InputError, SlackwaterError, StoreUnavailableError
from slackwater.feeds.base import Feed, Fetch, Harvest
from slackwater.feeds.http import Clock, FeedError, FeedHttpClient
from slackwater.feeds.registry import FleetFeeds
from slackwater.feeds.secrets import Credentials, Lookup, scrub
from slackwater.signals import kinds
from slackwater.signals.file import MAX_VALUE
from slackwater.store import Database
from slackwater.store.rate_limits import RateLimiter

log = logging.getLogger(__name__)
_SIGNED = (kinds.PRICE, kinds.MARGINAL_CARBON)
_STORED = (*kinds.SIGNALS, *kinds.SUPPORTING)
_FURTHEST = timedelta(days=400)


@dataclass(frozen=True)
class Fetcher:
    feeds: FleetFeeds
    store: Database
    lookup: Lookup
    clock: Clock = field(default_factory=Clock)

    def fetch(
        self, name: str, now: datetime, last_success: datetime | None, reached: datetime | None
    ) -> Harvest | pd.DataFrame:
        entry, feed = self.feeds.entry(name), self.feeds.open(name)
        conn_id = connection_of(entry, feed)
        credentials = self._credentials(conn_id, feed) if conn_id else Credentials()
        deadline = self.clock.now() + entry.timeout.total_seconds()
        http = FeedHttpClient(feed.service, deadline, RateLimiter(self.store), self.clock, conn_id)
        holds_for = entry.stale_after or max(Fetch.holds_for, 2 * (entry.every or feed.every))
        fleet, folder = self.feeds.fleet, self.feeds.folder
        request = Fetch(now, last_success, fleet, folder, credentials, reached, holds_for, http, self.store)
        return _fetch_with_timeout(entry, feed, request)

    def _credentials(self, conn_id: str, feed: Feed[Any]) -> Credentials:
        if (found := self.lookup(conn_id)) is None:
            raise InputError(f"The Airflow connection {conn_id} does not exist. Create it, or set the feed's conn_id.")
        if missing := [part for part in feed.needs if not found.part(part).strip()]:
            raise InputError(f"The Airflow connection {conn_id} has no {' or '.join(missing)}. Fill it in.")
        return found


def connection_of(entry: FeedEntry, feed: Feed[Any]) -> str:
    """The id of the feed's connection, or "" if it has none."""
    return entry.conn_id or (f"slackwater_{entry.type}" if feed.needs else "")


def _fetch_with_timeout(entry: FeedEntry, feed: Feed[Any], request: Fetch) -> Harvest | pd.DataFrame:
    """Fetch in a thread, to bound what socket timeouts do not: DNS lookups, slow headers and third-party code."""
    outcome: list[Harvest | pd.DataFrame | SlackwaterError] = []

    def run() -> None:
        try:
            found = feed.fetch(request)
            outcome.append(found if isinstance(found, pd.DataFrame) else _validated(found, request.now))
        except (Exception, SystemExit) as error:
            outcome.append(_sanitized(error, feed))

    thread = threading.Thread(target=run, name=f"feed {entry.name}", daemon=True)
    thread.start()
    thread.join(entry.timeout.total_seconds() + 1)
    if not outcome:
        raise FeedError(f"{feed.service.name} did not answer within the timeout of {format_duration(entry.timeout)}.")
    if isinstance(outcome[0], SlackwaterError):
        raise outcome[0]
    return outcome[0]


def _sanitized(error: BaseException, feed: Feed[Any]) -> SlackwaterError:
    """A copy of the error that is safe to show. It has no cause attached, which might quote a URL or a header."""
    if isinstance(error, FeedError):
        return FeedError(str(error), error.status)
    if isinstance(error, InputError | StoreUnavailableError):
        return (InputError if isinstance(error, InputError) else StoreUnavailableError)(scrub(str(error)))
    log.debug("%s", scrub("".join(traceback.format_exception(error))))
    cause = " ".join(scrub(f"{type(error).__name__}: {error}").split())[:240]
    return FeedError(f"{feed.service.name}'s reply could not be read ({cause}). Its format may have changed.")


def _validated(harvest: Harvest, now: datetime) -> Harvest:
    """Drop unknown values and scrub secrets. One impossible value fails the whole fetch."""
    for series in (harvest.values, harvest.forecasts):
        for key, points in list(series.items()):
            if key.signal not in _STORED:
                raise FeedError(f"{key.signal!r} is not a signal.")
            series[key] = known = [point for point in points if point.value is not None and point.value == point.value]
            for start, end, value in known:
                if start.utcoffset() is None or end.utcoffset() is None or not start < end < now + _FURTHEST:
                    raise FeedError(f"{key}: {start} to {end} is not an interval with a time zone in this era.")
                if not (-MAX_VALUE if key.signal in _SIGNED else 0) <= (value or 0) <= MAX_VALUE:
                    raise FeedError(f"{key} cannot be {value}, as given for {format_instant(start)}.")
    harvest.notes = [scrub(note) for note in harvest.notes]
    if harvest.events:
        harvest.events = [event.model_copy(update={"reason": scrub(event.reason)}) for event in harvest.events]
    return harvest
