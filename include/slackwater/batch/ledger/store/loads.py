"""What drew power at a site in the past: runs, endpoints' replicas, and the readings of its pools."""

from datetime import datetime

from sqlalchemy import or_, select, update

from slackwater.batch.jobs import JobRequest, Run
from slackwater.billing.meter import Usage
from slackwater.billing.rates import kw_per_gpu
from slackwater.common.times import to_epoch
from slackwater.config import Fleet
from slackwater.planner.model import Hold
from slackwater.signals.curve import Curve
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import jobs, pool_power, power_sources, runs
from slackwater.store.schema.billing import foreign_loads
from slackwater.store.schema.controls import endpoint_loads

_c = endpoint_loads.c


def note_replicas(tx: Transaction, endpoint: str, site: str, pool: str | None, gpus: int, now: datetime) -> None:
    """From now on, the endpoint's replicas at this site hold `gpus` in all."""
    present = (_c.endpoint == endpoint, _c.site == site, _c.ends_at.is_(None))
    last = tx.execute(select(_c.pool, _c.gpus).where(*present)).first()
    if last and tuple(last) == (pool, gpus):
        return
    tx.execute(update(endpoint_loads).where(*present).values(ends_at=now))
    if pool and gpus:
        row = {"endpoint": endpoint, "site": site, "starts_at": now, "ends_at": None, "pool": pool, "gpus": gpus}
        upsert(tx, endpoint_loads, [row])


def replicas_between(tx: Transaction, start: datetime, end: datetime) -> list[Hold]:
    query = select(_c.site, _c.pool, _c.starts_at, _c.ends_at, _c.gpus)
    rows = tx.execute(query.where(_c.starts_at < end, or_(_c.ends_at.is_(None), _c.ends_at > start)))
    return [Hold(site, pool, since, until or end, gpus) for site, pool, since, until, gpus in rows]


def note_foreign(tx: Transaction, site: str, pool: str, gpus: int, now: datetime, until: datetime) -> None:
    """Other people's pods hold `gpus` from now on. Unless they are seen again, that is believed up to `until`."""
    c = foreign_loads.c
    present = update(foreign_loads).where(c.site == site, c.pool == pool, c.ends_at > now)
    if not tx.execute(present.where(c.gpus == gpus).values(ends_at=until)).rowcount:
        tx.execute(present.values(ends_at=now))
        if gpus:
            upsert(
                tx,
                foreign_loads,
                [{"site": site, "pool": pool, "starts_at": now, "ends_at": until, "gpus": gpus}],
            )


def foreign_between(tx: Transaction, start: datetime, end: datetime) -> list[Hold]:
    c = foreign_loads.c
    query = select(c.site, c.pool, c.starts_at, c.ends_at, c.gpus).where(c.starts_at < end, c.ends_at > start)
    return [Hold(site, pool, since, min(until, end), gpus) for site, pool, since, until, gpus in tx.execute(query)]


def other_loads(tx: Transaction, fleet: Fleet, start: datetime, end: datetime) -> list[Usage]:
    """What endpoints and other people's pods used in the fleet's pools."""
    return [
        Usage(hold.site, hold.pool, to_epoch(hold.start), to_epoch(hold.end), hold.gpus, hold.gpus, kw * hold.gpus)
        for hold in (*replicas_between(tx, start, end), *foreign_between(tx, start, end))
        if (place := fleet.find(hold.site, hold.pool)) and (kw := kw_per_gpu(*place))
    ]


def runs_between(tx: Transaction, start: datetime, end: datetime) -> list[tuple[JobRequest, Run]]:
    """Every run that had begun by `end` and had not ended by `start`."""
    query = select(jobs.c.request, runs.c.run).join_from(runs, jobs)
    query = query.where(jobs.c.submitted_at < end, or_(runs.c.ended_at.is_(None), runs.c.ended_at > start))
    found = ((request, Run.model_validate_json(run)) for request, run in tx.execute(query))
    return [
        (JobRequest.model_validate_json(text), run) for text, run in found if run.started_at and run.started_at < end
    ]


def pool_watts(tx: Transaction, fleet: Fleet, start: datetime, end: datetime) -> dict[tuple[str, str], Curve]:
    """What each pool's cards under load drew beyond their idle power. Where feeds overlap, the first listed counts."""
    c, s = pool_power.c, power_sources.c
    query = select(s.site, s.pool, c.source, c.starts_at, c.ends_at, c.watts, c.gpus).where(s.source == c.source)
    rows = tx.execute(query.where(c.ends_at > to_epoch(start), c.starts_at < to_epoch(end))).all()
    rank = {entry.source: index for index, entry in enumerate(fleet.feeds)}
    found: dict[tuple[str, str], list[tuple[int, int, float]]] = {}
    for row in sorted(rows, key=lambda row: -rank.get(row.source, len(rank))):
        idle = row.gpus * place[1].idle_watts if (place := fleet.find(row.site, row.pool)) else 0
        found.setdefault((row.site, row.pool), []).append((row.starts_at, row.ends_at, row.watts - idle))
    return {where: Curve.from_intervals(*zip(*readings, strict=True)) for where, readings in found.items()}
