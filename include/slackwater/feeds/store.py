"""The stored outcome of each feed's latest fetch."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from slackwater.store.database import Transaction, upsert
from slackwater.store.schema import feeds


@dataclass(frozen=True)
class FeedHealth:
    tried_at: datetime
    succeeded_at: datetime | None
    error: str | None


def feed_health(tx: Transaction) -> dict[str, FeedHealth]:
    rows = tx.execute(select(feeds.c.name, feeds.c.tried_at, feeds.c.succeeded_at, feeds.c.error))
    return {name: FeedHealth(*rest) for name, *rest in rows}


def last_fetch(tx: Transaction, name: str, setup: str) -> tuple[datetime | None, str | None]:
    """When the feed last succeeded with the configuration whose hash is `setup`, and the error since, if any."""
    row = tx.execute(select(feeds.c.succeeded_at, feeds.c.error).filter_by(name=name, setup=setup)).first()
    return (row.succeeded_at, row.error) if row else (None, None)


def save_success(tx: Transaction, name: str, setup: str, now: datetime) -> None:
    upsert(tx, feeds, [{"name": name, "setup": setup, "tried_at": now, "succeeded_at": now, "error": None}])


def save_failure(tx: Transaction, name: str, now: datetime, cause: str) -> None:
    upsert(tx, feeds, [{"name": name, "tried_at": now, "error": cause}])
