"""The tables as this release expects them. Every change here needs a migration and a new `REVISION`."""

from slackwater.store.schema import billing, controls, demand, intake, queues, review, serving, watch
from slackwater.store.schema.base import Instant, metadata
from slackwater.store.schema.batch import configs, decisions, jobs, ledger, pool_states, receipts, reservations, runs
from slackwater.store.schema.grid import (
    feed_series,
    feeds,
    forecast_errors,
    forecast_models,
    forecasts,
    grid_events,
    rate_limits,
    signals,
)
from slackwater.store.schema.power import pod_power, pool_power, power_sources

__all__ = [
    "REVISION",
    "VERSION_TABLE",
    "Instant",
    "billing",
    "configs",
    "controls",
    "decisions",
    "demand",
    "feed_series",
    "feeds",
    "forecast_errors",
    "forecast_models",
    "forecasts",
    "grid_events",
    "intake",
    "jobs",
    "ledger",
    "metadata",
    "pod_power",
    "pool_power",
    "pool_states",
    "power_sources",
    "queues",
    "rate_limits",
    "receipts",
    "reservations",
    "review",
    "runs",
    "serving",
    "signals",
    "watch",
]

REVISION = "0003"
VERSION_TABLE = "slackwater_version"
