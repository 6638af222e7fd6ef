"""Stored idempotency keys."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, select

from slackwater.store.database import Transaction, upsert
from slackwater.store.schema.intake import idempotency_keys

_c = idempotency_keys.c


class StoredKey(NamedTuple):
    id: str
    digest: str
    expires_at: datetime
    answer: str


def find_key(tx: Transaction, key_id: str, now: datetime) -> StoredKey | None:
    """None if the key is unused or has expired."""
    query = select(_c.id, _c.digest, _c.expires_at, _c.answer).where(_c.id == key_id, _c.expires_at > now)
    row = tx.execute(query).first()
    return StoredKey(*row) if row else None


def save_key(tx: Transaction, key: StoredKey, now: datetime) -> None:
    """Store a key, and delete those that have expired."""
    tx.execute(delete(idempotency_keys).where(_c.expires_at <= now))
    upsert(tx, idempotency_keys, [key._asdict()])
