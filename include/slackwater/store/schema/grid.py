"""Signals, forecasts, feeds and grid events."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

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
rate_limits = Table(
    "turns",
    metadata,
    Column("name", Text, primary_key=True),
    Column("next_at", Double, nullable=False),
)
