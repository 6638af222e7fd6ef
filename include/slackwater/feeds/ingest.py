"""Fetch from one feed into the store, and keep a record of its health."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from slackwater.config import load_fleet
from slackwater.errors import SlackwaterError
from slackwater.feeds.base import Fetch
from slackwater.feeds.registry import open_feed
from slackwater.settings import Settings
from slackwater.store import Store, open_store
from slackwater.store.database import upsert
from slackwater.store.schema import feeds


@dataclass(frozen=True)
class FeedHealth:
    tried_at: datetime
    succeeded_at: datetime | None
    error: str | None


def feed_health(connection: Connection) -> dict[str, FeedHealth]:
    rows = connection.execute(select(feeds.c.name, feeds.c.tried_at, feeds.c.succeeded_at, feeds.c.error))
    return {name: FeedHealth(*rest) for name, *rest in rows}


def ingest(settings: Settings, name: str, now: datetime) -> int:
    """Count the values that were new."""
    store = open_store(settings.store_url)
    try:
        fleet, feed = load_fleet(settings.fleet_path), open_feed(settings.fleet_path, name)
        zones = sorted({str(zone) for site in fleet.sites for zone in (site.zone, *(p.market for p in site.pools))})
        setup = hashlib.sha256(f"{feed.options.fingerprint()} {zones}".encode()).hexdigest()[:12]
        with store.read() as connection:
            last_success = connection.scalar(select(feeds.c.succeeded_at).filter_by(name=name, setup=setup))
        added = store.signals.add(feed.fetch(Fetch(now, last_success, fleet, settings.fleet_path.parent)))
    except Exception as error:
        cause = str(error) if isinstance(error, SlackwaterError) else type(error).__name__
        _note(store, name=name, tried_at=now, error=cause)
        raise
    _note(store, name=name, tried_at=now, error=None, succeeded_at=now, setup=setup)
    return added


def _note(store: Store, **row: object) -> None:
    with store.write() as connection:
        upsert(connection, feeds, [row])
