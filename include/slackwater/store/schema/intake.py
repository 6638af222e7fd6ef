"""Work that has come by API or queue."""

from sqlalchemy import Column, Table, Text

from slackwater.store.schema.base import Instant, metadata

# `id` is also that of the job that it becomes, and `run_id` is the one DAG run that may make that job.
submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("sender", Text, nullable=False),
    Column("accepted_at", Instant, nullable=False, index=True),
    Column("stage", Text, nullable=False, index=True),
    Column("run_id", Text),
    Column("detail", Text, nullable=False),
    Column("body", Text, nullable=False),
    # Copies from `body`, by which submissions are filtered and searched.
    *(Column(name, Text) for name in ("team", "name", "image")),
)

# The first response to each write. `id` is a hash of the sender and their key, and `digest` of the request.
idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("expires_at", Instant, nullable=False, index=True),
    Column("answer", Text, nullable=False),
)
