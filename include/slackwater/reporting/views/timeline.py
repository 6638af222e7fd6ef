"""One site over a window: its signals and grid events, above what holds its GPUs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np

from slackwater.batch.jobs import JobState, Record
from slackwater.batch.ledger.capacity import running_holds
from slackwater.batch.ledger.store import jobs as stored_jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.billing.rates import kw_per_gpu
from slackwater.common.times import to_epoch
from slackwater.config import Site
from slackwater.config.fleet import Purchase
from slackwater.endpoints.store.replicas import presences
from slackwater.planner.model import PoolLimit, PowerLimit
from slackwater.planner.power import strictest
from slackwater.reporting.scope import DagScope
from slackwater.reporting.store.usage import JobUsage, ended_runs, endpoint_usage, planned_runs
from slackwater.reporting.views.expected import Allowances
from slackwater.reporting.views.series import SeriesView, site_series
from slackwater.reporting.views.stacking import GpuSpan, Strip, mean_load, stack
from slackwater.signals.curve import Curve
from slackwater.signals.events import GridEvent
from slackwater.signals.store.events import events_between

Kind = Literal["endpoint", "ended", "running", "planned"]
MAX_BLOCKS = 200
"""With more holds than this in the window, the load is drawn and not each job."""
MAX_ENDED = 3000
_LOAD_STEPS = 240


class TimelineBlock(Record):
    kind: Kind
    start: int
    end: int
    gpus: int
    pool: str
    strips: list[Strip]
    job_id: str | None
    """None for an endpoint, and for a job that the reader may not see."""
    name: str | None
    label: str | None
    at_risk: bool
    margin: int
    """A planned job's risk margin, in seconds."""


class TimelineLoad(Record):
    edges: list[int]
    gpus: dict[Kind, list[float]]


class PowerStep(Record):
    start: int
    end: int
    kw: float
    gpus: float
    """How many of the site's GPUs draw that much, on average."""


class SiteTimeline(Record):
    """Times are epoch seconds."""

    site: str
    start: int
    now: int
    end: int
    series: list[SeriesView]
    events: list[GridEvent]
    capacity: list[GpuSpan]
    power_limits: list[PowerStep]
    blocks: list[TimelineBlock]
    load: TimelineLoad | None
    expected: list[tuple[int, int, float, float]]
    """Start, end, the mean GPUs that are held, and those left for expected jobs."""
    ended_from: int | None
    """Set where there were too many runs to draw those that ended before this."""


class SiteHold(NamedTuple):
    kind: Kind
    span: GpuSpan
    pool: str
    task_id: str
    dag_id: str | None = None
    job_id: str | None = None
    at_risk: bool = False


def timeline(tx: LedgerTransaction, scope: DagScope, site: Site, ahead: timedelta) -> SiteTimeline:
    """The window runs from `ahead / 4` before now until `ahead` after it."""
    start, end = tx.now - ahead / 4, tx.now + ahead
    events = [event for event in events_between(tx, start, end) if event.applies_to(site)]
    capacity = _capacity(site, tx.capacity().limits, start, end)
    ended = _of_jobs("ended", ended_runs(tx, site.name, start, MAX_ENDED))
    holds = [*ended, *open_holds(tx, site, start, end)]
    holds.sort(key=lambda hold: hold.kind != "endpoint")
    first = to_epoch(start)
    holds = [hold for hold in holds if hold.span.gpus and hold.span.end > first]
    crowded, allowances = len(holds) > MAX_BLOCKS, Allowances(tx)
    margins = (
        {} if crowded else allowances.margins([one.job_id for one in holds if one.job_id and one.kind == "planned"])
    )
    return SiteTimeline(
        site=site.name,
        start=first,
        now=to_epoch(tx.now),
        end=to_epoch(end),
        series=site_series(tx, site, start, end),
        events=events,
        capacity=capacity,
        power_limits=_power_limits(site, events),
        blocks=[] if crowded else _blocks(holds, scope, max(step.gpus for step in capacity), margins),
        load=_load(holds, start, end) if crowded else None,
        expected=_expected(allowances.expected_gpus(site.name, [pool.name for pool in site.pools]), holds, tx.now, end),
        ended_from=ended[-1].span.end if len(ended) == MAX_ENDED else None,
    )


def open_holds(tx: LedgerTransaction, site: Site, start: datetime, end: datetime) -> list[SiteHold]:
    """The site's endpoints from `start`, its running jobs, and the reservations that begin before `end`."""
    planned = _of_jobs("planned", planned_runs(tx, site.name, end))
    return [*_endpoints(tx, site, start, end), *_running(tx, site), *planned]


def gpus_offered(site: Site, limits: Sequence[PoolLimit], at: datetime) -> int:
    """A site's usable GPUs: its pools' less maintenance, dead nodes and other workloads' pods, capped by its quotas."""
    seen = {limit.pool: limit.gpus for limit in limits if limit.site == site.name and limit.end is None}
    bought: Counter[Purchase] = Counter()
    for pool in site.pools:
        if not any(window.start <= at < window.end for window in pool.maintenance):
            bought[pool.purchase] += min(pool.gpus, seen.get(pool.name, pool.gpus))
    return sum(min(gpus, site.max_gpus.get(purchase, gpus)) for purchase, gpus in bought.items())


