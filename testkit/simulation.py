"""Runs jobs through a real ledger on a moved clock. Tasks wake and pods start with no delay."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from slackwater.batch.jobs import JobState, RunOutcome
from slackwater.batch.ledger.store import jobs
from testkit.projects import HOUR, MINUTE, Project


@dataclass
class Arrival:
    name: str
    at: timedelta = timedelta(0)
    duration: timedelta = HOUR
    slack: timedelta = 12 * HOUR
    real: timedelta | None = None
    """How long it really takes."""
    terms: dict = field(default_factory=dict)


def arrival(name, at=timedelta(0), duration=HOUR, slack=12 * HOUR, real=None, **terms):
    return Arrival(name, at, duration, slack, real, terms)


def project_with(folder, *sites, default_policy=False, paused=False, **fleet):
    project = Project(folder / ("paused" if paused else "shifted"))
    project.write_fleet(*sites, **fleet)
    if default_policy:
        project.settings.policy_path.write_text("version: 1\n")
    if paused:
        project.ledger.pause_shifting("test")
    return project


def simulate(project, arrivals, tick=15 * MINUTE, rounds=15 * MINUTE, watch=lambda running: None):
    """Returns the settled receipts. A job that is asked to stop saves all its work."""
    ledger, start, next_round = project.ledger, project.now, project.now
    coming, ends = sorted(arrivals, key=lambda one: one.at), {}
    left = {one.name: one.real or one.duration for one in arrivals}
    while left:
        _end_runs(project, ledger, ends, left)
        while coming and start + coming[0].at <= project.now:
            one = coming.pop(0)
            ledger.submit(project.request(one.name, one.duration, one.slack, **one.terms))
        watch(ends)
        if _waiting(ledger) and rounds and (project.now >= next_round or ledger.needs_repair()):
            ledger.replan()
            next_round = project.now + rounds
        _end_runs(project, ledger, ends, left)
        for booking in _waiting(ledger):
            is_due = booking.placement and booking.placement.start <= project.now
            if is_due and (entry := ledger.claim(booking.job.id)).state is JobState.RUNNING:
                ledger.report(entry.request, entry.open_run.model_copy(update={"started_at": project.now}))
                ends[entry.id] = project.now + left[entry.id]
                watch(ends)
        project.now += tick
    ledger.settle()
    return {one.name: ledger.receipt(one.name) for one in arrivals}


def _end_runs(project, ledger, ends, left):
    with ledger.reading() as tx:
        running = jobs.entries(tx, JobState.RUNNING)
    for entry in running:
        run = entry.open_run
        if ends[entry.id] <= project.now:
            ledger.report(entry.request, run.ended(RunOutcome.SUCCEEDED, ends.pop(entry.id)))
            del left[entry.id]
        elif entry.stop_reason:
            left[entry.id] = ends.pop(entry.id) - project.now
            stated = max(entry.remaining.duration - (project.now - run.started_at), MINUTE)
            rest = replace(entry.remaining, duration=stated, not_before=project.now, data_at=run.placement.site)
            ledger.report(entry.request, run.ended(RunOutcome.PAUSED, project.now), rest)


def _waiting(ledger):
    with ledger.reading() as tx:
        return jobs.WaitingJobs(tx).bookings()


def saved(receipts):
    return sum(receipt.saving_usd for receipt in receipts.values())


def spent(receipts):
    return sum(receipt.actual.cost_usd for receipt in receipts.values())


def late(receipts):
    return sorted(name for name, receipt in receipts.items() if not receipt.on_time)
