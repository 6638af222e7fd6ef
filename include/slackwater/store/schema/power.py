"""Measured power."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

# One row for each feed of power readings. `watts` is a GPU's mean under load, or null without enough readings.
power_sources = Table(
    "power_sources",
    metadata,
    Column("source", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("gpu", Text, nullable=False),
    Column("read_until", Instant, nullable=False),
    Column("last_reading_at", BigInteger),
    Column("watts", Double),
)

# How many whole cards were under load, and their watts together.
pool_power = Table(
    "pool_power",
    metadata,
    Column("source", Text, primary_key=True),
    Column("starts_at", BigInteger, primary_key=True),
    Column("ends_at", BigInteger, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("watts", Double, nullable=False),
    sqlite_with_rowid=False,
)

# How many cards or MIG instances of a pod had a reading, and its share of their watts.
pod_power = Table(
    "pod_power",
    metadata,
    Column("site", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("pod", Text, primary_key=True),
    Column("starts_at", BigInteger, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("ends_at", BigInteger, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("watts", Double, nullable=False),
    Index("pod_power_by_start", "starts_at", "source"),
    sqlite_with_rowid=False,
)
