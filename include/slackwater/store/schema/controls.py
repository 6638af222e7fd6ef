"""Pauses of shifting, and the history of endpoints' load."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

# Shifting is paused while a row has no `resumed_at`.
shifting_pauses = Table(
    "shifting_pauses",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("paused_at", Instant, nullable=False),
    Column("paused_by", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("resumed_at", Instant),
    Column("resumed_by", Text),
)

# The GPUs that an endpoint's booked replicas held at a site. The present row has no `ends_at`.
endpoint_loads = Table(
    "endpoint_loads",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("ends_at", Instant, index=True),
    Column("pool", Text, nullable=False),
    Column("gpus", Integer, nullable=False),
)
