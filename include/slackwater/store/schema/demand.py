"""Endpoints' traffic, cold starts, wake-up requests and autoscaler state."""

from sqlalchemy import Column, Double, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

endpoint_minutes = Table(
    "endpoint_minutes",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("requests", Double),
    Column("queued", Double),
    Column("errors", Double),
    Column("p95_ms", Double),
    Column("p99_ms", Double),
)

cold_starts = Table(
    "cold_starts",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("pod", Text, primary_key=True),
    Column("started_at", Instant, primary_key=True),
    Column("seconds", Double, nullable=False),
)

wakes = Table(
    "wakes",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("asked_at", Instant, nullable=False),
    Column("until", Instant, nullable=False),
    Column("replicas", Integer),
    Column("reason", Text, nullable=False),
)

scaling_states = Table(
    "scaling_states",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("state", Text, nullable=False),
)
