"""Jobs: how many wait, which are at risk, how many were late, and what they saved."""

from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import distinct, func, select

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store.controls import paused
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.receipts.store import IS_REPLAYED
from slackwater.planner.model import Fallback
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample, seconds_since
from slackwater.reporting.views.scope import Scope
from slackwater.store.schema import decisions, jobs, ledger, receipts, reservations

MAX_TASKS = 20
MAX_DECISIONS = 20_000
NO_SITE = "(none)"
_LONG_WINDOWS = WINDOWS | {"30d": timedelta(days=30)}
_STATES = (JobState.WAITING, JobState.RUNNING)
_j, _r = jobs.c, reservations.c

JOBS = Gauge("jobs", "Jobs that wait or run, by the site of their reservation.", "state", "site")
JOB_GPUS = Gauge("job_gpus", "The GPUs that waiting or running jobs have reserved.", "state", "site")
AT_RISK = Gauge("jobs_at_risk", "Jobs that wait or run, and may miss their deadlines.")
TASKS_AT_RISK = Gauge("task_jobs_at_risk", f"Jobs at risk, for {MAX_TASKS} tasks at most.", "dag_id", "task_id")
OVERDUE = Gauge("start_overdue_seconds", "For how long the most overdue waiting job should have been running.")
PLAN_AGE = Gauge("plan_age_seconds", "The time since the last planning round.")
PAUSED = Gauge("shifting_paused", "Whether an operator has paused all shifting.")
FALLBACKS = Gauge("fallback_jobs", "Jobs for which a decision of the last hour took this fallback.", "fallback")

ENDED = Gauge("jobs_ended", "Jobs that ended within the window.", "site", "window")
LATE = Gauge("jobs_late", "Jobs that ended within the window, and late.", "site", "window")
SAVING_USD = Gauge("saving_usd", "What the window's jobs saved against the baseline. May be below 0.", "site", "window")
SAVING_GRAMS = Gauge("saving_co2_grams", "The carbon that the window's jobs saved.", "site", "window")
UNPRICED = Gauge("jobs_unpriced", "The window's jobs whose saving is unknown, and in no sum.", "site", "window")


def samples(tx: LedgerTransaction, scope: Scope) -> Iterator[Sample]:
    yield from _open(tx, scope)
    yield from _at_risk(tx, scope)
    yield PLAN_AGE(seconds_since(tx.scalar(select(ledger.c.planned_at)), tx.now))
    yield PAUSED(paused(tx) is not None)
    yield from _fallbacks(tx, scope)
    for name, window in _LONG_WINDOWS.items():
        yield from _ended(tx, scope, name, window)


def _open(tx: LedgerTransaction, scope: Scope) -> Iterator[Sample]:
    """A booking, whose reservation is claimed from the first, is not ours to start, and so is never overdue."""
    figures = func.count(), func.coalesce(func.sum(_r.gpus), 0), func.min(_r.starts_at).filter(~_r.claimed)
    query = select(_j.state, _r.site, *figures).select_from(jobs.outerjoin(reservations))
    query = query.where(_j.state.in_(_STATES), scope.admits(_j.dag_id)).group_by(_j.state, _r.site)
    found = {(state.value, site.name): (0, 0) for state in _STATES for site in tx.config.fleet.sites}
    first_start = tx.now
    for state, site, count, gpus, start in tx.execute(query):
        found[state, site or NO_SITE] = count, gpus
        if state == JobState.WAITING and start:
            first_start = min(first_start, start)
    for labels, (count, gpus) in found.items():
        yield from (JOBS(count, *labels), JOB_GPUS(gpus, *labels))
    yield OVERDUE(seconds_since(first_start, tx.now))


def _at_risk(tx: LedgerTransaction, scope: Scope) -> Iterator[Sample]:
    task = (_j.dag_id, _j.task_id)
    query = select(func.count(), *task).where(_j.state.in_(_STATES), _j.at_risk, scope.admits(_j.dag_id))
    rows = tx.execute(query.group_by(*task).order_by(func.count().desc(), *task)).all()
    yield AT_RISK(sum(row[0] for row in rows))
    yield from (TASKS_AT_RISK(*row) for row in rows[:MAX_TASKS])


def _fallbacks(tx: LedgerTransaction, scope: Scope) -> Iterator[Sample]:
    """Decisions have no index by time, so only the latest are looked at."""
    d = decisions.c
    last = tx.scalar(select(func.max(d.id))) or 0
    query = select(d.fallback, func.count(distinct(d.job_id))).join_from(decisions, jobs)
    recent = d.id > last - MAX_DECISIONS, d.made_at > tx.now - WINDOWS["1h"], d.fallback.is_not(None)
    rows = tx.execute(query.where(*recent, scope.admits(_j.dag_id)).group_by(d.fallback))
    counts = {name: count for name, count in rows}  # noqa: C416
    return (FALLBACKS(counts.get(one.value, 0), one.value) for one in Fallback)


def _ended(tx: LedgerTransaction, scope: Scope, name: str, window: timedelta) -> Iterator[Sample]:
    c = receipts.c
    counts = func.count(), func.count().filter(~c.on_time), func.count().filter(c.saving_usd.is_(None) | ~IS_REPLAYED)
    usd, kg = (func.sum(figure).filter(IS_REPLAYED) for figure in (c.saving_usd, c.saving_kg))
    query = select(c.site, *counts, usd, kg * 1000).group_by(c.site)
    found: dict[str, list[float | None]] = {site.name: [0] * 5 for site in tx.config.fleet.sites}
    for site, *figures in tx.execute(query.where(c.closed_at > tx.now - window, scope.admits(c.dag_id))):
        found[site or NO_SITE] = figures
    for site, figures in found.items():
        for gauge, value in zip((ENDED, LATE, UNPRICED, SAVING_USD, SAVING_GRAMS), figures, strict=True):
            yield gauge(value, site, name)
