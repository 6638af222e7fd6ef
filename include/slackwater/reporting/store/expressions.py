"""SQL expressions that several of these queries use."""

from datetime import datetime

from sqlalchemy import BigInteger, ColumnElement, bindparam, true, type_coerce

from slackwater.batch.jobs import JobState
from slackwater.reporting.scope import DagScope
from slackwater.store.schema import jobs

IS_OPEN = jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])


def in_scope(scope: DagScope, dag_id: ColumnElement[str]) -> ColumnElement[bool]:
    if scope.dag_ids is None:
        return true()
    return dag_id.in_(bindparam(None, sorted(scope.dag_ids), expanding=True))


def epoch(column: ColumnElement[datetime]) -> ColumnElement[int]:
    """A time column as the epoch seconds that are stored, with no conversion to `datetime`."""
    return type_coerce(column, BigInteger)
