"""A job as the API and the command show it: from the ledger or, before it is there, from its submission."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from pydantic import ConfigDict

from slackwater.batch.intake.advice import ApiModel, Instance, Saving
from slackwater.batch.intake.store.submissions import StoredSubmission, SubmissionStage
from slackwater.batch.jobs import JobRecord, Run, RunOutcome
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import RUN_TASK, SUBMIT_DAG
from slackwater.common.times import parse_instant
from slackwater.planner.model import Fallback, Option
from slackwater.reporting.store.job_filter import ApiJobState
from slackwater.reporting.store.jobs import JobNames, names_of, submissions_with

_STATES: dict[SubmissionStage, ApiJobState] = {SubmissionStage.CANCELLED: "cancelled", SubmissionStage.FAILED: "failed"}
_STORED = "It is stored, and gets its reservation when its DAG run begins."
_TOO_LATE = "It is stored, but its deadline is too near for its duration. It will run as soon as it can, and be late."


class Task(ApiModel):
    """A task instance in Airflow."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1


class JobRun(ApiModel):
    """One hold on GPUs."""

    number: int
    site: str
    pool: str
    started_at: datetime | None
    ended_at: datetime | None
    outcome: RunOutcome | None
    detail: str


class JobResponse(ApiModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "id": "5d1c0e7a9b3f4a26",
                    "name": "embed:1.4",
                    "image": "example/embed:1.4",
                    "origin": "api",
                    "sender": "admin",
                    "task": {
                        "dag_id": SUBMIT_DAG,
                        "run_id": "submission__5d1c0e7a9b3f4a26",
                        "task_id": RUN_TASK,
                        "map_index": -1,
                    },
                    "state": "accepted",
                    "at_risk": False,
                    "submitted_at": "2027-03-01T08:00:00Z",
                    "deadline": "2027-03-02T08:00:00Z",
                    "duration_seconds": 7200,
                    "gpus": 4,
                    "home": "texas",
                    "sites": ["texas"],
                    "team": None,
                    "priority": 0,
                    "instance": None,
                    "reason": _STORED,
                    "expected_saving": None,
                    "runs": [],
                }
            ]
        }
    )

    id: str
    name: str
    """A submission's name, or else its task's id."""
    image: str | None = None
    """A submission's image."""
    origin: Literal["dag", "api", "queue", "booking"]
    sender: str | None = None
    """The user or queue that submitted or booked it."""
    task: Task | None
    """Null for a booking."""
    state: ApiJobState
    """`accepted` is a submission that has no reservation yet."""
    at_risk: bool = False
    """It may miss its deadline."""
    submitted_at: datetime
    deadline: datetime
    duration_seconds: int
    gpus: int
    home: str
    sites: list[str]
    team: str | None
    priority: int = 0
    instance: Instance | None = None
    """Its reservation, while it is open. That of a waiting job may still move, unless it is a booking."""
    reason: str
    """Why it has that reservation, or why it ended."""
    expected_saving: Saving | None = None
    """While it is open. Afterwards its receipt has the saving."""
    runs: Sequence[JobRun] = ()

    @property
    def dag_id(self) -> str:
        """The DAG whose rights apply."""
        return self.task.dag_id if self.task else SUBMIT_DAG


class DecisionResponse(ApiModel):
    """Something that was decided for a job, or that happened to it."""

    made_at: datetime
    kind: str
    reason: str
    fallback: Fallback | None
    policy_hash: str
    chosen: Option | None
    baseline: Option | None
    runner_up: Option | None


def decision_responses(tx: LedgerTransaction, job_id: str) -> list[DecisionResponse]:
    """All that is stored for a job, the oldest first."""
    return [DecisionResponse.model_validate(vars(one) | dict(one.options)) for one in jobs.decisions_of(tx, job_id)]


def read_jobs(tx: LedgerTransaction, ids: Sequence[str]) -> list[JobResponse]:
    """The jobs and submissions with these ids, in the order of `ids`. Unknown ids are left out."""
    stored = {one.id: one for one in submissions_with(tx, ids)}
    found = {name: of_submission(one) for name, one in stored.items()}
    entries, names = jobs.entries_with(tx, ids), names_of(tx, ids)
    placing = jobs.latest_decisions(tx, ids, (*jobs.PLACING, "cancelling"))
    ending = jobs.latest_decisions(tx, ids, ("closed", "ended"))
    for entry in entries:
        made = (placing if entry.state.is_open else ending).get(entry.id)
        found[entry.id] = _of_entry(tx, entry, names[entry.id], stored.get(entry.id), made)
    return [found[name] for name in ids if name in found]


def of_submission(stored: StoredSubmission) -> JobResponse:
    body = stored.body
    too_late = stored.stage.is_open and body.slack(stored.accepted_at) < timedelta(0)
    return JobResponse(
        id=stored.id,
        name=body.shown_name,
        image=body.image,
        origin=stored.source,
        sender=stored.sender,
        task=Task(dag_id=SUBMIT_DAG, run_id=stored.run_id or stored.own_run_id, task_id=RUN_TASK),
        state=_STATES.get(stored.stage, "accepted"),
        at_risk=too_late,
        submitted_at=stored.accepted_at,
        deadline=parse_instant(body.deadline),
        duration_seconds=int(body.duration.total_seconds()),
        gpus=body.gpus,
        home=body.home,
        sites=list(body.sites),
        team=body.team or None,
        reason=stored.detail or (_TOO_LATE if too_late else _STORED),
    )


def _of_entry(
    tx: LedgerTransaction,
    entry: JobRecord,
    names: JobNames,
    stored: StoredSubmission | None,
    made: jobs.StoredDecision | None,
) -> JobResponse:
    job, owner = entry.request.job, entry.request.owner
    booked, weighed = jobs.is_booking(owner), made.options if made and entry.state.is_open else None
    return JobResponse(
        id=entry.id,
        name=names.name or owner.task_id,
        image=names.image,
        origin=stored.source if stored else "booking" if booked else "dag",
        sender=names.submitter,
        task=None if booked else Task(**owner.model_dump(include=set(Task.model_fields))),
        state=entry.state.value,
        at_risk=entry.at_risk,
        submitted_at=job.submitted,
        deadline=job.deadline,
        duration_seconds=int(job.duration.total_seconds()),
        gpus=job.gpus,
        home=job.home,
        sites=list(job.sites),
        team=job.team,
        priority=entry.remaining.priority,
        instance=entry.placement and Instance.at(entry.placement, job, tx.config.fleet, booked),
        reason=made.reason if made else "",
        expected_saving=weighed and Saving.between(weighed.baseline, weighed.chosen),
        runs=[_run(run) for run in entry.runs],
    )


def _run(run: Run) -> JobRun:
    own = run.model_dump(include={"number", "started_at", "ended_at", "outcome", "detail"})
    return JobRun(site=run.placement.site, pool=run.placement.pool, **own)
