"""The tables as this release expects them. Every change here needs a migration and a new `REVISION`."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from slackwater.times import from_epoch, to_epoch

REVISION = "0001"


class Instant(TypeDecorator[datetime]):
    """An aware datetime, kept as epoch seconds so that both databases treat it alike."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_epoch(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_epoch(value)


metadata = MetaData()

# Signals and forecasts are read in bulk into arrays, so their times are plain epoch seconds.
signals = Table(
    "signals",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("starts_at", BigInteger, primary_key=True),
    Column("known_at", BigInteger, primary_key=True),
    Column("ends_at", BigInteger, nullable=False),
    Column("value", Double, nullable=False),
    Column("source", Text, nullable=False),
    Index("signals_by_end", "zone", "signal", "ends_at"),
    sqlite_with_rowid=False,
)

forecasts = Table(
    "forecasts",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("issued_at", BigInteger, primary_key=True),
    Column("starts_at", BigInteger, primary_key=True),
    Column("ends_at", BigInteger, nullable=False),
    Column("mean", Double, nullable=False),
    Column("p10", Double),
    Column("p50", Double),
    Column("p90", Double),
    sqlite_with_rowid=False,
)

forecast_models = Table(
    "forecast_models",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("issued_at", Instant, nullable=False),
    Column("method", Text, nullable=False),
    Column("fallback", Text),
    Column("typical", Double),
    Column("model", Text, nullable=False),
)

forecast_errors = Table(
    "forecast_errors",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("lead_hours", Integer, primary_key=True),
    Column("scored_at", Instant, nullable=False),
    Column("points", Integer, nullable=False),
    Column("mean_absolute_error", Double, nullable=False),
    Column("coverage", Double),
)

feeds = Table(
    "feeds",
    metadata,
    Column("name", Text, primary_key=True),
    Column("tried_at", Instant, nullable=False),
    Column("succeeded_at", Instant),
    # A hash of the options and zones of the last success. When it changes, history is fetched again.
    Column("setup", Text),
    Column("error", Text),
)

# How far each feed's values reach in each series.
feed_series = Table(
    "feed_series",
    metadata,
    Column("feed", Text, primary_key=True),
    Column("zone", Text, primary_key=True),
    Column("signal", Text, primary_key=True),
    Column("ends_at", Instant, nullable=False),
)

grid_events = Table(
    "grid_events",
    metadata,
    Column("source", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("ends_at", Instant, nullable=False, index=True),
    Column("known_at", Instant, nullable=False),
    Column("zone", Text),
    Column("site", Text),
    Column("stress", Text),
    Column("limit_kw", Double),
    Column("surcharge_usd_per_mwh", Double),
    Column("reason", Text, nullable=False),
)

# When something that has a rate limit may next be done, in epoch seconds.
turns = Table(
    "turns",
    metadata,
    Column("name", Text, primary_key=True),
    Column("next_at", Double, nullable=False),
)

# One row. Updating it is the lock that every change to jobs and reservations takes first.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False),
    Column("config_id", Text),
    Column("planned_at", Instant),
    Column("memory", Text),
)

configs = Table(
    "configs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("policy_hash", Text, nullable=False),
    Column("fleet", Text, nullable=False),
    Column("policy", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("dag_id", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("submitted_at", Instant, nullable=False, index=True),
    Column("at_risk", Boolean, nullable=False),
    Column("stop_reason", Text),
    Column("request", Text, nullable=False),
    Column("remaining", Text, nullable=False),
    Index("jobs_by_task", "dag_id", "task_id", "submitted_at"),
)

reservations = Table(
    "reservations",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("site", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("starts_at", Instant, nullable=False),
    Column("ends_at", Instant, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("memory_gb", Double, nullable=False),
    Column("team", Text),
    Column("claimed", Boolean, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("config_id", Text, ForeignKey("configs.id"), nullable=False),
    Column("outcome", Text),
    Column("ended_at", Instant, index=True),
    Column("run", Text, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id"), index=True),
    Column("made_at", Instant, nullable=False),
    Column("kind", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("fallback", Text),
    Column("policy_hash", Text, nullable=False),
    Column("config_id", Text, ForeignKey("configs.id"), nullable=False),
    Column("options", Text),
)

receipts = Table(
    "receipts",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("closed_at", Instant, nullable=False, index=True),
    Column("site", Text),
    Column("on_time", Boolean),
    Column("settled", Boolean, nullable=False, index=True),
    Column("generated", Boolean, nullable=False),
    Column("saving_usd", Double),
    Column("saving_kg", Double),
    Column("receipt", Text, nullable=False),
)

pool_states = Table(
    "pool_states",
    metadata,
    Column("site", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("observed_at", Instant, nullable=False),
    Column("state", Text, nullable=False),
)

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
