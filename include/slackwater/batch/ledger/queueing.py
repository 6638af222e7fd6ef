"""When a job should wait in Kueue's queue, and when it should leave.

The plan treats other people's workloads as if they stayed for ever, so a busy Kueue pool has no room in it. But Kueue
admits only what waits in its queue. So a job that has no other way to be on time joins that queue at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from slackwater.batch.jobs import JobRecord
from slackwater.batch.ledger import capacity
from slackwater.config import Fleet
from slackwater.planner.hardware import may_use
from slackwater.planner.model import Booking, Decision, Job, PlanningSnapshot, PoolLimit, StoredQueue, hold_of
from slackwater.planner.planner import admit, replan
from slackwater.planner.wakeups import without_stagger
from slackwater.store import Transaction

_AT_ONCE = "Only the earliest start matters."


def may_queue(job: Job, fleet: Fleet) -> bool:
    """Whether Slackwater would create the job's workload, and could do so in a pool that has a Kueue queue."""
    sites = [site for site in fleet.sites if site.name in job.sites]
    is_task = job.starts_pod and not (job.stage and job.stage.advance)
    return is_task and any(pool.kueue and may_use(job, site, pool) for site in sites for pool in site.pools)


def without_others(tx: Transaction, snapshot: PlanningSnapshot) -> PlanningSnapshot:
    """The snapshot as if no one else had workloads in the pools that have a Kueue queue."""
    freed = {}
    for (site, name), state in capacity.observed_states(tx, snapshot.now).items():
        if (found := snapshot.fleet.find(site, name)) and state.quota:
            usable = found[1].gpus if found[1].grows else sum(node.gpus for node in state.nodes if node.usable)
            gpus = min(found[1].gpus, usable, state.quota.total)
            freed[site, name] = PoolLimit(site, name, gpus, gpus)
    others = [limit for limit in snapshot.limits if (limit.site, limit.pool) not in freed]
    return replace(snapshot, limits=[*others, *freed.values()])


def join_queues(
    snapshot: PlanningSnapshot, made: Sequence[Decision], late: Sequence[Job], waiting: Sequence[Booking]
) -> list[Decision]:
    """Book the `late` jobs in Kueue pools, where they could then end sooner. `snapshot` is `without_others`."""
    decided, ids = {one.job_id: one for one in made}, {job.id for job in late}
    holds = [
        hold_of(one.job, at)
        for one in waiting
        if one.job.id not in ids and (at := decided[one.job.id].placement if one.job.id in decided else one.placement)
    ]
    plain = {(site.name, pool.name) for site in snapshot.fleet.sites for pool in site.pools if not pool.kueue}
    trials = [Booking(replace(job, at_once=_AT_ONCE, avoid=job.avoid | plain), None) for job in late]
    for new in replan(replace(snapshot, running=[*snapshot.running, *holds]), trials, reasons=False).decisions:
        old = decided[new.job_id]
        if (at := new.placement) and (old.placement is None or at.end < old.placement.end):
            reason = f"No pool has room in time, so it joins Kueue's queue at {at.site}/{at.pool} as early as it can."
            decided[new.job_id] = replace(new, reason=reason, baseline=old.baseline)
    return list(decided.values())


def time_in_queue(snapshot: PlanningSnapshot, entry: JobRecord, waiting: StoredQueue) -> timedelta | None:
    """How much longer a queued job can stay before another pool is the better way to be on time. None if none can be.

    It leaves when only the slack for an overrun is left in that pool. If it would be late there, it stays for as long
    as it could be on time here. It never leaves before that pool has room. `snapshot` is without the job's own hold.
    """
    job, run = without_stagger(entry.remaining), entry.open_run
    if run is None:
        return None
    trial = replace(job, at_once=_AT_ONCE, avoid=job.avoid | {(run.placement.site, run.placement.pool)})
    made = admit(snapshot, trial, waiting, reasons=False)[0]
    if (there := made.placement) is None:
        return None
    until_room = max(there.start - snapshot.now, timedelta(0))
    if made.on_time:
        return until_room + max(
            job.latest_end - there.end - job.duration * (job.risk or snapshot.risk).overrun, timedelta(0)
        )
    return max(until_room, job.latest_end - job.duration - snapshot.now)
