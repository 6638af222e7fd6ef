"""What keeps the jobs that are at risk from being on time."""

from collections import Counter

from sqlalchemy import select

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store.jobs import PLACING, latest_decisions
from slackwater.planner.model import Obstacle
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.expressions import in_scope
from slackwater.store import Transaction
from slackwater.store.schema import jobs

_SAMPLE = 200


def obstacles(tx: Transaction, scope: DagScope) -> list[Obstacle]:
    """Those of a sample of the waiting jobs at risk, the commonest first."""
    c = jobs.c
    query = select(c.id).where(c.state == JobState.WAITING, c.at_risk, in_scope(scope, c.dag_id)).order_by(c.id)
    made = latest_decisions(tx, list(tx.scalars(query.limit(_SAMPLE))), PLACING)
    found = Counter(one.options.obstacle for one in made.values() if not one.options.passed_over)
    return [obstacle for obstacle, _ in found.most_common() if obstacle]
