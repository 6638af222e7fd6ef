"""Capacity and power limits as they were last known, kept in Airflow's Variables for when the store is down.

Variables have no lock. A task therefore writes its claim, then reads all claims, and starts only if it still fits. Of
tasks that claim at once, the last to write sees the others, so those that start fit together.
"""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from airflow.sdk import Variable

from slackwater.batch.jobs import JobRequest, JobState, Owner, Record, Run
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.capacity import lapses_at
from slackwater.batch.ledger.store import jobs
from slackwater.common.times import utcnow
from slackwater.config import Fleet, Policy
from slackwater.errors import SlackwaterError
from slackwater.planner.model import (
    Booking,
    EndpointHold,
    Hold,
    Job,
    Placement,
    PlanningSnapshot,
    PoolLimit,
    PowerLimit,
    hold_of,
)
from slackwater.planner.planner import admit, fits, hold_time
from slackwater.planner.wakeups import without_stagger
from slackwater_airflow.execution.task_state import PendingReport

log = logging.getLogger(__name__)
PREFIX = "slackwater_capacity_"
SNAPSHOT, RESERVATIONS, CLAIM = f"{PREFIX}snapshot", f"{PREFIX}reservations", f"{PREFIX}claim_"
OVERRUN = timedelta(minutes=5)
"""A run that is past its planned end, and has reported none, is expected to go on for this long."""
MAX_RESERVATIONS = 500
_ATTEMPTS = 4
_BACKOFF_SECONDS = 0.25
_DESCRIPTION = "Written by Slackwater, for when its store is down. Do not edit."


class OfflineClaim(Record):
    """The GPUs that one run holds, as stored in a Variable."""

    job_id: str
    run: int
    hold: Hold
    owner: Owner | None = None
    lapses_at: datetime | None = None
    """When the GPUs are free although no end has been reported."""
    report: PendingReport | None = None
    """What the store has missed. None while the task may still withdraw, and in a snapshot."""

    @classmethod
    def of(cls, request: JobRequest, run: Run) -> "OfflineClaim":
        return cls(
            job_id=request.job.id,
            run=run.number,
            hold=hold_of(request.job, run.placement),
            owner=request.owner,
            lapses_at=lapses_at(request, run),
        )

    @property
    def key(self) -> str:
        return _claim_key(self.job_id, self.run)

    @property
    def ended(self) -> bool:
        return self.report is not None and self.report.run.outcome is not None

    def is_over(self, now: datetime) -> bool:
        return self.ended or (self.lapses_at is not None and self.lapses_at <= now)

    def held(self, now: datetime) -> Hold:
        end = max(self.hold.end, now + OVERRUN)
        return replace(self.hold, end=min(end, self.lapses_at or end))

    def save(self) -> None:
        Variable.set(self.key, self.model_dump_json(), _DESCRIPTION)


class CapacitySnapshot(Record):
    """What the ledger knew of capacity, beyond the fleet and the policy."""

    running: tuple[OfflineClaim, ...] = ()
    limits: tuple[PoolLimit, ...] = ()
    power_limits: tuple[PowerLimit, ...] = ()
    rated_watts: tuple[tuple[tuple[str, str], float], ...] = ()
    foreign_gpus: tuple[tuple[tuple[str, str], int], ...] = ()
    tenants: tuple[EndpointHold, ...] = ()
    kept: tuple[EndpointHold, ...] = ()

    @classmethod
    def of(cls, ledger: Ledger) -> "CapacitySnapshot":
        with ledger.reading() as tx:
            room, booked = tx.capacity(), jobs.booked_holds(tx, tx.now)
            running = [one for one in jobs.entries(tx, JobState.RUNNING) if one.id not in booked]
        claims = [OfflineClaim.of(one.request, one.open_run) for one in running if one.open_run]
        claims += [OfflineClaim(job_id=name, run=1, hold=hold, lapses_at=hold.end) for name, hold in booked.items()]
        return cls(
            running=tuple(sorted(claims, key=lambda claim: claim.key)),
            limits=tuple(room.limits),
            power_limits=tuple(one for one in room.power_limits if not one.standing),
            foreign_gpus=tuple(room.foreign_gpus.items()),
            rated_watts=tuple(room.rated_watts.items()),
            tenants=tuple(room.endpoints),
            kept=tuple(room.wake_capacity),
        )


