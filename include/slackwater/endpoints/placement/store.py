"""The grid watch's stored orders, and the loads that it has reported."""

from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import delete, select, update

from slackwater.endpoints.placement.messages import MoveOrder, UnshedLoad
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema.watch import move_orders, unshed_loads

Channel = Literal["announced_at", "hooked_at"]
KEPT = timedelta(days=30)


def save_order(tx: Transaction, order: MoveOrder) -> None:
    tx.execute(delete(move_orders).where(move_orders.c.made_at < order.made_at - KEPT))
    row = {"run_id": order.run_id, "endpoint": order.endpoint, "made_at": order.made_at}
    upsert(tx, move_orders, [row | {"move": order.model_dump_json()}])


def orders_since(tx: Transaction, since: datetime) -> list[MoveOrder]:
    """The orders made since then, oldest first."""
    query = select(move_orders.c.move).where(move_orders.c.made_at >= since).order_by(move_orders.c.made_at)
    return list(map(MoveOrder.model_validate_json, tx.scalars(query)))


def save_load(tx: Transaction, load: UnshedLoad, now: datetime) -> None:
    tx.execute(delete(unshed_loads).where(unshed_loads.c.seen_at < now - KEPT))
    row = {"id": load.id, "site": load.site, "seen_at": now, "load": load.model_dump_json()}
    upsert(tx, unshed_loads, [row])


def loads_since(tx: Transaction, since: datetime) -> list[tuple[UnshedLoad, datetime]]:
    """Reported loads with the time at which each was last seen, oldest first."""
    c = unshed_loads.c
    rows = tx.execute(select(c.load, c.seen_at).where(c.seen_at >= since).order_by(c.seen_at))
    return [(UnshedLoad.model_validate_json(text), seen_at) for text, seen_at in rows]


def is_reported(tx: Transaction, load: UnshedLoad, channel: Channel) -> bool:
    return tx.scalar(select(unshed_loads.c[channel]).where(unshed_loads.c.id == load.id)) is not None


def save_reported(tx: Transaction, load: UnshedLoad, channel: Channel, now: datetime) -> None:
    tx.execute(update(unshed_loads).where(unshed_loads.c.id == load.id).values({channel: now}))
