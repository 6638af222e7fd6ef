"""Submit, list and control jobs."""

from dataclasses import replace

from fastapi import HTTPException, Response
from pydantic import StrictInt

from slackwater.batch.intake.cancelling import cancel
from slackwater.batch.intake.keys import IdempotentWrite
from slackwater.batch.intake.store.submissions import SubmissionStage
from slackwater.batch.intake.submitting import accept
from slackwater.batch.ledger import Ledger
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import SUBMIT_DAG, Submission
from slackwater.common.fields import Section
from slackwater.reporting.store.paging import job_ids
from slackwater.reporting.views.job_responses import JobResponse, of_submission, read_jobs
from slackwater_airflow.links import page_path
from slackwater_airflow.web import store
from slackwater_airflow.web.api.conventions import IdempotencyKey, Page, PageQueryDep, mark_repeat, problems, routes
from slackwater_airflow.web.guards import Caller, Operator, Reader, Writer
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("jobs")


def require_submitter(caller: Caller, what: str) -> None:
    caller.require(caller.may_trigger(SUBMIT_DAG), f"{what}. That takes the right to trigger {SUBMIT_DAG}")


def visible_job(tx: LedgerTransaction, caller: Caller, job_id: str) -> JobResponse:
    job = next(iter(read_jobs(tx, [job_id])), None)
    if job is None or job.dag_id not in caller.scope:
        raise HTTPException(404, "No job has this id. It may be past retention, or of a DAG that you may not read.")
    return job


@router.post("/jobs", status_code=202, responses=problems(413, 429))
def submit_job(
    caller: Writer, ledger: OpenLedger, body: Submission, key: IdempotencyKey, response: Response
) -> JobResponse:
    """Store a job, and start a run of slackwater_submit_job for it."""
    require_submitter(caller, "submit jobs")
    accepted = accept(ledger, body, key=key, source="api", sender=caller.name, hitch=store.submit_dag_problem())
    if accepted.stored.stage is SubmissionStage.ACCEPTED:
        store.trigger_run(accepted.stored)
    mark_repeat(response, accepted.is_new)
    response.headers["Location"] = f"{page_path()}api/v1/jobs/{accepted.stored.id}"
    return of_submission(replace(accepted.stored, stage=SubmissionStage.ACCEPTED, run_id=None, detail=""))


@router.get("/jobs")
def list_jobs(ledger: OpenLedger, search: PageQueryDep) -> Page[JobResponse]:
    """Jobs, submissions and bookings, the latest first. `since` and `until` go by when they were submitted."""
    with ledger.reading() as tx:
        ids, cursor = job_ids(tx, search)
        return Page(items=read_jobs(tx, ids), next_cursor=cursor)


@router.get("/jobs/{job_id}", responses=problems(404))
def get_job(caller: Reader, ledger: OpenLedger, job_id: str) -> JobResponse:
    with ledger.reading() as tx:
        return visible_job(tx, caller, job_id)


def _require_editor(caller: Caller, ledger: Ledger, job_id: str) -> None:
    dag_id = get_job(caller, ledger, job_id).dag_id
    caller.require(caller.may_change(dag_id), f"change the jobs of {dag_id}")


@router.post("/jobs/{job_id}/run-now", responses=problems(404, 409))
def run_job_now(caller: Writer, ledger: OpenLedger, job_id: str) -> JobResponse:
    """Give a waiting job the earliest start that makes no other late. It is never again delayed for a saving."""
    _require_editor(caller, ledger, job_id)
    ledger.run_now(job_id, caller.name)
    return get_job(caller, ledger, job_id)


class PriorityChange(Section):
    priority: StrictInt
    """Higher wins when not all jobs can be on time."""


@router.post("/jobs/{job_id}/priority", responses=problems(404, 409))
def set_job_priority(caller: Operator, ledger: OpenLedger, job_id: str, body: PriorityChange) -> JobResponse:
    """Change an open job's priority. That can make other teams' jobs late, so it takes an operator."""
    _require_editor(caller, ledger, job_id)
    ledger.set_priority(job_id, body.priority, caller.name)
    return get_job(caller, ledger, job_id)


@router.post("/jobs/{job_id}/cancel", status_code=202, responses=problems(404, 409))
def cancel_job(caller: Writer, ledger: OpenLedger, job_id: str, key: IdempotencyKey, response: Response) -> JobResponse:
    """Mark its task as failed and free its reservation. A running job stays `running` until its pods are gone."""
    _require_editor(caller, ledger, job_id)
    once, task = IdempotentWrite.of(f"api:{caller.name}", key, "cancel", job_id), None
    with ledger.locked() as tx:
        answer = once.stored_response(tx)
        mark_repeat(response, answer is None)
        if answer is None:
            task = cancel(tx, job_id, caller.name)
            once.save_response(tx, answer := read_jobs(tx, [job_id])[0].model_dump_json())
    if task:
        store.fail_task(task)  # It would fail by itself, but only within a minute or two.
    return JobResponse.model_validate_json(answer)
