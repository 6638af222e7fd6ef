"""`slackwater store`: upgrade the store's tables, back them up, and restore them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slackwater.cli.options import Home
from slackwater.cli.settings import load_settings

if TYPE_CHECKING:
    from slackwater.store import Database
    from slackwater.store.backup import BackupContents

UPGRADE_NEEDED = 3
"""The exit code of `upgrade --check`. Errors have 1 and 2."""

app = typer.Typer(
    help="Upgrade, back up and restore the store that Airflow uses.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup, such as slackwater.backup.gz.")]


@app.command()
def upgrade(
    home: Home = None,
    check: Annotated[bool, typer.Option("--check", help="Change nothing. Exit with 3 if there is work to do.")] = False,
) -> None:
    """Create the store's tables, or bring them to this release's schema. Running it again changes nothing."""
    from slackwater.store.migrations import steps
    from slackwater.store.schema import REVISION

    store = _open(home)
    found = store.revision() if check else store.upgrade()
    if found == REVISION:
        typer.echo(f"The store at {store.name} has schema {REVISION}, which is current.")
        return
    if found is None:
        typer.echo(f"{'Would create' if check else 'Created'} the store at {store.name}, with schema {REVISION}.")
    else:
        did = "Would upgrade" if check else "Upgraded"
        typer.echo(f"{did} the store at {store.name} from schema {found} to {REVISION}:")
        typer.echo("\n".join(f"  {revision}  {what}" for revision, what in steps().items() if revision > found))
    if check:
        raise typer.Exit(UPGRADE_NEEDED)


@app.command()
def backup(
    file: File,
    home: Home = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE, once the new one is whole.")] = False,
) -> None:
    """Write the whole store to one file. Slackwater may be running, and the store is not changed."""
    from slackwater.common.times import utcnow
    from slackwater.store.backup import back_up

    store = _open(home)
    contents = back_up(store, file, utcnow(), overwrite)
    typer.echo(f"Backed up the store at {store.name} to {file}: {_describe(contents)}.")


@app.command()
def restore(
    file: File,
    home: Home = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard all that the store holds now.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check the file. No store is opened.")] = False,
) -> None:
    """Load a backup into SQLite or PostgreSQL, whole or not at all. Stop Airflow first."""
    from slackwater.store import backup
    from slackwater.store.schema import REVISION

    if check:
        typer.echo(f"{file} is intact: {_describe(backup.verify(file))}.")
        return
    store = _open(home)
    contents = backup.restore(store, file, replace)
    typer.echo(f"Restored {file} to the store at {store.name}: {_describe(contents)}.")
    if contents.revision != REVISION:
        typer.echo(f"Upgraded it to schema {REVISION}.")


def _open(home: Path | None) -> "Database":
    from slackwater.store import Database

    return Database(load_settings(home).store_url)


def _describe(contents: "BackupContents") -> str:
    from slackwater.common.times import format_instant

    size = f"{sum(contents.rows.values()):,} rows in {len(contents.rows)} tables"
    return f"{size}, schema {contents.revision}, as of {format_instant(contents.made_at)}"
