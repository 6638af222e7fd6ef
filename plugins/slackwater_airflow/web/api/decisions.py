"""Ask where and when a job should run, and read what was decided for one."""

from fastapi import Response

from slackwater.batch.intake.advice import JobAdvice, advise
from slackwater.batch.intake.allow_list import teams_of
from slackwater.batch.intake.bookings import reserve
from slackwater.batch.spec import JobSpec
from slackwater.reporting.views.job_responses import DecisionResponse, decision_responses
from slackwater_airflow.links import page_path
from slackwater_airflow.web.api.conventions import IdempotencyKey, Page, mark_repeat, problems, routes
from slackwater_airflow.web.api.jobs import require_submitter, visible_job
from slackwater_airflow.web.guards import Reader
from slackwater_airflow.web.ledgers import OpenLedger

router = routes("decisions")


class Question(JobSpec):
    """What a job needs."""

    book: bool = False
    """Reserve the GPUs too. You then run the work yourself, at the time and place of the answer."""


@router.post("/decisions", responses={201: {"model": JobAdvice, "description": "Booked."}, **problems(409, 413, 429)})
def decide(caller: Reader, ledger: OpenLedger, body: Question, key: IdempotencyKey, response: Response) -> JobAdvice:
    """Where and when a job should run, and on what. Without `book`, nothing is stored and any user may ask."""
    if not body.book:
        own = teams_of(caller.name, ledger.config.policy)
        return advise(ledger, body.model_copy(update={"team": own[0]}) if len(own) == 1 and not body.team else body)
    require_submitter(caller, "book GPUs")
    advice, is_new = reserve(ledger, body, key=key, sender=caller.name)
    mark_repeat(response, is_new)
    response.status_code, response.headers["Location"] = 201, f"{page_path()}api/v1/jobs/{advice.job_id}"
    return advice


@router.get("/decisions", responses=problems(404))
def list_decisions(caller: Reader, ledger: OpenLedger, job_id: str) -> Page[DecisionResponse]:
    """All that is stored for one job, the oldest first."""
    with ledger.reading() as tx:
        return Page(items=decision_responses(tx, visible_job(tx, caller, job_id).id))
