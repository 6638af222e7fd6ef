"""The compliance report of the live fleet."""

from dataclasses import replace
from datetime import datetime

from slackwater.errors import InputError
from slackwater.jobs import Request, Run
from slackwater.ledger.book import Book
from slackwater.ledger.capacity import lapses_at
from slackwater.planning.compliance import MAX_MINUTES, Loads, Minute, compliance, minutes_under
from slackwater.planning.model import Hold, PowerLimit, Situation
from slackwater.planning.power import standing_limits
from slackwater.store import loads
from slackwater.store.events import events_between


def report(book: Book, start: datetime, end: datetime, site: str | None = None) -> list[Minute]:
    """Each minute between these times, and before now, in which a site had a power limit."""
    fleet, connection, end = book.config.fleet, book.connection, min(end, book.now)
    sites = {one.name for one in ([fleet.site(site)] if site else fleet.sites)}
    limits = [
        PowerLimit(event.site, max(event.start, start), min(event.end, end), event.limit_kw)
        for event in (events_between(connection, start, end) if start < end else ())
        if event.limit_kw is not None and event.site and event.site in sites
    ]
    standing = (one for one in standing_limits(fleet, start) if one.site in sites and start < end)
    limits += [replace(one, end=end) for one in standing]
    if not limits:
        return []
    if (count := minutes_under(limits)) > MAX_MINUTES:
        raise InputError(f"That is {count:,.0f} minutes, and a report has at most {MAX_MINUTES:,}. Ask for less time.")
    start, end = min(limit.start for limit in limits), max(limit.end for limit in limits)
    drawn = Loads(
        batch=[_hold(request, run, book.now) for request, run in loads.runs_between(connection, start, end)],
        endpoints=loads.replicas_between(connection, start, end),
        measured=loads.pool_watts(connection, fleet, start, end),
        foreign=loads.foreign_between(connection, start, end),
    )
    situation = Situation(book.now, fleet, book.config.policy, {}, power_limits=limits, rated_watts=book.rated_watts)
    return compliance(situation, drawn)


def _hold(request: Request, run: Run, now: datetime) -> Hold:
    at, end = run.placement, run.ended_at or lapses_at(request, run) or now
    return Hold(at.site, at.pool, run.started_at or at.start, end, request.job.gpus, watts=request.job.watts)
