"""What is running, what waits, and what we have saved."""

from datetime import datetime

from slackwater.batch.jobs import Record
from slackwater.batch.ledger.store.shadow import ShadowTotals
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.job_filter import JobFilter
from slackwater.reporting.store.job_list import JobList, list_jobs
from slackwater.reporting.store.jobs import next_start
from slackwater.reporting.store.savings import SavingsFilter, SavingsTotal, last_days, total, would_have_saved
from slackwater.reporting.views.sites import SiteView, sites_now

DAYS = 30
_ROWS = 8


class Overview(Record):
    running: JobList
    waiting: JobList
    next_start: datetime | None
    days: int
    saved: SavingsTotal
    """Over the last `days`."""
    shadow: ShadowTotals | None
    sites: list[SiteView]


def overview(tx: LedgerTransaction, scope: DagScope) -> Overview:
    return Overview(
        running=list_jobs(tx, JobFilter(scope), "running", limit=_ROWS),
        waiting=list_jobs(tx, JobFilter(scope), "waiting", limit=_ROWS),
        next_start=next_start(tx, scope),
        days=DAYS,
        saved=total(tx, SavingsFilter(scope, last_days(tx.now, DAYS))),
        shadow=would_have_saved(tx, SavingsFilter(scope, last_days(tx.now, DAYS))),
        sites=sites_now(tx),
    )