def _capacity(site: Site, limits: Sequence[PoolLimit], start: datetime, end: datetime) -> list[GpuSpan]:
    changes = (at for pool in site.pools for window in pool.maintenance for at in (window.start, window.end))
    edges = sorted({start, end, *(at for at in changes if start < at < end)})
    return [_span(since, until, gpus_offered(site, limits, since)) for since, until in pairwise(edges)]


def _power_limits(site: Site, events: list[GridEvent]) -> list[PowerStep]:
    limits = [PowerLimit(site.name, one.start, one.end, one.limit_kw) for one in events if one.limit_kw is not None]
    draws, counts = [kw_per_gpu(site, pool) for pool in site.pools], [pool.gpus or 1 for pool in site.pools]
    each = float(np.average(draws, weights=counts))
    return [
        PowerStep(start=to_epoch(limit.start), end=to_epoch(limit.end), kw=limit.kw, gpus=limit.kw / each)
        for limit in strictest(limits)
    ]


def _span(start: datetime, end: datetime, gpus: int) -> GpuSpan:
    return GpuSpan(to_epoch(start), to_epoch(end), gpus)


def _endpoints(tx: LedgerTransaction, site: Site, start: datetime, end: datetime) -> Iterator[SiteHold]:
    """Endpoints' past GPU use, and their current reservations extended to the end of the window."""
    since = {}
    for row in endpoint_usage(tx, start, site=site.name):
        if row.end is None:
            since[row.endpoint] = row.start
        else:
            yield SiteHold("endpoint", _span(row.start, row.end, row.gpus), row.pool, row.endpoint)
    for one in presences(tx):
        if one.site == site.name:
            span = _span(since.get(one.endpoint, tx.now), end, one.gpus * one.booked)
            yield SiteHold("endpoint", span, one.pool or "", one.endpoint)


def _of_jobs(kind: Kind, usage: list[JobUsage]) -> list[SiteHold]:
    return [
        SiteHold(
            kind, GpuSpan(one.start, one.end, one.gpus), one.pool, one.task_id, one.dag_id, one.job_id, one.at_risk
        )
        for one in usage
    ]


def _running(tx: LedgerTransaction, site: Site) -> Iterator[SiteHold]:
    entries = {entry.id: entry for entry in stored_jobs.entries(tx, JobState.RUNNING)}
    of_tasks = [entry for entry in entries.values() if not stored_jobs.is_booking(entry.request.owner)]
    holds = running_holds(of_tasks, tx.config.fleet, tx.now) | stored_jobs.booked_holds(tx, tx.now)
    for job_id, hold in holds.items():
        if hold.site == site.name and job_id in entries:
            entry, span = entries[job_id], _span(hold.start, hold.end, hold.gpus)
            owner = entry.request.owner
            name = entry.request.name or owner.task_id
            yield SiteHold("running", span, hold.pool, name, owner.dag_id, job_id, entry.at_risk)


def _blocks(holds: list[SiteHold], scope: DagScope, capacity: int, margins: dict[str, int]) -> list[TimelineBlock]:
    blocks = []
    for hold, strips in zip(holds, stack([hold.span for hold in holds], capacity), strict=True):
        name = hold.task_id if hold.dag_id is None else f"{hold.dag_id}.{hold.task_id}"
        hidden = hold.dag_id is not None and hold.dag_id not in scope
        who = {"job_id": hold.job_id, "name": name, "label": hold.task_id}
        where = hold.span._asdict() | {"kind": hold.kind, "pool": hold.pool, "strips": strips, "at_risk": hold.at_risk}
        margin = margins.get(hold.job_id or "", 0) if hold.kind == "planned" else 0
        blocks.append(TimelineBlock(**where, margin=margin, **(dict.fromkeys(who) if hidden else who)))
    return blocks


def _load(holds: list[SiteHold], start: datetime, end: datetime) -> TimelineLoad:
    edges = np.linspace(to_epoch(start), to_epoch(end), _LOAD_STEPS + 1).astype(int).tolist()
    gpus = {kind: mean_load([hold.span for hold in holds if hold.kind == kind], edges) for kind in get_args(Kind)}
    return TimelineLoad(edges=edges, gpus=gpus)


def _expected(gpus: Curve, holds: list[SiteHold], now: datetime, end: datetime) -> list[tuple[int, int, float, float]]:
    edges = np.unique(gpus.edges.clip(to_epoch(now), to_epoch(end))).tolist()
    if len(edges) < 2:
        return []
    held, coming = mean_load([hold.span for hold in holds], edges), gpus.means(edges).round(1).tolist()
    return list(zip(edges[:-1], edges[1:], held, coming, strict=True)) if any(coming) else []