class Reservations(Record):
    """The waiting jobs that are due first. A job with no reservation is planned around them."""

    waiting: tuple[Booking, ...] = ()


def publish(ledger: Ledger) -> None:
    """Bring the snapshot up to date. A failure is logged, since the store is up and the caller's work is done."""
    try:
        _publish(ledger)
    except Exception as error:
        log.warning("The Variable %s could not be brought up to date: %s", SNAPSHOT, error)


def _publish(ledger: Ledger) -> CapacitySnapshot:
    """Write the snapshot until it matches the store, since a write may overwrite another task's newer one."""
    written = Variable.get(SNAPSHOT, None)
    for _ in range(_ATTEMPTS):
        if (text := (current := CapacitySnapshot.of(ledger)).model_dump_json()) == written:
            break
        Variable.set(SNAPSHOT, written := text, _DESCRIPTION)
    return current


def catch_up(ledger: Ledger) -> None:
    """Record the starts and ends that the store has missed, before it gives the same GPUs to another job."""
    try:
        claims = _claims(list(Variable.keys(CLAIM)))
    except Exception as error:
        log.warning("The claims that were made while the store was down cannot be read: %s", error)
        return
    for claim in sorted(claims, key=lambda claim: claim.run):
        if report := claim.report:
            entry = ledger.entry(claim.job_id)
            stored = next((run for run in entry.runs if run.number == claim.run), None) if entry else None
            if stored is None or (claim.ended and stored.outcome is None):
                ledger.report(report.request, report.run, report.again)


def refresh(ledger: Ledger, is_gone: Callable[[Owner], bool]) -> None:
    """Publish the snapshot and the reservations, and delete the claims that add nothing to them."""
    claims = _claims(list(Variable.keys(CLAIM)))
    entries = {claim.job_id: ledger.entry(claim.job_id) for claim in claims}
    running = {claim.key for claim in _publish(ledger).running}
    with ledger.reading() as tx:
        placed = [(one.placement.start, one) for one in jobs.WaitingJobs(tx).bookings() if one.placement]
    first = tuple(one for _, one in sorted(placed, key=lambda pair: pair[0])[:MAX_RESERVATIONS])
    Variable.set(RESERVATIONS, Reservations(waiting=first).model_dump_json(), _DESCRIPTION)
    for claim in claims:
        entry = entries[claim.job_id]
        if entry and any(run.number >= claim.run for run in entry.runs):
            spent = not (claim.ended and claim.key in running)
        else:
            spent = claim.report is None and claim.owner is not None and is_gone(claim.owner)
        if spent:
            Variable.delete(claim.key)


def share_report(report: PendingReport) -> None:
    """Tell other tasks of a start or an end that the store has missed."""
    try:
        OfflineClaim.of(report.request, report.run).model_copy(update={"report": report}).save()
    except Exception as error:
        log.warning("Other tasks could not be told of run %s: %s", report.run.number, error)


def _claim_key(job_id: str, run: int) -> str:
    return f"{CLAIM}{job_id}_{run}"


def _read(key: str) -> str | None:
    """The value of a key that was listed, unless it has been deleted since. Airflow answers a failed read alike."""
    text: str | None = Variable.get(key, None)
    if text is None and key in list(Variable.keys(key)):
        raise SlackwaterError(f"The Variable {key} cannot be read.")
    return text


def _claims(keys: Sequence[str]) -> list[OfflineClaim]:
    return [OfflineClaim.model_validate_json(text) for key in keys if key.startswith(CLAIM) and (text := _read(key))]


