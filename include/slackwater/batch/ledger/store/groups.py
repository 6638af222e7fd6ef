"""Which jobs a rollout shifted, which were its control, and how each fared."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import insert, select, update

from slackwater.batch.jobs import JobRequest, JobState, Run
from slackwater.config.rollout import Unit
from slackwater.store import Transaction
from slackwater.store.schema import jobs, receipts, runs
from slackwater.store.schema.review import rollout_groups

LeftOut = Literal["pause", "store_down"]
_c = rollout_groups.c


class RolloutStage(NamedTuple):
    """The settings under which jobs were put in groups. Only the jobs of one stage are compared."""

    share: int
    unit: Unit


@dataclass(frozen=True)
class RolloutMembership:
    """A job's rollout group, as recorded at its admission."""

    share: int
    unit: Unit
    shifted: bool
    deadline: datetime
    left_out: LeftOut | None = None
    by_hand: bool = False


@dataclass(frozen=True)
class RolloutMember:
    """A job in a rollout group, with its runs and its receipt's totals."""

    request: JobRequest
    state: JobState
    runs: list[Run]
    shifted: bool
    left_out: LeftOut | None
    by_hand: bool
    closed_at: datetime | None
    cost_usd: float | None
    carbon_kg: float | None
    estimated: bool | None
    generated: bool | None


def save_membership(tx: Transaction, job_id: str, membership: RolloutMembership) -> None:
    tx.execute(insert(rollout_groups).values(job_id=job_id, **asdict(membership)))


def mark_by_hand(tx: Transaction, job_id: str) -> None:
    tx.execute(update(rollout_groups).where(_c.job_id == job_id).values(by_hand=True))


def mark_paused(tx: Transaction, now: datetime) -> None:
    """Leave out of the comparison every job that is not yet due. Leaving out only waiting ones would bias one group."""
    tx.execute(update(rollout_groups).where(_c.deadline > now).values(left_out="pause"))


def latest_stage(tx: Transaction, share: int | None = None) -> RolloutStage | None:
    query = select(_c.share, _c.unit).join(jobs).order_by(jobs.c.submitted_at.desc()).limit(1)
    row = tx.execute(query if share is None else query.where(_c.share == share)).first()
    return RolloutStage(*row) if row else None


def members(tx: Transaction, stage: RolloutStage, since: datetime, until: datetime, most: int) -> list[RolloutMember]:
    """The latest `most` whose deadline is in (since, until]. Going by when they ended would favour the control."""
    chosen = select(rollout_groups).where(_c.share == stage.share, _c.unit == stage.unit)
    chosen = chosen.where(_c.deadline > since, _c.deadline <= until)
    g, r = chosen.order_by(_c.deadline.desc(), _c.job_id).limit(most).subquery(), receipts.c
    ran: dict[str, list[Run]] = defaultdict(list)
    for job_id, text in tx.execute(
        select(runs.c.job_id, runs.c.run).join(g, g.c.job_id == runs.c.job_id).order_by(runs.c.number)
    ):
        ran[job_id].append(Run.model_validate_json(text))
    query = select(jobs.c.id, jobs.c.request, jobs.c.state, g.c.shifted, g.c.left_out, g.c.by_hand)
    query = query.add_columns(r.closed_at, r.cost_usd, r.carbon_kg, r.estimated, r.generated)
    query = query.select_from(g.join(jobs, jobs.c.id == g.c.job_id).outerjoin(receipts, r.job_id == jobs.c.id))
    return [
        RolloutMember(JobRequest.model_validate_json(request), JobState(state), ran[job_id], *rest)
        for job_id, request, state, *rest in tx.execute(query)
    ]
