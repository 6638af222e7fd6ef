"""Connections to SQLite or PostgreSQL, and the check of the schema's version."""

import os
import random
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, Table, create_engine, exc, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from slackwater.errors import InputError, StoreUnavailableError
from slackwater.store.schema import REVISION, VERSION_TABLE

WAIT_SECONDS = 60
"""The longest that a statement waits for a lock, or for a free connection."""
_FULL = re.compile("too many (clients|connections)|remaining connection slots")
_MIGRATION_LOCK = 0x534C4B57
_NO_ROOM_FOR_INDEX = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
_NO_ROOM = (*_NO_ROOM_FOR_INDEX, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
_POSTGRES_DISK_FULL, _POSTGRES_DENIED = "53100", "42501"
STATEMENT_ERRORS = (exc.IntegrityError, exc.ProgrammingError)
"""A statement broke a constraint or did not match the schema. Transactions let these through unwrapped."""


class NewerSchemaError(StoreUnavailableError):
    """The store was written by a later release."""


class OlderSchemaError(StoreUnavailableError):
    """The store must be upgraded before this release can read it."""


class Transaction:
    """An open transaction. Modules named `store` run SQL on it, and all others only pass it to them."""

    def __init__(self, connection: "Connection | Transaction") -> None:
        self._connection: Connection = connection._connection if isinstance(connection, Transaction) else connection
        self.execute, self.exec_driver_sql = self._connection.execute, self._connection.exec_driver_sql
        self.scalar, self.scalars = self._connection.scalar, self._connection.scalars
        self.is_sqlite = self._connection.dialect.name == "sqlite"

    @contextmanager
    def savepoint(self, keep: bool = True) -> Iterator[None]:
        """The changes inside are rolled back if an exception leaves it, and without `keep` in any case."""
        with self._connection.begin_nested() as nested:
            yield
            if not keep:
                nested.rollback()

    def rollback(self) -> None:
        self._connection.rollback()


class Database:
    """Opens a connection for each transaction, so that it is safe to fork and survives a database restart.

    The first write upgrades an older schema. A read does so only with `upgrade`, since the release that is running on
    the store could not use it afterwards.
    """

    def __init__(self, url: str, upgrade: bool = False) -> None:
        self.url, self._upgrade_on_read = _parse(url), upgrade
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.name = str(self.url.database) if self.is_sqlite else self.url.set(query={}).render_as_string()
        self.engine = _engine(self.url)
        self._checked = False

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A read transaction with snapshot isolation."""
        self.check_schema(self._upgrade_on_read)
        with self._transaction(write=False) as connection:
            yield Transaction(connection)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """A write transaction, which commits on success and rolls back on an exception."""
        self.check_schema(upgrade=True)
        with self._transaction(write=True) as connection:
            yield Transaction(connection)

    @contextmanager
    def read_as_is(self) -> Iterator[Connection]:
        """`read` without the check of the schema, for a store with tables. Upgrades and restores wait for it."""
        with self._transaction(write=False) as connection:
            if not self.is_sqlite:  # This comes before the first query, which fixes what the transaction sees.
                connection.exec_driver_sql(f"LOCK TABLE {VERSION_TABLE} IN ACCESS SHARE MODE")
            yield connection

    @contextmanager
    def altering(self) -> Iterator[Connection]:
        """`write` without the upgrade, for changing the tables themselves. No two of these overlap."""
        with self._transaction(write=True) as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            tables = inspect(connection).get_table_names()
            if tables and VERSION_TABLE not in tables:
                raise InputError(f"{self.name} holds another program's tables. Give the store a database of its own.")
            if tables and not self.is_sqlite:
                connection.exec_driver_sql(f"LOCK TABLE {VERSION_TABLE}")
            yield connection
        if self.is_sqlite:
            self._use_write_ahead_log()

    def revision(self) -> str | None:
        """The version of the store's schema, or None while it has no tables. Nothing is changed or created."""
        if self.is_sqlite and not os.path.lexists(self.name):
            return None
        with self._transaction(write=False) as connection:
            return self.revision_in(connection)

    def revision_in(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        found: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if found and found > REVISION:
            raise NewerSchemaError(
                f"The store at {self.name} has schema {found}, and this release knows up to {REVISION}. "
                "It was left untouched. Upgrade Slackwater."
            )
        return found

    def upgrade(self) -> str | None:
        """Create or upgrade the tables, whole or not at all. Returns the version that they had."""
        if (found := self.revision()) != REVISION:
            with self.altering() as connection:
                if (found := self.revision_in(connection)) != REVISION:
                    from slackwater.store.migrations import migrate

                    migrate(connection, REVISION)
        return found

    def check_schema(self, upgrade: bool = False) -> None:
        """Create the tables if there are none. Older ones are upgraded, or else refused."""
        if self._checked:
            return
        if (found := self.revision()) != REVISION:
            if found and not upgrade:
                raise OlderSchemaError(
                    f"The store at {self.name} has schema {found}, and this release needs {REVISION}. It was left "
                    "untouched. Stop the older release, and run `slackwater store upgrade`."
                )
            self.upgrade()
        self._checked = True

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        try:
            with self._connect(write) as connection, connection.begin():
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA foreign_keys = ON")
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                elif write:
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
                else:
                    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                yield connection
        except exc.DBAPIError as error:
            is_ours = isinstance(error, exc.IntegrityError | exc.ProgrammingError | exc.DataError)
            if is_ours and _code(error) != _POSTGRES_DENIED:
                raise
            cause = cause_of(error)
            if _code(error) in (*_NO_ROOM, _POSTGRES_DISK_FULL):
                cause += ". Its disk seems to be full. Make room there, and it works again."
            raise StoreUnavailableError(f"The store at {self.name} cannot be used: {cause}") from None

    def _connect(self, write: bool) -> Connection:
        """Connect, retrying while SQLite is busy or PostgreSQL is out of connections."""
        give_up = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                return self._sqlite_reader() if self.is_sqlite and not write else self.engine.connect()
            except exc.OperationalError as error:
                is_busy = _FULL.search(str(error.orig)) or _code(error) == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > give_up:
                    raise
            time.sleep(random.uniform(0.005, 0.1) if self.is_sqlite else random.uniform(0.2, 1))

    def _sqlite_reader(self) -> Connection:
        """Readers share the WAL index file. If the disk is too full for it, lock exclusively and keep it in memory."""
        try:
            return self._opened()
        except exc.OperationalError as error:
            if _code(error) not in _NO_ROOM_FOR_INDEX:
                raise
        return self._opened("busy_timeout = 0", "locking_mode = EXCLUSIVE")  # Two that waited would deadlock.

    def _opened(self, *pragmas: str) -> Connection:
        with ExitStack() as close_on_error:
            connection = close_on_error.enter_context(self.engine.connect())
            for pragma in (*pragmas, "schema_version"):
                connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            connection.rollback()
            close_on_error.pop_all()
        return connection

    def _use_write_ahead_log(self) -> None:
        """Readers then never wait for a writer. SQLite reports a busy file at once here, so try a few times."""
        for attempt in range(200):
            try:
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except exc.OperationalError:
                time.sleep(0.001 * attempt)


@lru_cache(maxsize=8)
def _engine(url: URL) -> Engine:
    """An engine with no pool. It is cached for its compiled statements, which take longer to build than to run."""
    sqlite_options = {"timeout": WAIT_SECONDS, "isolation_level": None}
    postgres_options = {"connect_timeout": 20, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
    options = sqlite_options if url.get_backend_name() == "sqlite" else postgres_options
    try:
        return create_engine(url, poolclass=NullPool, connect_args=options, hide_parameters=True)
    except ImportError:
        raise InputError("A PostgreSQL store needs its driver: install slackwater[postgres].") from None


def cause_of(error: exc.StatementError) -> str:
    """The database's own words, without the statement or its values."""
    return str(error.orig).strip().partition("\n")[0]


def _code(error: exc.DBAPIError) -> int | str | None:
    return getattr(error.orig, "sqlite_errorcode", None) or getattr(error.orig, "sqlstate", None)


def postgres_url(
    user: str | None, password: str | None, host: str | None, port: int | None, name: str | None, query: dict[str, str]
) -> str:
    return URL.create("postgresql", user, password, host, port, name, query).render_as_string(hide_password=False)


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


def insert_into(tx: Transaction, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say what to do on a conflict."""
    return sqlite.insert(table) if tx.is_sqlite else postgresql.insert(table)


def upsert(tx: Transaction, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, or overwrite the given columns of those whose primary key is taken."""
    if rows:
        insert, keys = insert_into(tx, table), table.primary_key.columns.keys()
        changes = {name: insert.excluded[name] for name in rows[0] if name not in keys}
        tx.execute(insert.on_conflict_do_update(index_elements=keys, set_=changes), list(rows))
