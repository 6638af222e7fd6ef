"""Fetch all feeds of power readings concurrently."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from slackwater.common.settings import Settings
from slackwater.errors import SlackwaterError
from slackwater.feeds.http import Clock, FeedError
from slackwater.feeds.ingest import ingest
from slackwater.feeds.registry import POWER_TYPES, FleetFeeds
from slackwater.feeds.secrets import Credentials, Lookup

_MAX_WORKERS = 16


def ingest_power(settings: Settings, now: datetime, credentials: Lookup, clock: Clock | None = None) -> dict[str, int]:
    """Count each feed's new intervals. Failures are raised together, once the other feeds are stored."""
    feeds, lookup_lock = FleetFeeds(settings.fleet_path), threading.Lock()

    def lookup(conn_id: str) -> Credentials | None:
        with lookup_lock:
            return credentials(conn_id)

    with ThreadPoolExecutor(_MAX_WORKERS) as pool:
        names = [entry.name for entry in feeds.fleet.feeds if entry.type in POWER_TYPES]
        fetches = {name: pool.submit(ingest, settings, name, now, lookup, clock) for name in names}
    added, failures = {}, []
    for name, fetch in fetches.items():
        try:
            added[name] = fetch.result()
        except SlackwaterError as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise FeedError("\n".join(failures))
    return added
