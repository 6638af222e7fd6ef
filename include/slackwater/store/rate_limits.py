"""Turns at something that has a rate limit, shared by every process that uses the store."""

from sqlalchemy import select, update

from slackwater.store.database import Database, Transaction, insert_into
from slackwater.store.schema import turns


class RateLimiter:
    """Times are epoch seconds."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, name: str, now: float, gap: float, patience: float) -> float:
        """Seconds until the next turn. It is booked, with `gap` after it, only if that is within `patience`."""
        with self._database.write() as tx:
            wait = max(_next_at(tx, name) - now, 0)
            if wait <= patience:
                tx.execute(update(turns).filter_by(name=name).values(next_at=now + wait + gap))
        return wait

    def hold(self, name: str, until: float) -> None:
        """Give no turn before `until`."""
        with self._database.write() as tx:
            if _next_at(tx, name) < until:
                tx.execute(update(turns).filter_by(name=name).values(next_at=until))


def _next_at(tx: Transaction, name: str) -> float:
    tx.execute(insert_into(tx, turns).values(name=name, next_at=0).on_conflict_do_nothing())
    return float(tx.execute(select(turns.c.next_at).filter_by(name=name).with_for_update()).scalar_one())
