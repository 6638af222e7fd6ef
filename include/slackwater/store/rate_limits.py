"""Rate limits that every process on the store shares."""

from sqlalchemy import select, update

from slackwater.store.database import Database, Transaction, insert_into
from slackwater.store.schema import rate_limits


class RateLimiter:
    """Keeps a minimum gap between uses of a named resource. Times are epoch seconds."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def acquire(self, name: str, now: float, gap: float, max_wait: float) -> float:
        """Seconds until the next use is allowed. If that is within `max_wait`, reserve it and the `gap` after it."""
        with self._database.write() as tx:
            wait = max(_next_at(tx, name) - now, 0)
            if wait <= max_wait:
                tx.execute(update(rate_limits).filter_by(name=name).values(next_at=now + wait + gap))
        return wait

    def block_until(self, name: str, until: float) -> None:
        """Allow no use before `until`."""
        with self._database.write() as tx:
            if _next_at(tx, name) < until:
                tx.execute(update(rate_limits).filter_by(name=name).values(next_at=until))


def _next_at(tx: Transaction, name: str) -> float:
    tx.execute(insert_into(tx, rate_limits).values(name=name, next_at=0).on_conflict_do_nothing())
    return float(tx.execute(select(rate_limits.c.next_at).filter_by(name=name).with_for_update()).scalar_one())
