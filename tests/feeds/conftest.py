import os
import shutil
from functools import cache

import pytest
from botocore.loaders import create_loader

from slackwater.settings import Settings, sqlite_url
from slackwater.store import open_store
from tests.feeds.project import NOW, Project
from tests.feeds.services import Services
from tests.support.http import serve


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "empty.db"
    with open_store(sqlite_url(path)).read():
        return path


_one_loader = cache(create_loader)
"""Reading EC2's model takes most of the time of a fetch."""


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AIRFLOW_CONN_", "SLACKWATER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("botocore.session.create_loader", _one_loader)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture
def project(tmp_path, empty_store):
    settings = Settings.load(tmp_path)
    settings.fleet_path.parent.mkdir(parents=True)
    shutil.copy(empty_store, tmp_path / "slackwater.db")
    services, store = Services(NOW), open_store(settings.store_url)
    # While one connection stays open, SQLite does not fold its log into the file after every transaction.
    with serve(services) as server, store.engine.connect() as idle:
        idle.exec_driver_sql("SELECT * FROM ledger").all()
        yield Project(settings, server, services)
