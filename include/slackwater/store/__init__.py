"""Slackwater's own database: SQLite by default, PostgreSQL by URL."""

from slackwater.store.database import Database
from slackwater.store.signals import SignalStore

__all__ = ["Store", "open_store"]


class Store(Database):
    @property
    def signals(self) -> SignalStore:
        return SignalStore(self)


def open_store(url: str) -> Store:
    """The store at `url`. Its first use creates or upgrades the tables, and refuses those of a later release."""
    return Store(url)
