"""Rows of jobs, reservations, runs and decisions. The rules for changing them are in `slackwater.batch.ledger`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Text,
    bindparam,
    cast,
    delete,
    exists,
    false,
    func,
    insert,
    literal,
    or_,
    select,
    type_coerce,
    update,
)

from slackwater.batch.jobs import JobRecord, JobRequest, JobState, Owner, Record, Run, RunOutcome
from slackwater.batch.spec import BOOKING_TASK, SUBMIT_DAG
from slackwater.errors import InputError, suggest
from slackwater.planner.model import (
    Booking,
    BulkHolds,
    Decision,
    Fallback,
    Hold,
    Job,
    Obstacle,
    Option,
    Placement,
    Preemption,
)
from slackwater.planner.risk import Experience
from slackwater.store import Transaction
from slackwater.store.database import insert_into, upsert
from slackwater.store.schema import decisions, jobs, reservations, runs
from slackwater.store.schema.batch import experience

_JOB = TypeAdapter(Job)
_WITH_RESERVATION = jobs.outerjoin(reservations)
_PLACEMENT = (reservations.c.site, reservations.c.pool, reservations.c.starts_at, reservations.c.ends_at)
_OPEN = jobs.c.state.in_([JobState.WAITING, JobState.RUNNING])
PLACING = ("admitted", "moved", "kept")
"""The kinds of decision that give or confirm a job's reservation. The last of them is its reason now."""


class WeighedOptions(Record):
    """The options that a decision compared."""

    chosen: Option | None = None
    baseline: Option | None = None
    runner_up: Option | None = None
    passed_over: Option | None = None
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class StoredDecision:
    made_at: datetime
    kind: str
    reason: str
    fallback: Fallback | None
    policy_hash: str
    options: WeighedOptions


@dataclass(frozen=True)
class JobStatus:
    """The little that a waiting task needs to know."""

    state: JobState
    at_risk: bool
    stop_reason: str | None
    placement: Placement | None
    stagger_seconds: int = 0


class _Resume(Record):
    """The fields of a stored run that time its task's wake-ups. Parsing the rest would be slow."""

    woken_at: datetime | None = None
    claimed_at: datetime | None = None
    ended_at: datetime | None = None
    verified: bool = True


_resume_of = lru_cache(maxsize=2048)(_Resume.model_validate_json)
"""Each admission reads the same last runs."""


def _placement(site: str | None, pool: str, start: datetime, end: datetime) -> Placement | None:
    return None if site is None else Placement(site, pool, start, end)


def _entries(tx: Transaction, condition: ColumnElement[bool]) -> list[JobRecord]:
    found: dict[str, list[Run]] = defaultdict(list)
    query = select(runs.c.job_id, runs.c.run).join_from(runs, jobs).where(condition).order_by(runs.c.number)
    for job_id, text in tx.execute(query):
        found[job_id].append(Run.model_validate_json(text))
    c = jobs.c
    rows = select(c.id, c.request, c.remaining, c.state, c.at_risk, c.stop_reason, c.cancel_reason, *_PLACEMENT)
    rows = rows.select_from(_WITH_RESERVATION)
    return [
        JobRecord(
            JobRequest.model_validate_json(request),
            _JOB.validate_json(remaining),
            JobState(state),
            at_risk,
            _placement(*placement),
            tuple(found[job_id]),
            stop_reason,
            cancel_reason,
        )
        for job_id, request, remaining, state, at_risk, stop_reason, cancel_reason, *placement in tx.execute(
            rows.where(condition).order_by(c.submitted_at, c.id)
        )
    ]


def entry(tx: Transaction, job_id: str) -> JobRecord | None:
    return next(iter(_entries(tx, jobs.c.id == job_id)), None)


def entries(tx: Transaction, *states: JobState) -> list[JobRecord]:
    return _entries(tx, jobs.c.state.in_(states))


def entries_with(tx: Transaction, ids: Sequence[str]) -> list[JobRecord]:
    return _entries(tx, jobs.c.id.in_(ids))


def is_booking(owner: Owner) -> bool:
    """A booking has no task. Its reservation counts as claimed from the first, so that the planner never moves it."""
    return (owner.dag_id, owner.task_id) == (SUBMIT_DAG, BOOKING_TASK)


def booked_holds(tx: Transaction, now: datetime) -> dict[str, Hold]:
    """What the bookings that are not over hold, by id."""
    c = reservations.c
    columns: list[ColumnElement[Any]] = [c.job_id, *_PLACEMENT, c.gpus, c.team, literal(1), c.memory_gb]
    query = select(c.nodes, *columns).where(c.claimed, c.ends_at > now)
    booked = exists().where(jobs.c.id == c.job_id, jobs.c.dag_id == SUBMIT_DAG, jobs.c.task_id == BOOKING_TASK)
    return {job: replace(Hold(*rest), nodes=nodes) for nodes, job, *rest in tx.execute(query.where(booked))}


