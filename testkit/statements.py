"""Each test has a store of its own, and would spend a fifth of its time compiling the same statements again."""

from functools import cache

import pytest
from sqlalchemy import create_engine
from sqlalchemy.util import LRUCache

_compiled = LRUCache(2000)


@cache
def _sqlite_dialect():
    """A compiled statement is found again only under the same dialect object."""
    with create_engine("sqlite://").connect() as connection:
        return connection.dialect


def _engine(url, **options):
    engine = create_engine(url, **options)
    if engine.name == "sqlite":
        engine.dialect = _sqlite_dialect()
        engine.update_execution_options(compiled_cache=_compiled)
    return engine


@pytest.fixture(scope="session", autouse=True)
def shared_statements():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("slackwater.store.database.create_engine", _engine)
        yield
