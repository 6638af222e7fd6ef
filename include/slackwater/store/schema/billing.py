"""What the bill is worked out from."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

# Each job's place in the baseline's queue, which is ordered by `ready_at` and then by `sequence`.
baseline_queue = Table(
    "baseline_queue",
    metadata,
    Column("sequence", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id"), nullable=False, unique=True),
    Column("ready_at", BigInteger, nullable=False),
    Column("shifted", Boolean, nullable=False),
    Column("stale", Boolean, nullable=False, index=True),
    Column("final", Boolean, nullable=False),
    # The values that its receipt waits for, as JSON, and when it stops waiting.
    Column("awaits", Text),
    Column("due_at", Instant, index=True),
    Index("baseline_queue_in_order", "final", "ready_at", "sequence"),
)

# The pieces of each job's runs, in each schedule: actual, baseline or shadow.
usages = Table(
    "usages",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("schedule", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("site", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("starts_at", BigInteger, nullable=False),
    Column("ends_at", BigInteger, nullable=False, index=True),
    Column("gpus", Integer, nullable=False),
    Column("width", Integer, nullable=False),
    Column("kw", Double, nullable=False),
    Column("team", Text),
    Column("nodes", Integer, nullable=False),
    Column("energy_usd", Double),
    Column("demand_usd", Double),
    Column("rent_usd", Double),
    Column("egress_usd", Double),
    Column("carbon_kg", Double),
)

# The GPUs that other people's pods took, as the sweep saw them.
foreign_loads = Table(
    "foreign_loads",
    metadata,
    Column("site", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("starts_at", Instant, primary_key=True),
    Column("ends_at", Instant, nullable=False, index=True),
    Column("gpus", Integer, nullable=False),
)
