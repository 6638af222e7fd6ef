"""The grid watch's state between runs."""

from sqlalchemy import Column, Table, Text

from slackwater.store.schema.base import Instant, metadata

# Each migration that was asked for. `run_id` is that of the migration's DAG run, which tells it from one made by hand.
move_orders = Table(
    "move_orders",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("endpoint", Text, nullable=False),
    Column("made_at", Instant, nullable=False, index=True),
    Column("move", Text, nullable=False),
)

# Load that cannot be shed: one row for each event at a site.
unshed_loads = Table(
    "unshed_loads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("seen_at", Instant, nullable=False),
    Column("announced_at", Instant),
    Column("hooked_at", Instant),
    Column("load", Text, nullable=False),
)
