"""Turns a sender's `JobSpec` into the request that the ledger takes."""

import secrets

from slackwater.batch.jobs import JobRequest, Owner, check_request
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import SUBMIT_DAG, JobSpec
from slackwater.errors import InputError


def as_request(tx: LedgerTransaction, spec: JobSpec, task_id: str) -> JobRequest:
    """A request with a new id. Raises `InputError` if it could never run."""
    fleet, policy, now = tx.config.fleet, tx.config.policy, tx.now
    spec = spec.placed(fleet, policy)
    if not spec.home:
        raise InputError(f"Give home or sites: the fleet has {', '.join(site.name for site in fleet.sites)}.")
    job = spec.model_copy(update={"team": spec.team or policy.default_team}).job(secrets.token_hex(8), now)
    request = JobRequest(job=job, owner=Owner(dag_id=SUBMIT_DAG, run_id=f"{task_id}__{job.id}", task_id=task_id))
    check_request(request, fleet, policy)
    return request
