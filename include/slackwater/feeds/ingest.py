"""Fetch one feed into the store, use its fallback if needed, and record its health."""

import hashlib
import logging
from datetime import datetime, timedelta
from typing import Any

from slackwater.common.settings import Settings
from slackwater.common.times import parse_instant, to_epoch
from slackwater.config import Policy, load_policy
from slackwater.errors import InputError, SlackwaterError, StoreUnavailableError
from slackwater.feeds.base import Feed, Harvest
from slackwater.feeds.fetching import Fetcher
from slackwater.feeds.http import Clock, FeedError
from slackwater.feeds.registry import FleetFeeds
from slackwater.feeds.saving import ends_of, save_harvest, save_table
from slackwater.feeds.secrets import Lookup, from_environment
from slackwater.feeds.store import last_fetch, save_failure, save_success
from slackwater.signals.kinds import SIGNALS
from slackwater.signals.power.readings import GPU_WATTS
from slackwater.signals.store.freshness import save_series_ends, series_ends
from slackwater.signals.store.merge import SeriesWriter
from slackwater.store import Database

log = logging.getLogger(__name__)


def ingest(
    settings: Settings, name: str, now: datetime, credentials: Lookup = from_environment, clock: Clock | None = None
) -> int:
    """Fetch a feed, and count the new values and events. One that is not due, or is a fallback, is skipped.

    A failure is raised unless the feed's fallback made up for it. Either way it is kept in the feed's health.
    """
    store, now = Database(settings.store_url, upgrade=True), parse_instant(now, "now")
    try:
        fetcher = Fetcher(FleetFeeds(settings.fleet_path), store, credentials, clock or Clock())
    except InputError as error:
        _record_failure(store, name, now, error)
        raise
    entry = fetcher.feeds.entry(name)
    if fetcher.feeds.is_fallback(name):
        log.info("%s is a fallback. It is fetched when the feed that names it fails.", name)
        return 0
    try:
        added, events = _poll(fetcher, name, now)
    except (FeedError, InputError) as error:
        if entry.fallback is None:
            raise
        log.warning("%s failed, so its fallback %s stands in. %s", name, entry.fallback, error)
        try:
            return _poll(fetcher, entry.fallback, now)[0]
        except (FeedError, InputError) as second:
            raise FeedError(f"{error} Its fallback {entry.fallback} failed too: {second}") from None
    if entry.fallback and not events and _lags(store, name, now, entry.stale_after or _stale_after(settings)):
        log.warning("%s answers, but has no recent values, so its fallback %s stands in.", name, entry.fallback)
        added += _poll(fetcher, entry.fallback, now)[0]
    return added


def _poll(fetcher: Fetcher, name: str, now: datetime) -> tuple[int, bool]:
    """Fetch and store a feed if it is due. Returns the new rows, and whether it gives events, which cannot lag."""
    store, entry = fetcher.store, fetcher.feeds.entry(name)
    try:
        feed = fetcher.feeds.open(name)
        setup = _setup_hash(fetcher.feeds, entry.source, feed)
        with store.read() as tx:
            last_success, failure = last_fetch(tx, name, setup)
            ends = series_ends(tx, name) if last_success else {}
        if last_success and not failure and not _is_due(last_success, now, entry.every or feed.every):
            log.info("%s is not due yet.", name)
            return 0, not ends
        reached = min(last_success, max(ends.values())) if last_success and ends else None
        found = fetcher.fetch(name, now, last_success, reached)
        writer = SeriesWriter(entry.source, fetcher.feeds.outranking(name), now)
        added = 0 if isinstance(found, Harvest) else save_table(store, found, writer)
        with store.write() as tx:
            if isinstance(found, Harvest):
                added = save_harvest(tx, found, writer, (lambda _: now) if ends else feed.known_at)
            save_series_ends(tx, name, ends_of(found), afresh=last_success is None)
            save_success(tx, name, setup, now)
    except StoreUnavailableError:
        raise
    except Exception as error:
        _record_failure(store, name, now, error)
        raise
    for note in found.notes if isinstance(found, Harvest) else ():
        log.warning("%s: %s", name, note)
    return added, isinstance(found, Harvest) and found.events is not None


def _setup_hash(fleet_feeds: FleetFeeds, source: str, feed: Feed[Any]) -> str:
    sites = fleet_feeds.fleet.sites
    places = {str(place) for site in sites for place in (site.zone, site.cloud_region, *(p.market for p in site.pools))}
    return hashlib.sha256(f"{source} {feed.options.fingerprint()} {sorted(places)}".encode()).hexdigest()[:12]


def _is_due(last_success: datetime, now: datetime, every: timedelta) -> bool:
    """Due once in each clock-aligned period, so that scheduling jitter causes neither skipped fetches nor drift."""
    period = int(every.total_seconds())
    return not period or to_epoch(now) // period != to_epoch(last_success) // period


def _lags(store: Database, name: str, now: datetime, stale_after: timedelta) -> bool:
    """Whether a series is half way to stale, so that the fallback fills in before the planner stops trusting it."""
    with store.read() as tx:
        ends = [end for key, end in series_ends(tx, name).items() if key.signal in (*SIGNALS, GPU_WATTS)]
    return not ends or min(ends) < now - stale_after / 2


def _stale_after(settings: Settings) -> timedelta:
    try:
        return load_policy(settings.policy_path).stale_after
    except InputError:
        return Policy(version=1).stale_after


def _record_failure(store: Database, name: str, now: datetime, error: Exception) -> None:
    cause = str(error) if isinstance(error, SlackwaterError) else type(error).__name__
    with store.write() as tx:
        save_failure(tx, name, now, cause)