def find(tx: Transaction, name: str) -> JobRecord:
    """The job with this id or start of an id, or else the latest with this name or task, `TASK` or `DAG.TASK`."""
    c = jobs.c
    ids = tx.scalars(select(c.id).where(c.id.startswith(name, autoescape=True)).limit(5)).all()
    named = (c.name == name) | (c.task_id == name) | (c.dag_id + "." + c.task_id == name)
    latest = tx.scalars(select(c.id).where(named).order_by(c.submitted_at.desc(), c.id).limit(1)).all()
    matches = [name] if name in ids else latest or ids
    if len(matches) > 1:
        raise InputError(f"Several jobs start with {name!r}, such as {', '.join(matches)}. Give more of the id.")
    if not matches:
        tasks = tx.scalars(select(c.task_id).distinct().limit(1000)).all()
        raise InputError(f"No job or task is called {name!r}. {suggest(name, tasks)}")
    return _entries(tx, c.id == matches[0])[0]


def statuses(tx: Transaction) -> dict[str, JobStatus]:
    """Every open job, in one query."""
    c = jobs.c
    query = select(c.id, c.state, c.at_risk, c.stop_reason, c.stagger_seconds, *_PLACEMENT)
    return {
        job: JobStatus(JobState(state), risk, stop, _placement(*rest), wait)
        for job, state, risk, stop, wait, *rest in tx.execute(query.select_from(_WITH_RESERVATION).where(_OPEN))
    }


def resumes(tx: Transaction, since: datetime, most: int) -> list[tuple[datetime, datetime]]:
    """For the jobs of the last `most` starts: when each task that waited was woken, and when it claimed its GPUs."""
    c = decisions.c
    latest = select(c.job_id).where(c.kind == "started").order_by(c.id.desc()).limit(most)
    found = map(_resume_of, tx.scalars(select(runs.c.run).where(runs.c.job_id.in_(latest))))
    return [
        (one.woken_at, one.claimed_at) for one in found if one.woken_at and one.claimed_at and one.woken_at >= since
    ]


def report_delays(tx: Transaction, since: datetime, most: int) -> list[timedelta]:
    """For the last `most` ends of runs: how long each took to be reported. Ends that nobody saw are left out."""
    c = decisions.c
    ends = select(c.id, c.job_id, c.made_at).where(c.kind == "ended").order_by(c.id.desc()).limit(most).subquery()
    query = select(ends.c.id, ends.c.made_at, runs.c.run).join_from(ends, runs, runs.c.job_id == ends.c.job_id)
    reported = {  # Of a job's runs, a report is about the last that had ended by then.
        end: (reported_at - run.ended_at, run.verified)
        for end, reported_at, stored in tx.execute(query.where(ends.c.made_at >= since).order_by(runs.c.number))
        if (run := _resume_of(stored)).ended_at and run.ended_at <= reported_at
    }
    return [delay for delay, verified in reported.values() if verified]


def successes_of(tx: Transaction, dag_id: str, task_id: str, most: int) -> list[JobRecord]:
    """The latest jobs of a task that succeeded."""
    c = jobs.c
    query = select(c.id).where(c.dag_id == dag_id, c.task_id == task_id, c.state == JobState.SUCCEEDED)
    return _entries(tx, c.id.in_(tx.scalars(query.order_by(c.submitted_at.desc()).limit(most)).all()))


def save_experience(tx: Transaction, job_id: str, closed_at: datetime, went: Experience) -> None:
    upsert(tx, experience, [{"job_id": job_id, "closed_at": closed_at, **went._asdict()}])


def latest_experience(tx: Transaction, most: int) -> list[Experience]:
    query = select(*(experience.c[name] for name in Experience._fields)).order_by(experience.c.closed_at.desc())
    return [Experience(*row) for row in tx.execute(query.limit(most))]


def preemptions(tx: Transaction, since: datetime) -> list[Preemption]:
    query = select(runs.c.run).where(runs.c.ended_at >= since, runs.c.outcome == RunOutcome.PREEMPTED)
    found = (Run.model_validate_json(text) for text in tx.scalars(query.order_by(runs.c.ended_at)))
    return [Preemption(r.placement.site, r.placement.pool, r.ended_at, r.elapsed) for r in found if r.ended_at]


def any_waiting_at_risk(tx: Transaction) -> bool:
    query = select(jobs.c.id).where(jobs.c.state == JobState.WAITING, jobs.c.at_risk).limit(1)
    return tx.scalar(query) is not None


