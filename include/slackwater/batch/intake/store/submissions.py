"""Rows of submissions. The rules for changing them are in `slackwater.batch.intake`."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal

from sqlalchemy import ColumnElement, delete, exists, func, select, update

from slackwater.batch.jobs import JobState
from slackwater.batch.spec import BOOKING_TASK, SUBMIT_DAG, Submission
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import jobs
from slackwater.store.schema.intake import submissions

Source = Literal["api", "queue"]
_c = submissions.c
HAS_NO_JOB = ~exists().where(jobs.c.id == _c.id)


class SubmissionStage(StrEnum):
    """How far a submission has come. Once its job is in the ledger, that job's state says the rest."""

    ACCEPTED = "accepted"
    """Stored, and no DAG run has taken it yet."""
    TAKEN = "taken"
    ADMITTED = "admitted"
    """Its job has been seen in the ledger."""
    CANCELLED = "cancelled"
    FAILED = "failed"
    """Its DAG run ended without making a job."""

    @property
    def is_open(self) -> bool:
        return self in (SubmissionStage.ACCEPTED, SubmissionStage.TAKEN)


_PENDING = _c.stage.in_([SubmissionStage.ACCEPTED, SubmissionStage.TAKEN]) & HAS_NO_JOB


@dataclass(frozen=True)
class StoredSubmission:
    id: str
    source: Source
    sender: str
    accepted_at: datetime
    body: Submission
    stage: SubmissionStage = SubmissionStage.ACCEPTED
    run_id: str | None = None
    detail: str = ""
    """Why it was cancelled, or failed."""

    @property
    def own_run_id(self) -> str:
        """The id to start its DAG run under. Airflow refuses a second run with the same one."""
        return f"submission__{self.id}"

    @property
    def conf(self) -> dict[str, str]:
        return {"submission": self.id}


def save(tx: Transaction, stored: StoredSubmission) -> None:
    body = stored.body
    copies = {"team": body.team or None, "name": body.shown_name, "image": body.image}
    upsert(tx, submissions, [vars(stored) | copies | {"body": body.model_dump_json()}])


def matching(tx: Transaction, *conditions: ColumnElement[bool], most: int | None = None) -> list[StoredSubmission]:
    """The oldest first."""
    rows = tx.execute(select(submissions).where(*conditions).order_by(_c.accepted_at, _c.id).limit(most))
    return [
        StoredSubmission(
            name, source, sender, at, Submission.model_validate_json(body), SubmissionStage(stage), run_id, detail
        )
        for name, source, sender, at, stage, run_id, detail, body, *_ in rows
    ]


def find(tx: Transaction, submission_id: str) -> StoredSubmission | None:
    return next(iter(matching(tx, _c.id == submission_id)), None)


def untaken(tx: Transaction, most: int | None = None) -> list[StoredSubmission]:
    """Those that no DAG run has taken."""
    return matching(tx, _c.stage == SubmissionStage.ACCEPTED, most=most)


def untaken_ids(tx: Transaction, source: Source) -> list[str]:
    """The ids of the submissions from `source` that no DAG run has taken."""
    return list(tx.scalars(select(_c.id).where(_c.stage == SubmissionStage.ACCEPTED, _c.source == source)))


def pending(tx: Transaction, accepted_before: datetime) -> list[StoredSubmission]:
    """Those that are open and have no job yet."""
    return matching(tx, _PENDING, _c.accepted_at < accepted_before)


def cancelled_with_open_job(tx: Transaction) -> list[StoredSubmission]:
    is_open = exists().where(jobs.c.id == _c.id, jobs.c.state.in_([JobState.WAITING, JobState.RUNNING]))
    return matching(tx, _c.stage == SubmissionStage.CANCELLED, is_open)


def tidy(tx: Transaction, closed_before: datetime) -> None:
    """Mark those that have a job, and delete the old ones that are over and have none, or none any more."""
    tx.execute(
        update(submissions).where(_c.stage == SubmissionStage.TAKEN, ~HAS_NO_JOB).values(stage=SubmissionStage.ADMITTED)
    )
    over = _c.stage.in_([SubmissionStage.ADMITTED, SubmissionStage.CANCELLED, SubmissionStage.FAILED])
    tx.execute(delete(submissions).where(_c.accepted_at < closed_before, over, HAS_NO_JOB))


def count_unstarted(tx: Transaction) -> int:
    """Those that have no job yet, those whose job waits, and the bookings that have not begun."""
    from_outside = (jobs.c.task_id == BOOKING_TASK) | exists().where(_c.id == jobs.c.id)
    waiting = (jobs.c.state == JobState.WAITING, jobs.c.dag_id == SUBMIT_DAG, from_outside)
    counts = select(func.count()).where(_PENDING), select(func.count()).select_from(jobs).where(*waiting)
    return sum(tx.execute(count).scalar_one() for count in counts)
