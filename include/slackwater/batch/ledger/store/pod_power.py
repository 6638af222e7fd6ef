"""Queries on the power that jobs' pods drew."""

from datetime import datetime

from sqlalchemy import BindParameter, bindparam, delete, select

from slackwater.batch.jobs import JobState, Run
from slackwater.common.times import to_epoch
from slackwater.config import Fleet
from slackwater.signals.curve import Curve
from slackwater.signals.store.power import WINDOW
from slackwater.store import Database, Transaction
from slackwater.store.schema import grid_events, jobs, pod_power, pool_power, power_sources, receipts, runs


def pod_watts(tx: Transaction, run: Run, gpus: int) -> Curve:
    """What a run's pod drew, wherever every one of its `gpus` has a reading. Two sources are never added."""
    if run.pod is None or run.started_at is None or run.ended_at is None or not gpus:
        return Curve.empty()
    c = pod_power.c
    query = select(c.starts_at, c.ends_at, c.watts).order_by(c.source.desc())
    query = query.filter_by(site=run.placement.site, namespace=run.pod.namespace, pod=run.pod.name)
    during = (c.ends_at > to_epoch(run.started_at), c.starts_at < to_epoch(run.ended_at))
    rows = tx.execute(query.where(*during, c.gpus >= gpus)).all()
    return Curve.from_intervals(*zip(*rows, strict=True)) if rows else Curve.empty()


def prune_power(store: Database, fleet: Fleet, now: datetime) -> dict[str, int]:
    """Delete old readings, except a pod's whose receipt may yet be written, and a pool's under a power limit."""
    e, c, s = grid_events.c, pool_power.c, power_sources.c
    limited = select(e.id).where(e.limit_kw.is_not(None), e.site == s.site, s.source == c.source)
    limited = limited.where(e.starts_at < c.ends_at, c.starts_at < e.ends_at).correlate(pool_power)
    before, sources = to_epoch(now - WINDOW), [entry.source for entry in fleet.feeds]
    unfinished = jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])
    unsettled = select(receipts.c.job_id).where(~receipts.c.settled)
    wanted = select(runs.c.run).where(runs.c.job_id.in_(select(jobs.c.id).where(unfinished).union(unsettled)))
    with store.write() as tx:
        pods = {pod.name for text in tx.scalars(wanted) if (pod := Run.model_validate_json(text).pod)}
        kept: BindParameter[list[str]] = bindparam("kept", sorted(pods), expanding=True, literal_execute=True)
        expired = {
            pod_power: (pod_power.c.starts_at < before) & pod_power.c.pod.not_in(kept),
            pool_power: ((c.starts_at < before) & ~limited.exists()) | c.source.not_in(sources),
            power_sources: power_sources.c.source.not_in(sources),
        }
        return {table.name: tx.execute(delete(table).where(old)).rowcount for table, old in expired.items()}
