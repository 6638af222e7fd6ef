"""Runs migrations inside the transaction that `Database` has opened and locked."""

from alembic import context

context.configure(**context.config.attributes, transactional_ddl=True, render_as_batch=True)
context.run_migrations()
