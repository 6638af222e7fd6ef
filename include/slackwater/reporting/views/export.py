"""Savings as CSV."""

from dataclasses import astuple
from typing import Literal

from sqlalchemy import select

from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.export import as_csv
from slackwater.reporting.views.savings import FIGURES, Grouping, Selection, sums
from slackwater.store.schema import jobs, receipts


def savings_csv(tx: LedgerTransaction, selection: Selection, by: Grouping | Literal["job"]) -> str:
    if by != "job":
        return as_csv((by, *FIGURES), map(astuple, sums(tx, selection, by)))
    r, j = receipts.c, jobs.c
    names = (r.job_id.label("job"), j.dag_id.label("dag"), j.task_id.label("task"), r.site, j.state, r.closed_at)
    flags = (r.on_time, r.estimated, r.generated)
    query = select(*names, *flags, r.saving_usd, r.saving_kg, r.cost_usd, r.carbon_kg, r.baseline_kind).join_from(
        receipts, jobs
    )
    rows = tx.execute(query.where(*selection.conditions(tx)).order_by(r.closed_at, r.job_id))
    return as_csv(list(rows.keys()), rows)
