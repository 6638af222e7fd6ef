"""The last observed depth of each message queue."""

from sqlalchemy import Column, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

# The counts are null while the broker cannot be used.
queue_states = Table(
    "queue_states",
    metadata,
    Column("conn_id", Text, primary_key=True),
    Column("looked_at", Instant, nullable=False),
    Column("ready", Integer),
    Column("dead", Integer),
)
