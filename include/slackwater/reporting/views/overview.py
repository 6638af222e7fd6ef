"""What is running, what waits, and what we have saved."""

from datetime import datetime

from sqlalchemy import func, select

from slackwater.batch.jobs import JobState, Record
from slackwater.batch.ledger.store.shadow import ShadowTotals
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.reporting.views.job_list import JobList, list_jobs
from slackwater.reporting.views.savings import Selection, Sum, total, would_have_saved
from slackwater.reporting.views.scope import Scope
from slackwater.reporting.views.sites import SiteNow, sites_now
from slackwater.store.schema import jobs, reservations

DAYS = 30
_ROWS = 8


class Overview(Record):
    running: JobList
    waiting: JobList
    next_start: datetime | None
    days: int
    saved: Sum
    """Over the last `days`."""
    shadow: ShadowTotals | None
    sites: list[SiteNow]


def overview(tx: LedgerTransaction, scope: Scope) -> Overview:
    c = reservations.c
    first = select(func.min(c.starts_at)).join_from(reservations, jobs)
    first = first.where(jobs.c.state == JobState.WAITING, scope.admits(jobs.c.dag_id))
    return Overview(
        running=list_jobs(tx, scope, "running", limit=_ROWS),
        waiting=list_jobs(tx, scope, "waiting", limit=_ROWS),
        next_start=tx.scalar(first),
        days=DAYS,
        saved=total(tx, Selection(scope, DAYS)),
        shadow=would_have_saved(tx, Selection(scope, DAYS)),
        sites=sites_now(tx),
    )
