"""Fetch every feed of power readings, side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from slackwater.common.settings import Settings
from slackwater.errors import SlackwaterError
from slackwater.feeds.http import Clock, FeedError
from slackwater.feeds.ingest import ingest
from slackwater.feeds.registry import POWER_TYPES, FleetFeeds
from slackwater.feeds.secrets import Credentials, Lookup

_AT_ONCE = 16


def ingest_power(settings: Settings, now: datetime, credentials: Lookup, clock: Clock | None = None) -> dict[str, int]:
    """The new intervals of each feed. Failures are raised together, once the other feeds are stored."""
    feeds, asking = FleetFeeds(settings.fleet_path), threading.Lock()

    def lookup(conn_id: str) -> Credentials | None:
        with asking:
            return credentials(conn_id)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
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
