"""Dry-run an event on the real ledger, through the code that would handle it."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from slackwater.batch.estimates import after_interruption, work_left
from slackwater.batch.jobs import JobRecord, JobRequest, JobState, Owner, Run, RunOutcome, speed_at
from slackwater.batch.ledger import steps
from slackwater.batch.ledger.curtailment import Shortfall, load_kw, notice, shortfalls, stops
from slackwater.batch.ledger.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import InputError
from slackwater.planner.model import Booking, Job, Placement, PowerLimit
from slackwater.planner.planner import replan

_SAMPLE_WORK, _SAMPLE_DONE, _SAMPLE_SLACK = timedelta(hours=4), timedelta(hours=1), timedelta(hours=2)


@dataclass(frozen=True)
class Eviction:
    """What a spot eviction would do to one job."""

    before: JobRecord
    is_sample: bool
    lost: timedelta
    after: JobRecord
    reason: str

    @property
    def survives(self) -> bool:
        return self.after.state is JobState.WAITING and not self.after.at_risk


@dataclass(frozen=True)
class EvictionDrill:
    pools: list[tuple[str, str]]
    evictions: list[Eviction]
    newly_at_risk: list[JobRecord]
    """Waiting jobs that the evicted ones would make late."""


@dataclass(frozen=True)
class PlacementChange:
    """How a power limit would change one job's placement."""

    before: JobRecord
    after: JobRecord
    reason: str


@dataclass(frozen=True)
class CurtailmentDrill:
    limit: PowerLimit
    load_kw: float
    """What the site is planned to draw when the limit would begin."""
    deferred: list[PlacementChange]
    """Waiting jobs that would stay at the site, at another time, or find no capacity."""
    moved: list[PlacementChange]
    """Jobs, waiting or running, that would go to another site."""
    paused: list[PlacementChange]
    """Running jobs that would stop, and resume at the site later."""
    newly_at_risk: list[JobRecord]
    shortfalls: list[Shortfall]


def curtailment(ledger: Ledger, site: str, limit_kw: float, start: datetime, end: datetime) -> CurtailmentDrill:
    """Simulate a power limit announced now, and report how the jobs would respond."""
    with ledger.dry_run() as tx:
        limit = PowerLimit(ledger.config.fleet.site(site).name, max(start, tx.now), end, limit_kw)
        if not (0 <= limit_kw < math.inf and limit.start < end):
            raise InputError("A power limit must be 0 kW or more, and must end after its start and after now.")
        load, before = load_kw(tx, site, limit.start), jobs.entries(tx, JobState.WAITING, JobState.RUNNING)
        tx.power_limits = [*tx.power_limits, limit]
        stopped = _give_way(tx, limit)
        pairs = [(entry, steps.entry_of(tx, entry.id)) for entry in before]
        changes = [
            PlacementChange(old, new, f"{stopped.get(old.id, '')} {steps.reason_for(tx, old.id)}".strip())
            for old, new in pairs
            if old.id in stopped or (new.placement != old.placement and _runs_under(old.placement, limit))
        ]
        over = [one for one in shortfalls(tx) if one.site == site and one.start < end and limit.start < one.end]
    moved = [one for one in changes if one.after.placement and one.after.placement.site != site]
    staying = [one for one in changes if one not in moved]
    return CurtailmentDrill(
        limit,
        load,
        deferred=[one for one in staying if one.before.id not in stopped],
        moved=moved,
        paused=[one for one in staying if one.before.id in stopped],
        newly_at_risk=[new for old, new in pairs if new.at_risk and not old.at_risk],
        shortfalls=over,
    )


