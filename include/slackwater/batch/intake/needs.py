"""From what a sender says that a job needs to the request that the ledger takes."""

import secrets

from slackwater.batch.jobs import JobRequest, Owner, check_request
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.batch.spec import SUBMIT_DAG, Needs, moment
from slackwater.errors import InputError
from slackwater.planner.model import Job


def as_request(tx: LedgerTransaction, needs: Needs, task_id: str) -> JobRequest:
    """A request with a new id. Raises `InputError` if it could never run."""
    fleet, policy, now = tx.config.fleet, tx.config.policy, tx.now
    needs = needs.placed(fleet, policy)
    if not needs.home:
        raise InputError(f"Give home or sites: the fleet has {', '.join(site.name for site in fleet.sites)}.")
    job = Job(
        id=secrets.token_hex(8),
        submitted=now,
        deadline=moment(needs.deadline, now, "deadline"),
        not_before=moment(needs.not_before, now, "not_before") if needs.not_before else None,
        team=needs.team or policy.default_team,
        speeds=tuple(needs.speeds.items()),
        **needs.model_dump(
            include={"duration", "gpus", "home", "sites", "data_gb", "gpu_memory_gb", "memory_gb", "allow_spot"}
        ),
    )
    request = JobRequest(job=job, owner=Owner(dag_id=SUBMIT_DAG, run_id=f"{task_id}__{job.id}", task_id=task_id))
    check_request(request, fleet, policy)
    return request
