"""Put each new job in the rollout's shifted group or in its control. It stays there whatever the policy says later."""

from dataclasses import replace

from slackwater.batch.jobs import JobRequest, Owner
from slackwater.batch.ledger import shadow
from slackwater.batch.ledger.store import controls, groups
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.config import Policy
from slackwater.config.rollout import WHOLE, Unit
from slackwater.planner.model import Job

CONTROL = "It is not delayed for a saving, because it is in the control group of a rollout of {}."
SHADOW = "It is not delayed for a saving, because it came in shadow mode."


def unit_key(owner: Owner, unit: Unit) -> str:
    """The key that decides a job's group. It has no try or job id, so a cleared task returns to the same group."""
    run = f"{owner.dag_id}\n{owner.run_id}"
    return run if unit == "dag_run" else f"{run}\n{owner.task_id}\n{owner.map_index}"


def is_shifted(policy: Policy, owner: Owner) -> bool:
    return policy.rollout.share == WHOLE or policy.rollout.shifts(unit_key(owner, policy.rollout_unit))


def in_group(policy: Policy, owner: Owner, job: Job) -> Job:
    """A new job as the planner is to see it."""
    if job.at_once or is_shifted(policy, owner):
        return job
    return replace(job, at_once=SHADOW if policy.rollout.shadow else CONTROL.format(policy.rollout))


def enrol(tx: LedgerTransaction, request: JobRequest, job: Job, seen_late: bool = False) -> None:
    """Record the group of a job that has just been stored. `seen_late`: it began while the store was down."""
    policy = tx.config.policy
    if policy.rollout.shadow and not seen_late:
        shadow.admit_job(tx, replace(job, at_once=None), request.owner)
    elif policy.rollout.has_two_groups:
        left_out: groups.LeftOut | None = "pause" if controls.paused(tx) else None
        stage, shifted = (policy.rollout.share, policy.rollout_unit), is_shifted(policy, request.owner)
        membership = groups.RolloutMembership(
            *stage, shifted, request.job.deadline, "store_down" if seen_late else left_out
        )
        groups.save_membership(tx, job.id, membership)
