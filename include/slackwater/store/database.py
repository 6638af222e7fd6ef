"""Connections to SQLite or PostgreSQL, and the check of the schema's version."""

import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, Table, create_engine, exc, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from slackwater.errors import InputError, SlackwaterError, StoreUnavailableError
from slackwater.store.schema import REVISION

WAIT_SECONDS = 60
"""The longest that a statement waits for a lock, or for a free connection."""
_VERSION_TABLE = "slackwater_version"
_FULL = re.compile("too many (clients|connections)|remaining connection slots")
_MIGRATION_LOCK = 0x534C4B57


class NewerSchemaError(SlackwaterError):
    """The store was written by a later release."""


class Database:
    """Opens a connection for each transaction, so that it is safe to fork and survives a database restart."""

    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.name = str(self.url.database) if self.is_sqlite else self.url.set(query={}).render_as_string()
        sqlite_options = {"timeout": WAIT_SECONDS, "isolation_level": None}
        postgres_options = {"connect_timeout": 20, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
        options = sqlite_options if self.is_sqlite else postgres_options
        try:
            self.engine = create_engine(self.url, poolclass=NullPool, connect_args=options, hide_parameters=True)
        except ImportError:
            raise InputError("A PostgreSQL store needs its driver: install slackwater[postgres].") from None
        self._checked = False

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one state of the store throughout."""
        self._check_schema()
        with self._transaction(write=False) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits whole or not at all."""
        self._check_schema()
        with self._transaction(write=True) as connection:
            yield connection

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        try:
            with self._connect() as connection, connection.begin():
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA foreign_keys = ON")
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                elif write:
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
                else:
                    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                yield connection
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise
        except exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0]
            raise StoreUnavailableError(f"The store at {self.name} cannot be used: {cause}") from None

    def _connect(self) -> Connection:
        """A server that is out of connections during a burst is busy, not down, so it is waited for."""
        give_up = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                return self.engine.connect()
            except exc.OperationalError as error:
                if not _FULL.search(str(error.orig)) or time.monotonic() > give_up:
                    raise
            time.sleep(random.uniform(0.2, 1))

    def _check_schema(self) -> None:
        if self._checked:
            return
        with self._transaction(write=False) as connection:
            current = self._is_current(connection)
        if not current:
            self._migrate()
        self._checked = True

    def _is_current(self, connection: Connection) -> bool:
        if not inspect(connection).has_table(_VERSION_TABLE):
            return False
        found = str(connection.scalar(text(f"SELECT version_num FROM {_VERSION_TABLE}")))
        if found > REVISION:
            raise NewerSchemaError(
                f"The store at {self.name} has schema {found}, and this release knows up to {REVISION}. "
                "It was left untouched. Upgrade Slackwater."
            )
        return found == REVISION

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        with self._transaction(write=True) as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if self._is_current(connection):
                return
            tables = inspect(connection).get_table_names()
            if tables and _VERSION_TABLE not in tables:
                raise InputError(f"{self.name} holds another program's tables. Give the store a database of its own.")
            config = Config(attributes={"connection": connection, "version_table": _VERSION_TABLE})
            config.set_main_option("script_location", "slackwater.store:migrations")
            command.upgrade(config, REVISION)
        if self.is_sqlite:
            self._use_write_ahead_log()

    def _use_write_ahead_log(self) -> None:
        """Readers then never wait for a writer. SQLite reports a busy file at once here, so try a few times."""
        for attempt in range(200):
            try:
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except exc.OperationalError:
                time.sleep(0.001 * attempt)


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        raise InputError("The store's URL is malformed. Write sqlite:///PATH or postgresql://HOST/NAME.") from None
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise InputError(f"The store must be a SQLite file or a PostgreSQL database, not {parsed.drivername!r}.")
    return parsed.set(drivername="sqlite", database=str(Path(str(parsed.database)).absolute()))


def insert_into(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, or overwrite the given columns of those whose primary key is taken."""
    if rows:
        insert, keys = insert_into(connection, table), table.primary_key.columns.keys()
        changes = {name: insert.excluded[name] for name in rows[0] if name not in keys}
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=changes), list(rows))
