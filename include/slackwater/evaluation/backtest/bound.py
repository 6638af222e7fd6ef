"""Lower bounds on the jobs' cost or emissions, with perfect knowledge of the future."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from slackwater.billing.calendar import months_between
from slackwater.billing.demand import INTERVAL, charged_intervals
from slackwater.billing.rates import kw_per_gpu
from slackwater.common.times import to_epoch
from slackwater.config import Pool, Site
from slackwater.errors import InputError
from slackwater.evaluation.backtest.baselines import on_time_starts
from slackwater.evaluation.backtest.hindsight import HindsightBilling, Measure, run_seconds
from slackwater.evaluation.backtest.scenario import Scenario
from slackwater.evaluation.backtest.spot import SpotOutages
from slackwater.planner.hardware import misfit
from slackwater.planner.model import Job
from slackwater.planner.planned_job import run_time
from slackwater.signals.curve import Floats, Ints

MAX_STARTS = 2_000_000


def refuse_if_too_large(scenario: Scenario) -> None:
    pools = {site.name: len(site.pools) for site in scenario.fleet.sites}
    starts = sum(
        (job.deadline - job.earliest) / scenario.policy.slot * sum(pools[site] for site in job.sites)
        for job in scenario.real_jobs
    )
    if starts > MAX_STARTS:
        raise InputError(
            f"The bound would weigh {starts:,.0f} starts, and the limit is {MAX_STARTS:,}. "
            "Use fewer jobs or a longer slot, or leave out --bound."
        )


def hindsight_bound(scenario: Scenario, hindsight: HindsightBilling, measure: Measure) -> float | None:
    """The optimum of a linear programme in which a job may be split over its on-time starts.

    Each month's peaks are priced. Only the pools' sizes bind, and only in the slots that a run covers whole. None if
    even so not every job can be on time, or if a signal is unknown.
    """
    slot = int(scenario.policy.slot.total_seconds())
    pools = [(site, pool) for site in scenario.fleet.sites for pool in site.pools]
    blocks, bills = list[Ints](), list[Floats]()
    for number, job in enumerate(scenario.windowed_jobs):
        before = len(blocks)
        for index, (site, pool) in enumerate(pools):
            starts, run = on_time_starts(job, slot, pool), run_seconds(job, pool)
            if _may_run(job, site, pool) and starts[0] + run <= to_epoch(job.deadline):
                begin = -(-starts // slot)
                end = np.maximum((starts + run) // slot, begin)
                blocks.append(np.stack(np.broadcast_arrays(number, index, job.gpus, begin, end)))
                bills.append(hindsight.alone(measure, job, site, pool, starts))
        if len(blocks) == before:
            return None
    job_of, pool_of, gpus, begin, end = np.hstack(blocks)
    objective = np.concatenate(bills)
    if np.isnan(objective).any():
        return None

    # A slack variable holds each pool's free GPUs at each moment, so a start has 3 nonzeros whatever its length.
    moments, where = np.unique([begin, end], return_inverse=True)
    begin, end = where.reshape(2, -1) + pool_of * len(moments)
    count, cells = np.arange(len(objective)), len(pools) * len(moments)
    once = sparse.csr_array((np.ones(len(count)), (job_of, count)))
    changes = sparse.csr_array((np.r_[gpus, -gpus], (np.r_[begin, end], np.r_[count, count])), (cells, len(count)))
    opening = np.arange(cells) % len(moments) == 0
    free = sparse.diags_array(np.ones(cells)) - sparse.diags_array(1.0 * ~opening[1:], offsets=-1)
    sizes = np.repeat([pool.gpus for _, pool in pools], len(moments))
    prices, loads, spare = _peaks(scenario if measure == "cost" else None, pools, moments * slot)
    balance = sparse.vstack(
        [sparse.hstack([once, sparse.csr_array((once.shape[0], cells))]), sparse.hstack([changes, free])]
    )
    solved = linprog(  # type: ignore[call-overload]  # The stubs lack sparse matrices.
        np.concatenate([objective, np.zeros(cells), prices]),
        A_eq=sparse.hstack([balance, sparse.csr_array((balance.shape[0], len(prices)))]),
        b_eq=np.append(np.ones(once.shape[0]), sizes * opening),
        A_ub=sparse.hstack([sparse.csr_array((len(spare), len(count))), loads]),
        b_ub=spare,
        method="highs-ipm",
    )
    return float(solved.fun) if solved.success and solved.fun is not None else None


def _may_run(job: Job, site: Site, pool: Pool) -> bool:
    return site.name in job.sites and not misfit(job, site, pool)


def _peaks(
    scenario: Scenario | None, pools: list[tuple[Site, Pool]], moments: Ints
) -> tuple[Floats, sparse.csr_array, Floats]:
    """A variable for the charged kW of each demand charge and month: their prices, and the rows that bound them.

    The rows' columns are the free GPUs of each pool and moment, then those variables.
    """
    prices, entries, sides, cells = list[float](), [np.zeros((3, 0))], [np.zeros(0)], len(pools) * len(moments)
    # The moments from which the load stays the same for a whole quarter-hour of the clock.
    whole = np.flatnonzero(-(-moments[:-1] // INTERVAL) < moments[1:] // INTERVAL)
    for site in scenario.fleet.sites if scenario else ():
        own = [(index, pool.gpus, kw_per_gpu(site, pool)) for index, (at, pool) in enumerate(pools) if at is site]
        for month in months_between(site.timezone, int(moments[0]), int(moments[-1])):
            inside = whole[(moments[whole] >= month.start) & (moments[whole] <= month.end - INTERVAL)]
            quarter = -(-(moments[inside] - month.start) // INTERVAL)
            falls = any(charge.usd_per_kw < 0 for charge in site.demand_charges or ())  # Such tiers are not linear.
            for charge, charged in zip(site.demand_charges or (), charged_intervals(site, month), strict=True):
                at = inside[charged[quarter] & (not falls)]
                rows = sum(map(len, sides)) + np.arange(len(at))
                entries += [np.stack(np.broadcast_arrays(-kw, rows, index * len(moments) + at)) for index, _, kw in own]
                entries.append(np.stack(np.broadcast_arrays(-1, rows, cells + len(prices))))
                free_kw = max(charge.above_kw - site.standing_kw, 0)
                sides.append(np.full(len(at), free_kw - sum(gpus * kw for _, gpus, kw in own)))
                prices.append(max(charge.usd_per_kw, 0))
    values, rows, columns = np.hstack(entries)
    spare = np.concatenate(sides)
    shape = len(spare), cells + len(prices)
    return np.array(prices), sparse.csr_array((values, (rows.astype(int), columns.astype(int))), shape), spare


def path_bound(scenario: Scenario, hindsight: HindsightBilling, measure: Measure) -> float | None:
    """The sum of each job's cheapest path, slot by slot, through pauses, moves and outages. Pool sizes do not bind.

    Times that are not whole slots are rounded in the job's favour, and it works everywhere at its highest speed.
    """
    slot, outages = int(scenario.policy.slot.total_seconds()), SpotOutages(scenario)
    total = 0.0
    for job in scenario.windowed_jobs:
        places = [(site, pool) for site in scenario.fleet.sites for pool in site.pools if _may_run(job, site, pool)]
        job = replace(job, duration=min(run_time(job, pool.gpu) for _, pool in places) - job.startup)
        starts = np.arange(to_epoch(job.earliest) // slot * slot, to_epoch(job.deadline), slot)
        rates = np.array([hindsight.use(measure, *place, starts, starts + slot) for place in places]) * job.gpus
        if np.isnan(rates).any() or job.earliest + job.startup + job.duration > job.deadline:
            return None
        for row, (site, pool) in zip(rates, places, strict=True):
            if pool.purchase == "spot":
                row[[outages.next_down(site.name, pool.name, at) == at for at in starts.tolist()]] = np.inf
        total += _cheapest_path(job, [site.name for site, _ in places], rates, slot, hindsight.move(measure, job))
    return total if total < np.inf else None


def _cheapest_path(job: Job, sites: list[str], rates: Floats, slot: int, move: float) -> float:
    work, startup = (int(span.total_seconds()) // slot for span in (job.duration, job.startup))
    names, site_of = np.unique([job.home, *sites], return_inverse=True)
    idle = np.full((len(names), work + 1), np.inf)
    """The least cost so far while paused, by site and slots of work done."""
    idle[site_of[0], 0] = 0
    running = np.full((startup + 1, len(sites), work + 1), np.inf)
    """The least cost so far while running, by slots of start-up done, pool and slots of work done."""
    for rate in rates.T:
        running[0] = np.minimum(running[0], np.minimum(idle, idle.min(axis=0) + move)[site_of[1:]])
        before, running = running + rate[:, None], np.full_like(running, np.inf)
        running[1:] = before[:-1]
        np.minimum(running[-1, :, 1:], before[-1, :, :-1], out=running[-1, :, 1:])
        may_stop = slice(None) if job.interruptible else slice(work, None)
        for site, costs in zip(site_of[1:], running[-1], strict=True):
            np.minimum(idle[site, may_stop], costs[may_stop], out=idle[site, may_stop])
    return float(idle[:, -1].min())
