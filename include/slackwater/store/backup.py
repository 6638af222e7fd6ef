"""Copy a store into one file, and back into either database. Rows are copied as they are stored, in any version."""

import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, MetaData, Table, delete, exc, func, insert, literal, select

from slackwater.errors import InputError
from slackwater.store import backup_file
from slackwater.store.backup_file import BackupHeader, DamagedBackupError, TableHeading
from slackwater.store.database import Database, NewerSchemaError, cause_of
from slackwater.store.migrations import migrate, steps, table_names
from slackwater.store.schema import REVISION, VERSION_TABLE, ledger

_BATCH = 500


@dataclass(frozen=True)
class BackupContents:
    revision: str
    made_at: datetime
    rows: dict[str, int]
    """The number of rows in each table."""


def back_up(store: Database, path: Path, now: datetime, overwrite: bool = False) -> BackupContents:
    """Write a consistent snapshot of the store. It is not upgraded, and writers are not blocked."""
    _check_target(store, path, overwrite)
    if store.revision() is None:
        raise InputError(f"There is no store at {store.name}. Name it with --home or $SLACKWATER_STORE_URL.")
    with store.read_as_is() as connection:
        revision, rows = str(store.revision_in(connection)), {}
        with backup_file.writing(path, BackupHeader(revision=revision, made_at=now)) as file:
            for table in _tables(store, connection, revision):
                file.begin(TableHeading(table=table.name, columns=table.columns.keys()))
                rows[table.name] = 0
                with connection.execute(select(table).execution_options(yield_per=_BATCH)) as result:
                    for batch in result.partitions():
                        file.add(batch)
                        rows[table.name] += len(batch)
    return BackupContents(revision, now, rows)


def _check_target(store: Database, path: Path, overwrite: bool) -> None:
    own = [os.path.realpath(store.name) + end for end in ("", "-wal", "-shm", "-journal")] if store.is_sqlite else []
    if os.path.realpath(path) in own:
        raise InputError(f"{path}: is the store itself. Name another file.")
    if os.path.lexists(path) and not path.is_file():
        raise InputError(f"{path}: is not a plain file. Name the file to write.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path}: exists. Name another file, or add --overwrite.")


def verify(path: Path) -> BackupContents:
    """What a backup holds. Raises unless it is intact, and of a version that this release knows."""
    header = backup_file.read_header(path)
    rows = backup_file.count_rows(path)
    if header.revision > REVISION:
        raise NewerSchemaError(
            f"{path}: has schema {header.revision}, and this release knows up to {REVISION}. "
            "Nothing was restored. Upgrade Slackwater."
        )
    if header.revision not in steps() or rows.keys() != table_names(header.revision):
        raise DamagedBackupError(path, f"its tables are not those of schema {header.revision}")
    return BackupContents(header.revision, header.made_at, rows)


def restore(store: Database, path: Path, replace: bool = False) -> BackupContents:
    """In one transaction: build the tables of the backup's version, fill them, and upgrade them."""
    contents = verify(path)
    with store.altering() as connection:
        _clear(store, connection, replace)
        migrate(connection, contents.revision)
        tables = _tables(store, connection, contents.revision)
        for table in reversed(tables):
            connection.execute(delete(table))
        _fill(connection, {table.name: table for table in tables}, path)
        if not store.is_sqlite:
            _advance_sequences(connection, tables)
        migrate(connection, REVISION)
    return contents


def _tables(store: Database, connection: Connection, revision: str) -> list[Table]:
    """Slackwater's tables, in foreign-key order."""
    if revision not in steps():
        raise InputError(f"The store at {store.name} has schema {revision}, which no release has written.")
    found = MetaData()
    try:
        found.reflect(connection, only=sorted(table_names(revision)), resolve_fks=False)
    except exc.InvalidRequestError:
        raise InputError(f"The store at {store.name} lacks tables that schema {revision} has.") from None
    return found.sorted_tables


def _clear(store: Database, connection: Connection, replace: bool) -> None:
    """Drop our tables, even those of a store that has lost some."""
    if (revision := store.revision_in(connection)) is None:
        return
    ours, found = {VERSION_TABLE, *table_names(revision if revision in steps() else REVISION)}, MetaData()
    found.reflect(connection, only=lambda name, _: name in ours, resolve_fks=False)
    if not store.is_sqlite:
        for name in sorted(found.tables, key=lambda name: name != ledger.name):  # As every writer does.
            connection.exec_driver_sql(f'LOCK TABLE "{name}"')
    data = [table for table in found.tables.values() if table.name not in (VERSION_TABLE, ledger.name)]
    if not replace and any(connection.scalar(select(literal(1)).select_from(table).limit(1)) for table in data):
        raise InputError(f"The store at {store.name} holds data, and was left untouched. --replace discards it.")
    found.drop_all(connection, checkfirst=False)


def _fill(connection: Connection, tables: dict[str, Table], path: Path) -> None:
    for name, rows in backup_file.read_rows(path):
        if not rows:
            continue
        if name not in tables or rows[0].keys() != set(tables[name].columns.keys()):
            raise DamagedBackupError(path, f"the columns of {name} are not those of its schema")
        try:
            connection.execute(insert(tables[name]), rows)
        except (exc.IntegrityError, exc.DataError) as error:
            raise InputError(f"{path}: a row of {name} was refused: {cause_of(error)}. Nothing was restored.") from None


def _advance_sequences(connection: Connection, tables: list[Table]) -> None:
    """PostgreSQL would otherwise give the next row a number that is taken."""
    for table in tables:
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
