"""The ledger, and the life of each job."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from slackwater.store.schema.base import Instant, metadata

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
    # A copy from `remaining`, so that staggering the wake-ups of all waiting jobs needs only an index.
    Column("stagger_seconds", Integer, nullable=False, server_default="0"),
    # Copies from `request`, by which jobs are filtered and searched.
    *(Column(name, Text) for name in ("team", "name", "image", "submitter")),
    # Set once someone has cancelled the job. It then never waits for another run.
    Column("cancel_reason", Text),
    Index("jobs_by_task", "dag_id", "task_id", "submitted_at"),
    Index("jobs_turns", "state", "id", "stagger_seconds"),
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
    Column("nodes", Integer, nullable=False, server_default="1"),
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
    Index("runs_by_outcome", "outcome", "ended_at"),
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
    Index("decisions_by_kind", "kind", "id"),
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
    # Copies from `receipt`, so that a covering index answers the queries for totals.
    Column("dag_id", Text),
    Column("estimated", Boolean),
    Column("cost_usd", Double),
    Column("carbon_kg", Double),
    Column("baseline_kind", Text, nullable=False, server_default="unqueued"),
    Column("team", Text),
    Index(
        "receipts_totals",
        "closed_at",
        "dag_id",
        "team",
        "site",
        "on_time",
        "settled",
        "generated",
        "estimated",
        "baseline_kind",
        "saving_usd",
        "saving_kg",
        "cost_usd",
        "carbon_kg",
        "job_id",
    ),
)

# Each finished job's planned and real duration and failures, from which the risk of being late is learned.
experience = Table(
    "experience",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("closed_at", Instant, nullable=False, index=True),
    Column("planned_seconds", Double, nullable=False),
    Column("real_seconds", Double, nullable=False),
    Column("failures", Integer, nullable=False),
)

pool_states = Table(
    "pool_states",
    metadata,
    Column("site", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("observed_at", Instant, nullable=False),
    Column("state", Text, nullable=False),
)

# The jobs of pipelines. Their `Stage` is in the job itself; these are the parts that queries need.
stages = Table(
    "stages",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("pipeline", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("shard", Integer, nullable=False),
    Column("shards", Integer, nullable=False),
    Column("advance", Boolean, nullable=False, index=True),
    # From the end of the stages before it until its task began.
    Column("gap_seconds", Integer),
    Index("stages_by_pipeline", "pipeline", "name"),
)
