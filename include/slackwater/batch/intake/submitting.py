"""A submission's way from its sender to its job: stored once, and taken by one DAG run."""

from dataclasses import dataclass, replace
from typing import Any

from slackwater.batch.intake.allow_list import pod_arguments, team_for
from slackwater.batch.intake.keys import IdempotentWrite
from slackwater.batch.intake.needs import as_request
from slackwater.batch.intake.store import submissions
from slackwater.batch.intake.store.submissions import Source, StoredSubmission, SubmissionStage
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import RUN_TASK, Submission
from slackwater.common.times import format_instant
from slackwater.errors import InputError, SlackwaterError


class BacklogFullError(SlackwaterError):
    """Nothing was stored. The same call may work once some jobs have started."""


class NotOursError(SlackwaterError):
    """The submission is closed, or another DAG run has taken it."""


@dataclass(frozen=True)
class Accepted:
    stored: StoredSubmission
    is_new: bool
    """False for a repeat, which stored nothing."""


def backlog(tx: LedgerTransaction) -> int:
    """How many jobs from the API and the queue have not started."""
    return submissions.count_unstarted(tx)


def check_backlog(tx: LedgerTransaction) -> None:
    if (count := backlog(tx)) >= (most := tx.config.policy.intake.max_backlog):
        raise BacklogFullError(f"{count} jobs wait to start, and intake.max_backlog is {most}. Try again later.")


def check_configuration(tx: LedgerTransaction) -> None:
    """The stored copy keeps admitted jobs on time, but the broken edit may have meant to allow less."""
    if tx.config.problem:
        raise SlackwaterError(f"No work is taken while the configuration is broken. {tx.config.problem}")


def accept(ledger: Ledger, body: Submission, *, key: str, source: Source, sender: str, hitch: str = "") -> Accepted:
    """Store a submission once for each `key` of a `sender`. Starting its DAG run is left to the caller.

    An `InputError` means that it will never be accepted as it is, and any other `SlackwaterError` that it may later.
    `hitch` is why no run could start just now, which refuses all but a repeat.
    """
    once = IdempotentWrite.of(f"{source}:{sender}", key, "submit", body.model_dump(mode="json", exclude_defaults=True))
    with ledger.locked() as tx:
        fleet, policy = tx.config.fleet, tx.config.policy
        if first := once.stored_response(tx):
            # A key may be kept for longer than its submission.
            gone = StoredSubmission(
                first, source, sender, tx.now, body.placed(fleet, policy).fixed(tx.now), SubmissionStage.ADMITTED
            )
            return Accepted(submissions.find(tx, first) or gone, is_new=False)
        check_configuration(tx)
        pod_arguments(body.model_dump(), fleet, policy)
        body = body.model_copy(update={"team": team_for(body.team, sender, policy, is_queue=source == "queue")})
        request = as_request(tx, body, RUN_TASK)
        body.check_deadline(tx.now)
        if hitch:
            raise SlackwaterError(hitch)
        check_backlog(tx)
        stored = StoredSubmission(request.job.id, source, sender, tx.now, body.placed(fleet, policy).fixed(tx.now))
        submissions.save(tx, stored)
        once.save_response(tx, stored.id)
    return Accepted(stored, is_new=True)


def take(ledger: Ledger, submission_id: str, run_id: str) -> dict[str, Any]:
    """Give the submission to the first DAG run that asks, as the operator's arguments under today's allow-list."""
    with ledger.locked() as tx:
        stored = submissions.find(tx, submission_id)
        if stored is None:
            raise InputError(f"No submission has the id {submission_id!r}.")
        if stored.run_id not in (None, run_id):
            raise NotOursError(f"Submission {stored.id} belongs to the run {stored.run_id}.")
        if not stored.stage.is_open:
            raise NotOursError(f"Submission {stored.id} is closed. {stored.detail}")
        submissions.save(tx, replace(stored, stage=SubmissionStage.TAKEN, run_id=run_id))
    try:
        arguments = pod_arguments(stored.body.model_dump(), ledger.config.fleet, ledger.config.policy)
    except InputError as error:
        fail(ledger, submission_id, str(error))
        raise
    return arguments | {
        "submission": stored.id,
        "submitter": stored.sender,
        "accepted_at": format_instant(stored.accepted_at),
    }


def fail(ledger: Ledger, submission_id: str, why: str) -> bool:
    """Close a submission that is open and has no job."""
    with ledger.locked() as tx:
        stored = submissions.find(tx, submission_id)
        if stored is None or not stored.stage.is_open or jobs.entry(tx, submission_id):
            return False
        submissions.save(tx, replace(stored, stage=SubmissionStage.FAILED, detail=why))
        return True


def check_first_job(ledger: Ledger, submission_id: str) -> None:
    """Raises `InputError` if the submission has had its job, or is closed."""
    with ledger.reading() as tx:
        stored, entry = submissions.find(tx, submission_id), jobs.entry(tx, submission_id)
    if entry or stored is None or not stored.stage.is_open:
        raise InputError(f"Submission {submission_id} is closed or has had its one job. Submit it again.")
