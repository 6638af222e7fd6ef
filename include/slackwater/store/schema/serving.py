"""Endpoints: where their replicas are, what was decided, and their migrations."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

# `booked` replicas hold GPUs in the ledger. The other counts are what was last seen in the cluster.
endpoint_sites = Table(
    "endpoint_sites",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("pool", Text),
    Column("gpus", Integer, nullable=False, default=0),
    Column("booked", Integer, nullable=False, default=0),
    Column("replicas", Integer),
    Column("ready", Integer),
    Column("observed_at", Instant),
    Column("cold_start_seconds", Double),
    Column("kept", Integer, nullable=False, default=0),
    Column("stranded_at", Instant),
    Column("is_origin", Boolean, nullable=False, default=False),
)

# Endpoints that fleet.yaml does not list, as their annotations describe them.
found_endpoints = Table(
    "found_endpoints",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seen_at", Instant, nullable=False),
    Column("endpoint", Text, nullable=False),
)

endpoint_decisions = Table(
    "endpoint_decisions",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("endpoint", Text, nullable=False),
    Column("topic", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("made_at", Instant, nullable=False),
    Column("confirmed_at", Instant, nullable=False, index=True),
    Column("decision", Text, nullable=False),
    Index("endpoint_decisions_by_topic", "endpoint", "topic", "id"),
)

# `locks` repeats the endpoint's name until the migration is over, so that its uniqueness is the lock.
migrations = Table(
    "migrations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("endpoint", Text, nullable=False),
    Column("number", BigInteger, nullable=False, index=True),
    Column("locks", Text),
    Column("by_hand", Boolean, nullable=False),
    Column("unfinished", Boolean, nullable=False, index=True, default=False),
    Column("state", Text, nullable=False),
    Column("started_at", Instant, nullable=False),
    Column("migration", Text, nullable=False),
    Index("migrations_lock", "locks", unique=True),
    Index("migrations_by_endpoint", "endpoint", "number"),
)
