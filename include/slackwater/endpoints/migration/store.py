"""Stored migrations of endpoints. Not to be confused with `migrations`, which upgrades the tables."""

from datetime import datetime

from sqlalchemy import ColumnElement, select

from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.migration.records import Migration, MigrationState
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema.serving import endpoint_sites, migrations

_c = migrations.c


def _where(tx: Transaction, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Migration]:
    query = select(_c.migration).where(*conditions).order_by(_c.number.desc()).limit(limit)
    return [Migration.model_validate_json(text) for text in tx.scalars(query)]


def save_migration(tx: Transaction, migration: Migration) -> None:
    """Needs the ledger's lock. Raises `IntegrityError` if the endpoint has another open migration."""
    number = tx.scalar(select(_c.number).where(_c.id == migration.id))
    last = tx.scalar(select(_c.number).order_by(_c.number.desc()).limit(1))
    row = migration.model_dump(include={"id", "endpoint", "state", "started_at"})
    row |= {"locks": migration.endpoint if migration.holds_lock else None, "number": number or (last or 0) + 1}
    row["by_hand"] = not migration.run_id.startswith(AUTOMATIC_RUN_PREFIX)
    row["unfinished"] = migration.holds_lock or migration.leftover or migration.cordoned
    upsert(tx, migrations, [row | {"migration": migration.model_dump_json()}])


def migration_of(tx: Transaction, migration_id: str) -> Migration | None:
    return next(iter(_where(tx, _c.id == migration_id)), None)


def open_migrations(tx: Transaction) -> dict[str, Migration]:
    """Open migrations by endpoint. While one is open, nothing else may change that endpoint's replicas or weights."""
    return {one.endpoint: one for one in _where(tx, _c.locks.is_not(None))}


def unfinished(tx: Transaction) -> list[Migration]:
    """Migrations that are open, or have left replicas up or nodes cordoned."""
    return _where(tx, _c.unfinished.is_(True))


def recent_migrations(
    tx: Transaction, endpoint: str | None = None, since: datetime | None = None, limit: int = 100
) -> list[Migration]:
    """Migrations, newest first."""
    conditions = [_c.endpoint == endpoint] if endpoint else []
    return _where(tx, *conditions, *([_c.started_at >= since] if since else []), limit=limit)


def history_of(tx: Transaction, endpoint: str) -> list[Migration]:
    """Its recent migrations, the latest first, and the last move that a person made, however old that is."""
    recent = recent_migrations(tx, endpoint)
    put = _where(tx, _c.endpoint == endpoint, _c.state == MigrationState.MOVED, _c.by_hand.is_(True), limit=1)
    return recent + [one for one in put if one not in recent]


def serving_site(tx: Transaction, endpoint: Endpoint) -> str:
    """The endpoint's current site: the target of its last move, else its recorded origin, else its home."""
    arrived = _c.state.in_([MigrationState.MOVED, MigrationState.FINISHING])
    moved = _where(tx, _c.endpoint == endpoint.name, arrived, limit=1)
    return moved[0].target if moved else _origin(tx, endpoint) or endpoint.home


def _origin(tx: Transaction, endpoint: Endpoint) -> str | None:
    if endpoint.router is None:
        return None
    c = endpoint_sites.c
    site: str | None = tx.scalar(select(c.site).where(c.endpoint == endpoint.name, c.is_origin))
    return site if site in endpoint.router.backends else None
