"""Kept stores, loaded by the databases' own drivers, and a look at any store's rows."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from sqlalchemy import inspect

from slackwater.store import Database
from slackwater.store.migrations import steps
from slackwater.store.schema import REVISION
from testkit.projects import Project

KEPT = Path(__file__).parent / "kept"
OLDEST = next(iter(steps()))
needs_an_older_schema = pytest.mark.skipif(OLDEST == REVISION, reason="There is no older schema to upgrade from.")


def kept_json(revision, name):
    return json.loads((KEPT / revision / f"{name}.json").read_text())


def load_kept(revision, url):
    store, folder = Database(url), KEPT / revision
    assert folder.is_dir(), f"Schema {revision} has no kept store. Run scripts/keep-store.sh."
    script = (folder / ("sqlite.sql" if store.is_sqlite else "postgresql.sql")).read_text()
    script = script.replace("-- rows.sql", f"BEGIN; {(folder / 'rows.sql').read_text('utf-8')} COMMIT;")
    if store.is_sqlite:
        with closing(sqlite3.connect(store.name)) as connection:
            connection.executescript("PRAGMA synchronous = OFF;" + script)
    else:
        import psycopg

        with psycopg.connect(url.replace("+psycopg", ""), autocommit=True) as connection:
            connection.execute(script)
    return store


def kept_project(revision, home, url):
    """The configuration and the clock that go with that kept store."""
    project = Project(home, url, datetime.fromisoformat(kept_json(revision, "facts")["now"]))
    shutil.copytree(KEPT / revision / "config", project.settings.fleet_path.parent, dirs_exist_ok=True)
    return project


def rows_of(store, like=None):
    """Each table's columns and rows, without an upgrade. With an earlier answer, only its tables and columns."""
    found = {}
    with store.engine.connect() as connection:
        for name in like or set(inspect(connection).get_table_names()) - {"slackwater_version"}:
            result = connection.exec_driver_sql(f"SELECT * FROM {name}")
            columns = like[name][0] if like else sorted(result.keys())
            found[name] = (columns, Counter(map(tuple, result.columns(*columns))))
    return found
