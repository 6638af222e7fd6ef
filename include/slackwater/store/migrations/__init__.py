"""Alembic migrations. One that has been released is never edited."""

from collections.abc import Mapping
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, create_engine, inspect

from slackwater.errors import InputError
from slackwater.store.schema import VERSION_TABLE


def migrate(connection: Connection, revision: str) -> None:
    """Apply every migration up to `revision`, inside the connection's transaction."""
    config = _config()
    config.attributes.update(connection=connection, version_table=VERSION_TABLE)
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise InputError(f"The store has a schema that no release has written: {error}.") from None


@cache
def steps() -> Mapping[str, str]:
    """Each revision's description, oldest first."""
    scripts = ScriptDirectory.from_config(_config()).walk_revisions()
    return dict(sorted((script.revision, script.doc) for script in scripts))


@cache
def table_names(revision: str) -> frozenset[str]:
    """The tables that hold data in that version."""
    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        migrate(connection, revision)
        return frozenset(inspect(connection).get_table_names()) - {VERSION_TABLE}


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "slackwater.store:migrations")
    return config