def arrivals(tx: Transaction, since: datetime, most: int) -> list[Job]:
    query = select(jobs.c.request).where(jobs.c.submitted_at >= since).order_by(jobs.c.submitted_at.desc())
    return [JobRequest.model_validate_json(text).job for text in tx.scalars(query.limit(most))][::-1]


@dataclass(frozen=True)
class WaitingJobs:
    """The planner's `StoredQueue`: every waiting job but `without`, and but the bookings.

    It remembers what it has read, since one admission may ask several times. Make a new one after a write.
    """

    tx: Transaction
    without: str = ""
    _bulk: dict[object, tuple[list[BulkHolds], list[Booking]]] = field(default_factory=dict, init=False)

    def in_bulk(self, but: Collection[tuple[str, str]], watts: bool) -> tuple[list[BulkHolds], list[Booking]]:
        if (key := (frozenset(but), watts)) not in self._bulk:
            self._bulk[key] = self._read_in_bulk(but, watts)
        return self._bulk[key]

    def _read_in_bulk(self, but: Collection[tuple[str, str]], watts: bool) -> tuple[list[BulkHolds], list[Booking]]:
        c = reservations.c
        apart: list[ColumnElement[bool]] = [(c.site == site) & (c.pool == pool) for site, pool in but]
        apart += [jobs.c.remaining.not_like('%"watts":[]%')] if watts else []
        # One text of times for each shape: a row for each job would take most of an admission's time.
        shape = (c.site, c.pool, c.gpus, c.team, c.memory_gb, c.nodes)
        times = func.aggregate_strings(cast(c.starts_at, Text) + " " + cast(c.ends_at, Text), " ")
        query = select(times, *shape).select_from(reservations.join(jobs) if watts else reservations)
        query = query.where(~c.claimed, c.job_id != self.without, ~or_(false(), *apart)).group_by(*shape)
        rows = [(np.array(text.split(), np.int64), shape) for text, *shape in self.tx.execute(query)]
        bulk = [
            BulkHolds(site, pool, gpus, team, gb, at[::2], at[1::2], nodes)
            for at, (site, pool, gpus, team, gb, nodes) in rows
        ]
        return bulk, self._matching(c.job_id.is_not(None), or_(*apart)) if apart else []

    def overlapping(self, where: Placement) -> list[Booking]:
        c = reservations.c
        there = (c.site == where.site, c.pool == where.pool, c.starts_at < where.end, c.ends_at > where.start)
        return self._matching(jobs.c.id.in_(select(c.job_id).where(*there).correlate(None)))

    def wakeup_times(self) -> list[tuple[int, int]]:
        """The waiting jobs' wake-up times in epoch seconds, each with its number of jobs."""
        c = reservations.c
        wakeup = (type_coerce(c.starts_at, BigInteger) + jobs.c.stagger_seconds).label("wakeup")
        query = select(wakeup, func.count()).select_from(reservations.join(jobs)).group_by(wakeup)
        query = query.where(jobs.c.state == JobState.WAITING, ~c.claimed, c.job_id != self.without)
        return [(at, count) for at, count in self.tx.execute(query)]

    def bookings(self) -> list[Booking]:
        return list(self._all)

    @cached_property
    def _all(self) -> list[Booking]:
        return self._matching()

    def _matching(self, *conditions: ColumnElement[bool]) -> list[Booking]:
        query = select(jobs.c.remaining, *_PLACEMENT).select_from(_WITH_RESERVATION).where(*conditions)
        query = query.where(jobs.c.state == JobState.WAITING, jobs.c.id != self.without)
        query = query.where(reservations.c.claimed.is_not(True)).order_by(jobs.c.submitted_at, jobs.c.id)
        return [Booking(_JOB.validate_json(text), _placement(*rest)) for text, *rest in self.tx.execute(query)]


def save_job(tx: Transaction, request: JobRequest, remaining: Job, state: JobState, at_risk: bool = False) -> None:
    save_jobs(tx, [(request, remaining)], state, at_risk)


def save_jobs(tx: Transaction, pairs: Sequence[tuple[JobRequest, Job]], state: JobState, at_risk: bool = False) -> None:
    """Store each request with what remains of its job."""
    rows = [
        {"id": request.job.id, "dag_id": request.owner.dag_id, "task_id": request.owner.task_id}
        | {"submitted_at": request.job.submitted, "request": request.model_dump_json(), "team": request.job.team}
        | (request.labels.model_dump() if request.labels else {})
        | {"state": state, "at_risk": at_risk, "stop_reason": None, **_as_remaining(remaining)}
        for request, remaining in pairs
    ]
    upsert(tx, jobs, rows)


