"""Add the tables for billing, risk and pipelines, each receipt's kind of baseline, and each job's team and name."""

import json
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_A_MONTH = 32 * 86400


def upgrade() -> None:
    queue = op.create_table(
        "baseline_queue",
        sa.Column("sequence", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), nullable=False, unique=True),
        sa.Column("ready_at", sa.BigInteger(), nullable=False),
        sa.Column("shifted", sa.Boolean(), nullable=False),
        sa.Column("stale", sa.Boolean(), nullable=False, index=True),
        sa.Column("final", sa.Boolean(), nullable=False),
        sa.Column("awaits", sa.Text()),
        sa.Column("due_at", sa.BigInteger(), index=True),
    )
    op.create_index("baseline_queue_in_order", "baseline_queue", ["final", "ready_at", "sequence"])
    op.create_table(
        "usages",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("schedule", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("starts_at", sa.BigInteger(), nullable=False),
        sa.Column("ends_at", sa.BigInteger(), nullable=False, index=True),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("kw", sa.Double(), nullable=False),
        sa.Column("team", sa.Text()),
        sa.Column("nodes", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in ("energy_usd", "demand_usd", "rent_usd", "egress_usd", "carbon_kg")),
    )
    op.create_table(
        "foreign_loads",
        sa.Column("site", sa.Text(), primary_key=True),
        sa.Column("pool", sa.Text(), primary_key=True),
        sa.Column("starts_at", sa.BigInteger(), primary_key=True),
        sa.Column("ends_at", sa.BigInteger(), nullable=False, index=True),
        sa.Column("gpus", sa.Integer(), nullable=False),
    )
    op.create_table(
        "experience",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("closed_at", sa.BigInteger(), nullable=False, index=True),
        sa.Column("planned_seconds", sa.Double(), nullable=False),
        sa.Column("real_seconds", sa.Double(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
    )
    op.create_table(
        "stages",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("shards", sa.Integer(), nullable=False),
        sa.Column("advance", sa.Boolean(), nullable=False, index=True),
        sa.Column("gap_seconds", sa.Integer()),
    )
    op.create_index("stages_by_pipeline", "stages", ["pipeline", "name"])
    op.add_column("reservations", sa.Column("nodes", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("receipts", sa.Column("baseline_kind", sa.Text(), nullable=False, server_default="unqueued"))
    _add_labels()
    op.drop_index("receipts_totals", "receipts")
    flags = ["on_time", "settled", "generated", "estimated", "baseline_kind"]
    figures = ["saving_usd", "saving_kg", "cost_usd", "carbon_kg"]
    keys = ["closed_at", "dag_id", "team", "site"]
    op.create_index("receipts_totals", "receipts", [*keys, *flags, *figures, "job_id"])
    _enqueue_recent_jobs(queue)


def _add_labels() -> None:
    """The columns by which jobs are told apart, filled from the JSON that is stored."""
    added = {
        "jobs": ("team", "name", "image", "submitter", "cancel_reason"),
        "submissions": ("team", "name", "image"),
        "receipts": ("team",),
    }
    for table, names in added.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.Text()))
    database = op.get_bind()
    is_sqlite = database.dialect.name == "sqlite"
    team = "json_extract(request, '$.job.team')" if is_sqlite else "CAST(request AS json) -> 'job' ->> 'team'"
    op.execute(f"UPDATE jobs SET team = {team}")
    op.execute("UPDATE receipts SET team = (SELECT team FROM jobs WHERE jobs.id = receipts.job_id)")
    rows = []
    for name, sender, text in database.execute(sa.text("SELECT id, sender, body FROM submissions")):
        body = json.loads(text)
        labels = {"image": body["image"], "name": body["image"].rpartition("/")[2].partition("@")[0]}
        rows.append({"id": name, "sender": sender, "team": body.get("team") or None, **labels})
    for table, last in (("submissions", "team = :team"), ("jobs", "submitter = :sender")) if rows else ():
        database.execute(sa.text(f"UPDATE {table} SET name = :name, image = :image, {last} WHERE id = :id"), rows)


def _enqueue_recent_jobs(queue: sa.Table) -> None:
    """The open jobs and those of the last month, so that the month's peak and its statement are whole."""
    recent = sa.text(
        "SELECT jobs.id, jobs.request FROM jobs LEFT JOIN receipts ON receipts.job_id = jobs.id "
        "WHERE receipts.job_id IS NULL OR NOT receipts.settled "
        "OR receipts.closed_at > (SELECT max(closed_at) FROM receipts) - :month ORDER BY jobs.submitted_at, jobs.id"
    )
    rows = []
    for job_id, request in op.get_bind().execute(recent, {"month": _A_MONTH}):
        job = json.loads(request)["job"]
        ready = max(datetime.fromisoformat(at) for at in (job["submitted"], job["not_before"]) if at)
        rows.append(
            {"job_id": job_id, "ready_at": int(ready.timestamp()), "shifted": True, "stale": True, "final": False}
        )
    op.bulk_insert(queue, rows)
