"""Jobs: how many wait, which are at risk, how many were late, and what they saved."""

from collections.abc import Iterator
from datetime import timedelta

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger.store.controls import paused
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.planner.model import Fallback
from slackwater.reporting.metrics.gauges import WINDOWS, Gauge, Sample, seconds_since
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store import jobs as stored

MAX_TASKS = 20
NO_SITE = "(none)"
_LONG_WINDOWS = WINDOWS | {"30d": timedelta(days=30)}
_STATES = (JobState.WAITING, JobState.RUNNING)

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


def samples(tx: LedgerTransaction, scope: DagScope) -> Iterator[Sample]:
    yield from _open(tx, scope)
    yield from _at_risk(tx, scope)
    yield PLAN_AGE(seconds_since(stored.last_planned_at(tx), tx.now))
    yield PAUSED(paused(tx) is not None)
    yield from _fallbacks(tx, scope)
    for name, window in _LONG_WINDOWS.items():
        yield from _ended(tx, scope, name, window)


def _open(tx: LedgerTransaction, scope: DagScope) -> Iterator[Sample]:
    """A booking is never overdue: its caller starts the work, and its reservation is claimed when it is made."""
    found = {(state.value, site.name): (0, 0) for state in _STATES for site in tx.config.fleet.sites}
    first_start = tx.now
    for state, site, count, gpus, start in stored.open_job_counts(tx, scope):
        found[state, site or NO_SITE] = count, gpus
        if state == JobState.WAITING and start:
            first_start = min(first_start, start)
    for labels, (count, gpus) in found.items():
        yield from (JOBS(count, *labels), JOB_GPUS(gpus, *labels))
    yield OVERDUE(seconds_since(first_start, tx.now))


def _at_risk(tx: LedgerTransaction, scope: DagScope) -> Iterator[Sample]:
    rows = stored.at_risk_by_task(tx, scope)
    yield AT_RISK(sum(row[0] for row in rows))
    yield from (TASKS_AT_RISK(*row) for row in rows[:MAX_TASKS])


def _fallbacks(tx: LedgerTransaction, scope: DagScope) -> Iterator[Sample]:
    counts = stored.jobs_by_fallback(tx, scope, tx.now - WINDOWS["1h"])
    return (FALLBACKS(counts.get(one.value, 0), one.value) for one in Fallback)


def _ended(tx: LedgerTransaction, scope: DagScope, name: str, window: timedelta) -> Iterator[Sample]:
    found: dict[str, list[float | None]] = {site.name: [0] * 5 for site in tx.config.fleet.sites}
    for site, figures in stored.ended_by_site(tx, scope, tx.now - window).items():
        found[site or NO_SITE] = figures
    for site, figures in found.items():
        for gauge, value in zip((ENDED, LATE, UNPRICED, SAVING_USD, SAVING_GRAMS), figures, strict=True):
            yield gauge(value, site, name)