def save_remaining(tx: Transaction, changed: Sequence[Job]) -> None:
    if changed:
        statement = update(jobs).where(jobs.c.id == bindparam("job"))
        tx.execute(statement, [{"job": job.id} | _as_remaining(job) for job in changed])


def _as_remaining(job: Job) -> dict[str, Any]:
    return {"remaining": _JOB.dump_json(job).decode(), "stagger_seconds": job.stagger_seconds}


def ask_to_stop(tx: Transaction, job_id: str, reason: str) -> None:
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(stop_reason=reason))


def mark_cancelled(tx: Transaction, job_id: str, reason: str) -> None:
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(cancel_reason=reason))


def set_at_risk(tx: Transaction, flags: dict[str, bool]) -> None:
    if flags:
        statement = update(jobs).where(jobs.c.id == bindparam("job")).values(at_risk=bindparam("flag"))
        tx.execute(statement, [{"job": job_id, "flag": flag} for job_id, flag in flags.items()])


def save_reservations(tx: Transaction, bookings: Iterable[Booking], claimed: bool = False) -> None:
    """Write each booking's reservation, or remove it where the booking has no placement."""
    rows = []
    for booking in bookings:
        job, placement = booking.job, booking.placement
        if placement is None:
            tx.execute(delete(reservations).where(reservations.c.job_id == job.id))
        else:
            where = {"site": placement.site, "pool": placement.pool, "gpus": job.gpus, "team": job.team}
            when = {"starts_at": placement.start, "ends_at": placement.end, "claimed": claimed}
            rows.append({"job_id": job.id, "memory_gb": job.memory_gb, "nodes": job.nodes, **where, **when})
    upsert(tx, reservations, rows)


def save_run(tx: Transaction, job_id: str, run: Run, config_id: str) -> None:
    """A run keeps the configuration under which it was first recorded."""
    changes = {"outcome": run.outcome, "ended_at": run.ended_at, "run": run.model_dump_json()}
    statement = insert_into(tx, runs).values(job_id=job_id, number=run.number, config_id=config_id, **changes)
    tx.execute(statement.on_conflict_do_update(index_elements=["job_id", "number"], set_=changes))


def run_configs(tx: Transaction, job_id: str) -> dict[int, str]:
    rows = tx.execute(select(runs.c.number, runs.c.config_id).where(runs.c.job_id == job_id))
    return {number: config_id for number, config_id in rows}  # noqa: C416


@dataclass(frozen=True)
class DecisionStamp:
    """When a decision was made, and under which settings."""

    made_at: datetime
    policy_hash: str
    config_id: str


def save_decisions(tx: Transaction, stamp: DecisionStamp, kind: str, made: Sequence[Decision]) -> None:
    rows, common = [], asdict(stamp) | {"kind": kind}
    for one in made:
        options = WeighedOptions.model_construct(**{name: getattr(one, name) for name in WeighedOptions.model_fields})
        own = {"job_id": one.job_id, "reason": one.reason, "fallback": one.fallback}
        rows.append(common | own | {"options": options.model_dump_json(exclude_defaults=True)})
    if rows:
        tx.execute(insert(decisions), rows)


def drop_decisions(tx: Transaction, kind: str, like: Sequence[Decision]) -> None:
    """Remove these jobs' earlier decisions of this kind and with the same fallback."""
    c = decisions.c
    same = (c.job_id == bindparam("job"), c.kind == kind, func.coalesce(c.fallback, "") == bindparam("name"))
    if like:
        tx.execute(delete(decisions).where(*same), [{"job": d.job_id, "name": d.fallback or ""} for d in like])


def decisions_of(tx: Transaction, job_id: str) -> list[StoredDecision]:
    return [made for _, made in _decisions(tx, decisions.c.job_id == job_id)]


def latest_decisions(tx: Transaction, ids: Sequence[str], kinds: Sequence[str]) -> dict[str, StoredDecision]:
    """For each of these jobs that has one, its last decision of any of these kinds."""
    c = decisions.c
    latest = select(func.max(c.id)).where(c.job_id.in_(ids), c.kind.in_(kinds)).group_by(c.job_id)
    return dict(_decisions(tx, c.id.in_(latest)))


def _decisions(tx: Transaction, condition: ColumnElement[bool]) -> list[tuple[str, StoredDecision]]:
    c = decisions.c
    query = select(c.job_id, c.fallback, c.policy_hash, c.options, c.made_at, c.kind, c.reason).where(condition)
    return [
        (
            job,
            StoredDecision(
                at, kind, reason, name and Fallback(name), policy, WeighedOptions.model_validate_json(options)
            ),
        )
        for job, name, policy, options, at, kind, reason in tx.execute(query.order_by(c.id))
    ]