def _give_way(tx: LedgerTransaction, limit: PowerLimit) -> dict[str, str]:
    """Stop the jobs that must, each with the work that it would have left by then, and plan again. Returns why."""
    ahead = max(limit.start - tx.now, notice(tx))
    stop_at = tx.now + ahead - notice(tx)
    stopped = {stop.job_id: stop.reason for stop in stops(tx, ahead)}
    for entry in (steps.entry_of(tx, name) for name in stopped):
        assert entry.open_run is not None
        rest = work_left(entry.remaining, entry.open_run, tx.config.fleet, stop_at)
        rest = replace(rest, duration=max(rest.duration, timedelta(seconds=1)), not_before=stop_at)
        jobs.save_job(tx, entry.request, rest, JobState.WAITING)
        jobs.save_reservations(tx, [Booking(rest, None)])
    waiting = jobs.WaitingJobs(tx).bookings()
    tx.apply("moved", replan(tx.snapshot(), waiting).decisions, {each.job.id: each.job for each in waiting})
    return stopped


def _runs_under(at: Placement | None, limit: PowerLimit) -> bool:
    return at is not None and at.site == limit.site and at.start < limit.end and limit.start < at.end


def spot_eviction(ledger: Ledger, site: str | None = None, pool: str | None = None) -> EvictionDrill:
    """Take the chosen spot pools from all their jobs at once. If they hold none, each gets a sample job first."""
    fleet = ledger.config.fleet
    sites = [fleet.site(site)] if site else fleet.sites
    pools = [(s.name, p.name) for s in sites for p in s.pools if p.purchase == "spot" and pool in (None, p.name)]
    if not pools:
        raise InputError(f"The fleet has no spot pool{f' called {pool!r}' * bool(pool)}{f' at {site}' * bool(site)}.")
    with ledger.dry_run() as tx:
        running = jobs.entries(tx, JobState.RUNNING)
        real = [entry for entry in running if entry.placement and (entry.placement.site, entry.placement.pool) in pools]
        victims = real or [sample_job(tx, *where) for where in pools]
        safe = {entry.id for entry in jobs.entries(tx, JobState.WAITING) if not entry.at_risk}
        ends = [(entry, _evicted(tx, entry)) for entry in victims]
        for entry, (run, again) in ends:  # All lose their nodes before any is planned again.
            jobs.save_run(tx, entry.id, run, tx.config.id)
            jobs.save_job(tx, entry.request, again or entry.remaining, JobState.WAITING)
            jobs.save_reservations(tx, [Booking(entry.remaining, None)])
        for entry, (run, again) in sorted(ends, key=lambda end: end[1][1] is not None):
            steps.conclude(tx, entry.request, run, again)
        evictions = [
            Eviction(entry, not real, run.lost, steps.entry_of(tx, entry.id), steps.reason_for(tx, entry.id))
            for entry, (run, _) in ends
        ]
        hurt = [entry for entry in jobs.entries(tx, JobState.WAITING) if entry.at_risk and entry.id in safe]
    return EvictionDrill(pools, evictions, hurt)


def _evicted(tx: LedgerTransaction, entry: JobRecord) -> tuple[Run, Job | None]:
    """The job is taken to have saved all its work, less what it expects to lose."""
    job, fleet = entry.remaining, tx.config.fleet
    assert entry.open_run is not None
    run = entry.open_run.ended(RunOutcome.PREEMPTED, tx.now, "A drill.")
    worked = run.elapsed * speed_at(job, fleet, run.placement.site, run.placement.pool) - job.loss_on_preemption
    run, again = after_interruption(job, job.duration, run, min(max(worked / job.duration, 0), 1), fleet, tx.now)
    return run, again if job.interruptible or job.allow_spot else None


def sample_job(tx: LedgerTransaction, site: str, pool: str) -> JobRecord:
    start, everywhere = tx.now - _SAMPLE_DONE, tuple(one.name for one in tx.config.fleet.sites)
    job = Job(f"sample-{site}-{pool}", start, start + _SAMPLE_WORK + _SAMPLE_SLACK, _SAMPLE_WORK, 1, site, everywhere)
    request = JobRequest(job=replace(job, interruptible=True), owner=Owner(dag_id="drill", run_id="", task_id="sample"))
    run = Run(number=1, placement=Placement(site, pool, start, start + _SAMPLE_WORK), ready_at=start, started_at=start)
    steps.record(tx, request, run, None)
    return steps.entry_of(tx, job.id)
