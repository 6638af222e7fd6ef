import os
from functools import cache

import pytest
from botocore.loaders import create_loader

from slackwater.common.settings import Settings, sqlite_url
from slackwater.store import schema
from testkit.http import serve
from tests.feeds.project import NOW, Project, stores
from tests.feeds.services import Services


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One for all tests, since making a store and compiling its statements would take most of their time."""
    store = stores(sqlite_url(tmp_path_factory.mktemp("store") / "slackwater.db"))
    # While one connection stays open, SQLite does not fold its log into the file after every transaction.
    with store.engine.connect() as idle:
        with store.read():
            idle.exec_driver_sql("SELECT * FROM ledger").all()
        yield store


_one_loader = cache(create_loader)
"""Reading EC2's model takes most of the time of a fetch."""


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("botocore.session.create_loader", _one_loader)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture
def project(tmp_path, store, monkeypatch):
    monkeypatch.setattr("slackwater.feeds.ingest.Database", stores)
    with store.write() as tx:
        for table in reversed(schema.metadata.sorted_tables):
            tx.execute(table.delete())
        tx.execute(schema.ledger.insert().values(id=1, revision=0))
    settings, services = Settings(tmp_path, sqlite_url(store.name)), Services(NOW)
    settings.fleet_path.parent.mkdir(parents=True)
    with serve(services) as server:
        yield Project(settings, server, services)
