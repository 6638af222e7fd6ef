"""The read-only queries behind the page, the API and the metrics."""

from sqlalchemy.exc import DBAPIError

__all__ = ["DBAPIError"]
