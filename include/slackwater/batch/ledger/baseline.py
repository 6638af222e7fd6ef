"""The baseline and the month's peaks as the planner needs them, from the store."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime

from slackwater.batch.jobs import JobRecord
from slackwater.batch.ledger.configuration import Configuration
from slackwater.batch.ledger.store import billing, loads
from slackwater.billing.calendar import month_at
from slackwater.billing.meter import Meter, Usage, priced
from slackwater.billing.rates import Charges, Rates, known, move_usd
from slackwater.common.times import from_epoch, to_epoch
from slackwater.config import Fleet
from slackwater.planner.baseline import Baseline
from slackwater.planner.model import Job, Option
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SeriesKey
from slackwater.store import Transaction


def expected_baseline(
    tx: Transaction, config: Configuration, job: Job, curves: Mapping[SeriesKey, Curve], now: datetime
) -> tuple[Option | None, list[Usage]]:
    """Where a new job would run behind the others of the baseline, and what that is expected to cost."""
    fleet, ready = config.fleet, to_epoch(job.earliest)
    ahead, queue = billing.baseline_runs(tx, fleet, job), Baseline()
    others = loads.other_loads(tx, fleet, month_start(fleet, ready), now)
    queue.note([*others, *ahead])
    work, startup = job.duration.total_seconds(), math.ceil(job.startup.total_seconds())
    if (start := queue.start(fleet, config.policy, job, max(ready, to_epoch(now)), work, startup)) is None:
        return None, []
    site, pool, usage = start
    rates, pieces = Rates(curves, config.policy, to_epoch(now) // 900 * 900), Meter([*others, *ahead]).add(*start)
    charges = Charges.sum([priced(site, pool, piece, rates).charges for piece in pieces])
    usd = charges.cost_usd + move_usd(fleet, config.policy, job.data_gb) * (site.name != job.home)
    return Option(site.name, pool.name, from_epoch(usage.start), known(usd), known(charges.carbon_kg), None), pieces


def peaks_reached(
    tx: Transaction, fleet: Fleet, running: Iterable[JobRecord], now: datetime
) -> dict[tuple[str, str], list[float]]:
    """The peaks that this month has reached so far, for `PlanningSnapshot.peaks_kw`."""
    charged, instant = [site for site in fleet.sites if site.demand_charges], to_epoch(now)
    meter = Meter(loads.other_loads(tx, fleet, month_start(fleet, instant), now))
    for entry in running:
        for run in entry.runs:
            if run.started_at and (place := fleet.find(run.placement.site, run.placement.pool)):
                meter.note([entry.request.job.usage(*place, to_epoch(run.started_at), to_epoch(run.ended_at or now))])
    reached = {}
    for site in charged:
        month = month_at(site.timezone, instant)
        meter.note(billing.past_runs(tx, site.name, month.start))
        reached[site.name, month.name] = meter.load(site, month).peaks().tolist()
    return reached


def month_start(fleet: Fleet, instant: int) -> datetime:
    """The earliest start of the current billing month, over the sites with demand charges."""
    months = (month_at(site.timezone, instant).start for site in fleet.sites if site.demand_charges)
    return from_epoch(min(months, default=instant))
