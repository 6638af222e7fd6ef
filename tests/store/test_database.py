import sqlite3
import threading
from contextlib import suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from slackwater.common.times import to_epoch
from slackwater.errors import InputError, StoreUnavailableError
from slackwater.signals.kinds import PRICE, SeriesKey
from slackwater.signals.store.series import known_curve
from slackwater.store import Database
from slackwater.store.database import NewerSchemaError
from slackwater.store.schema import metadata
from testkit.projects import HOUR, T0, Project


def test_the_migrations_build_the_schema_that_the_code_expects(store_url):
    store = Database(store_url)
    store.check_schema()
    with store.read_as_is() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "slackwater_version"})
        assert compare_metadata(context, metadata) == []


def test_a_newer_schema_is_refused_untouched(tmp_path, store_url):
    with Database(store_url).write() as tx:
        tx.execute(text("UPDATE slackwater_version SET version_num = '9999'"))
    before = [path.read_bytes() for path in tmp_path.glob("*.db")]

    with pytest.raises(NewerSchemaError, match=r"schema 9999.*Upgrade"), Database(store_url).write():
        pass
    assert [path.read_bytes() for path in tmp_path.glob("*.db")] == before


def test_the_database_of_another_program_is_refused(tmp_path):
    other = sqlite3.connect(tmp_path / "airflow.db")
    other.execute("CREATE TABLE dag (id)")
    other.close()
    with pytest.raises(InputError, match="another program"), Database(f"sqlite:///{tmp_path}/airflow.db").read():
        pass


@pytest.mark.parametrize("url", ["mysql://host/db", "sqlite://", "nonsense"])
def test_an_unusable_url_is_refused(url):
    with pytest.raises(InputError, match="store"):
        Database(url)


def test_a_store_that_is_down_is_named_without_its_password(tmp_path):
    store = Database(f"postgresql://user:hunter2@/slackwater?host={tmp_path}")
    with pytest.raises(StoreUnavailableError) as caught, store.read():
        pass
    assert "slackwater" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_failed_transaction_leaves_nothing(store_url):
    store = Database(store_url)

    def fail_halfway():
        with store.write() as tx:
            tx.execute(text("UPDATE ledger SET revision = 7"))
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail_halfway()
    with store.read() as tx:
        assert tx.scalar(text("SELECT revision FROM ledger")) == 0


def test_a_series_is_read_as_it_was_known_at_the_time(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    assert project.prices("TEXAS", [10, 20], known_at=T0) == 2
    assert project.prices("TEXAS", [10, 20], known_at=T0) == 0
    project.prices("TEXAS", [99], known_at=T0 + HOUR)

    with project.store.read() as tx:
        seen = [known_curve(tx, SeriesKey("TEXAS", PRICE), T0, at) for at in (T0 - HOUR, T0, T0 + HOUR)]
    assert seen[0].end is None
    assert [curve.at(to_epoch(T0)) for curve in seen[1:]] == [10, 99]


@pytest.mark.cluster
def test_a_server_that_is_out_of_connections_is_waited_for(postgres_url):
    store, held = Database(postgres_url), []
    with suppress(OperationalError):
        while True:
            held.append(store.engine.connect())
    release = threading.Timer(1, lambda: [tx.close() for tx in held])
    release.start()

    with store.read() as tx:
        assert tx.scalar(text("SELECT revision FROM ledger")) == 0
    release.join()
