"""Slackwater's own database: SQLite by default, PostgreSQL by URL. Each feature has its own queries."""

from sqlalchemy.exc import DBAPIError as DatabaseError

from slackwater.store.database import Database, Transaction

__all__ = ["Database", "DatabaseError", "Transaction"]
