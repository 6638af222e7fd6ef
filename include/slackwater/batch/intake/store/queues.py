"""The stored state of each message queue, from which every API server gives the same metrics."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema.queues import queue_states


class QueueState(NamedTuple):
    conn_id: str
    looked_at: datetime
    ready: int | None = None
    """The messages that wait in the queue. None if the broker could not be used."""
    dead: int | None = None


def save_state(tx: Transaction, state: QueueState) -> None:
    upsert(tx, queue_states, [state._asdict()])


def states_since(tx: Transaction, since: datetime) -> list[QueueState]:
    return [QueueState(*row) for row in tx.execute(select(queue_states).where(queue_states.c.looked_at > since))]
