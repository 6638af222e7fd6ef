"""Savings summed by day, month, site, DAG and team. The sums use a covering index, so no receipt's JSON is read."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import BigInteger, ColumnElement, case, func, literal_column, select

from slackwater.batch.ledger.store.shadow import ShadowTotals, shadow_totals
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.store import IS_REPLAYED
from slackwater.common.times import from_epoch
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.expressions import epoch, in_scope
from slackwater.store.schema import jobs, receipts
from slackwater.store.schema.review import shadow_jobs

Grouping = Literal["day", "month", "site", "dag", "team"]
_c = receipts.c
_DAY = 86400


@dataclass(frozen=True)
class SavingsTotal:
    key: str | None = None
    """A UTC date or month, a DAG, a team or a site. None holds the jobs with no team, or that never ran."""
    jobs: int = 0
    on_time: int = 0
    late: int = 0
    negative: int = 0
    """The jobs that cost more than they would have at once, at home."""
    unknown: int = 0
    """The jobs whose saving in USD is unknown, and is left out of the sums."""
    estimated: int = 0
    generated: int = 0
    saving_usd: float | None = None
    saving_kg: float | None = None
    baseline_usd: float | None = None
    """None unless it is known for every job whose saving is."""
    baseline_kg: float | None = None
    unqueued: int = 0
    """Older receipts, whose baseline ignored queueing. Their savings are in none of the figures above."""
    unqueued_saving_usd: float | None = None


FIGURES = tuple(field.name for field in fields(SavingsTotal))[1:]


@dataclass(frozen=True)
class SavingsFilter:
    """The receipts of jobs that closed from `since` and before `until`. None sets no bound, and no filter."""

    scope: DagScope
    since: datetime | None = None
    until: datetime | None = None
    site: str | None = None
    dag_id: str | None = None
    team: str | None = None

    def during(self, at: ColumnElement[datetime]) -> list[ColumnElement[bool]]:
        return [*([at >= self.since] if self.since else []), *([at < self.until] if self.until else [])]

    def conditions(self) -> list[ColumnElement[bool]]:
        asked = ((_c.site, self.site), (_c.dag_id, self.dag_id), (_c.team, self.team))
        narrowed = [column == value for column, value in asked if value is not None]
        return [*self.during(_c.closed_at), in_scope(self.scope, _c.dag_id), *narrowed]


def last_days(now: datetime, days: int) -> datetime:
    """The start of the last `days` UTC days, today included."""
    return now.replace(hour=0, minute=0, second=0) - timedelta(days=days - 1)


def total(tx: LedgerTransaction, selection: SavingsFilter) -> SavingsTotal:
    return SavingsTotal(None, *tx.execute(select(*_figures()).where(*selection.conditions())).one())


def would_have_saved(tx: LedgerTransaction, selection: SavingsFilter) -> ShadowTotals | None:
    """What shadow mode's jobs would have saved, if any ran. Never added to real savings, nor kept by site or team."""
    c = shadow_jobs.c
    conditions = [*selection.during(c.submitted_at), in_scope(selection.scope, c.dag_id)]
    found = shadow_totals(tx, *conditions, *([c.dag_id == selection.dag_id] if selection.dag_id else []))
    return found if found.jobs and not (selection.site or selection.team) else None


def sums(tx: LedgerTransaction, selection: SavingsFilter, by: Grouping) -> list[SavingsTotal]:
    """A total for each group: days and months in order, and the others with the largest saving first."""
    query = select(_key(tx, by).label("grouped"), *_figures()).where(*selection.conditions()).group_by("grouped")
    rows = tx.execute(query)
    if by == "day":
        return [
            SavingsTotal(from_epoch(day * _DAY).date().isoformat(), *rest) for day, *rest in sorted(map(tuple, rows))
        ]
    totals = sorted((SavingsTotal(*row) for row in rows), key=lambda one: one.key or "")
    return totals if by == "month" else sorted(totals, key=lambda one: -(one.saving_usd or 0))


def _key(tx: LedgerTransaction, by: Grouping) -> ColumnElement[Any]:
    closed_at = epoch(_c.closed_at)
    if by == "day":
        return closed_at // literal_column(str(_DAY), BigInteger)
    if by == "month" and tx.is_sqlite:
        return func.strftime("%Y-%m", closed_at, "unixepoch")
    if by == "month":
        return func.to_char(func.timezone("UTC", func.to_timestamp(closed_at)), "YYYY-MM")
    return {"site": _c.site, "dag": _c.dag_id, "team": _c.team}[by]


def savings_by_job(tx: LedgerTransaction, selection: SavingsFilter) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The column names, and a row for each receipt in the order of closing."""
    j = jobs.c
    names = (_c.job_id.label("job"), j.dag_id.label("dag"), j.task_id.label("task"), _c.site, j.state, _c.closed_at)
    figures = (_c.saving_usd, _c.saving_kg, _c.cost_usd, _c.carbon_kg, _c.baseline_kind)
    labels = (_c.team, j.name, j.submitter)
    query = select(*names, _c.on_time, _c.estimated, _c.generated, *figures, *labels).join_from(receipts, jobs)
    rows = tx.execute(query.where(*selection.conditions()).order_by(_c.closed_at, _c.job_id))
    return list(rows.keys()), list(map(tuple, rows))


def _figures() -> list[ColumnElement[Any]]:
    losses = (IS_REPLAYED & (_c.saving_usd < -1e-9), IS_REPLAYED & _c.saving_usd.is_(None))
    return [
        func.count(),
        *(
            func.count().filter(condition)
            for condition in (_c.on_time, ~_c.on_time, *losses, _c.estimated, _c.generated)
        ),
        _sum(_c.saving_usd),
        _sum(_c.saving_kg),
        _baseline(_c.saving_usd, _c.cost_usd),
        _baseline(_c.saving_kg, _c.carbon_kg),
        func.count().filter(~IS_REPLAYED),
        func.sum(_c.saving_usd).filter(~IS_REPLAYED),
    ]


def _sum(figure: ColumnElement[float]) -> ColumnElement[float]:
    return func.sum(figure).filter(IS_REPLAYED)


def _baseline(saving: ColumnElement[float], actual: ColumnElement[float]) -> ColumnElement[float]:
    return case((func.count(saving + actual) == func.count(saving), _sum(saving + actual)))
