"""Slackwater's own database: SQLite by default, PostgreSQL by URL. Each feature has its own queries."""

from slackwater.store.database import Database, Transaction

__all__ = ["Database", "Transaction"]