@dataclass(frozen=True)
class _WaitingQueue:
    """The stored reservations, as the queue that the planner expects."""

    waiting: Sequence[Booking]

    def holds(self) -> list[Hold]:
        return [hold_of(one.job, one.placement) for one in self.waiting if one.placement]

    def bookings(self) -> Sequence[Booking]:
        return self.waiting


@dataclass(frozen=True)
class OfflineLedger:
    """Plans and claims for one job while the store is down."""

    fleet: Fleet
    policy: Policy
    request: JobRequest
    job: Job
    """The work that is left of the request's job."""

    def claim(self, number: int, reserved: Placement | None) -> tuple[Placement | None, bool]:
        """The job's earliest placement (its reservation, if that fits), and whether it is claimed and may start now."""
        Variable.delete(_claim_key(self.job.id, number))  # A try that died may have left it.
        for attempt in range(1, _ATTEMPTS + 1):
            snapshot, started = self._planning_snapshot()
            where = self._as_reserved(snapshot, reserved) or self._earliest(snapshot, started)
            if where is None or where.start > snapshot.now:
                return where, False
            claim = OfflineClaim.of(self.request, Run(number=number, placement=where, ready_at=self.job.earliest))
            claim.model_copy(update={"lapses_at": None}).save()
            if fits(self._planning_snapshot()[0], [Booking(without_stagger(self.job), where)]):
                return where, True
            Variable.delete(claim.key)
            time.sleep(random.uniform(0, _BACKOFF_SECONDS * 2**attempt))
        return where, False

    def _as_reserved(self, snapshot: PlanningSnapshot, reserved: Placement | None) -> Placement | None:
        """The reservation, if it fits when stretched over all the work: nothing could pause the run for a limit."""
        if reserved is None or not self.fleet.find(reserved.site, reserved.pool):
            return None
        job, allowed = without_stagger(self.job), timedelta(seconds=self.job.queue_seconds)
        needed = hold_time(snapshot, job, reserved.site, reserved.pool) - self.policy.batch.margins.resume
        whole = replace(reserved, end=max(reserved.end - allowed, snapshot.now + needed))
        return whole if fits(snapshot, [Booking(job, whole)]) else None

    def _earliest(self, snapshot: PlanningSnapshot, started: set[str]) -> Placement | None:
        """The earliest placement for a run that is never paused."""
        text = Variable.get(RESERVATIONS, None)
        waiting = [
            one
            for one in (Reservations.model_validate_json(text).waiting if text else ())
            if one.job.id not in started and one.placement and one.placement.end > snapshot.now
        ]
        whole = replace(
            without_stagger(self.job), interruptible=False, allow_spot=self.job.allow_spot or self.job.interruptible
        )
        return admit(snapshot, whole, _WaitingQueue(waiting), reasons=False)[0].placement

    def _planning_snapshot(self) -> tuple[PlanningSnapshot, set[str]]:
        """The last known capacity without this job's own runs, and the ids of the jobs that no longer wait.

        The published snapshot is read last, since the sweep deletes a claim only after it has published the run.
        """
        claims = _claims(list(Variable.keys(PREFIX)))
        text = _read(SNAPSHOT)
        known, now = CapacitySnapshot.model_validate_json(text) if text else CapacitySnapshot(), utcnow()
        runs = {claim.key: claim for claim in (*known.running, *claims)}.values()
        snapshot = PlanningSnapshot(
            now,
            self.fleet,
            self.policy,
            {},
            running=[one.held(now) for one in runs if one.job_id != self.job.id and not one.is_over(now)],
            limits=[one for one in known.limits if one.end is None or one.end > now],
            power_limits=[one for one in known.power_limits if one.end > now],
            rated_watts=dict(known.rated_watts),
            foreign_gpus=dict(known.foreign_gpus),
            endpoints=known.tenants,
            wake_capacity=known.kept,
        )
        return snapshot, {self.job.id, *(one.job_id for one in runs)}
