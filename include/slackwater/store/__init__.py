"""Slackwater's own database: SQLite by default, PostgreSQL by URL."""

from typing import TYPE_CHECKING

from slackwater.store.database import Database

if TYPE_CHECKING:
    from slackwater.store.signals import SignalStore

__all__ = ["Store", "open_store"]


class Store(Database):
    @property
    def signals(self) -> "SignalStore":
        from slackwater.store.signals import SignalStore  # It brings pandas, which a triggerer does without.

        return SignalStore(self)


def open_store(url: str, upgrade: bool = False) -> Store:
    """The store at `url`. Its first use creates the tables. Only a write upgrades them, or with `upgrade` any use."""
    return Store(url, upgrade)
