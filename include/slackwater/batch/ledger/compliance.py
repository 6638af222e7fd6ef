"""The compliance report of the live fleet."""

from dataclasses import replace
from datetime import datetime

from slackwater.batch.jobs import JobRequest, Run
from slackwater.batch.ledger.capacity import lapses_at
from slackwater.batch.ledger.store import loads
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.errors import InputError
from slackwater.planner.compliance import MAX_MINUTES, ComplianceMinute, SiteLoads, compliance, minutes_under
from slackwater.planner.model import Hold, PlanningSnapshot, PowerLimit
from slackwater.planner.power import standing_limits
from slackwater.signals.store.events import events_between


def report(tx: LedgerTransaction, start: datetime, end: datetime, site: str | None = None) -> list[ComplianceMinute]:
    """Each minute between these times, and before now, in which a site had a power limit."""
    fleet, end = tx.config.fleet, min(end, tx.now)
    sites = {one.name for one in ([fleet.site(site)] if site else fleet.sites)}
    limits = [
        PowerLimit(event.site, max(event.start, start), min(event.end, end), event.limit_kw)
        for event in (events_between(tx, start, end) if start < end else ())
        if event.limit_kw is not None and event.site and event.site in sites
    ]
    standing = (one for one in standing_limits(fleet, start) if one.site in sites and start < end)
    limits += [replace(one, end=end) for one in standing]
    if not limits:
        return []
    if (count := minutes_under(limits)) > MAX_MINUTES:
        raise InputError(f"That is {count:,.0f} minutes, and a report has at most {MAX_MINUTES:,}. Ask for less time.")
    start, end = min(limit.start for limit in limits), max(limit.end for limit in limits)
    drawn = SiteLoads(
        batch=[_hold(request, run, tx.now) for request, run in loads.runs_between(tx, start, end)],
        endpoints=loads.replicas_between(tx, start, end),
        measured=loads.pool_watts(tx, fleet, start, end),
        foreign=loads.foreign_between(tx, start, end),
    )
    snapshot = PlanningSnapshot(tx.now, fleet, tx.config.policy, {}, power_limits=limits, rated_watts=tx.rated_watts)
    return compliance(snapshot, drawn)


def _hold(request: JobRequest, run: Run, now: datetime) -> Hold:
    at, end = run.placement, run.ended_at or lapses_at(request, run) or now
    return Hold(at.site, at.pool, run.started_at or at.start, end, request.job.gpus, watts=request.job.watts)
