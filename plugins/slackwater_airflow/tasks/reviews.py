"""The tasks of slackwater_weekly_review."""

import hashlib
import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context, conf, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater_airflow.execution import runtime
from slackwater_airflow.links import page_path
from slackwater_airflow.tasks.failures import no_retry_on_bad_input

if TYPE_CHECKING:
    from slackwater.batch.ledger import Ledger
    from slackwater.evaluation.review.proposal import PolicyProposal
    from slackwater.evaluation.review.store import StoredReview

log = logging.getLogger(__name__)
APPROVE, REJECT = "Approve", "Reject"
APPROVAL_TIMEOUT = timedelta(days=6)
"""An approval request expires before the next review makes its own."""


def review_weights() -> str:
    """Replay the past weeks, store the report and return its address. A DAG run keeps its first review."""
    context = get_current_context()
    with no_retry_on_bad_input():
        ledger = runtime.open_ledger()
        stored = _stored(ledger, context) or _make(ledger, context)
    log.info("%s\nThe report is at %s", stored.verdict, _address(context))
    return _address(context)


def _make(ledger: "Ledger", context: Context) -> "StoredReview":
    from slackwater.config.review import review_options
    from slackwater.evaluation.review import weekly
    from slackwater.evaluation.review.history import TooLittleHistoryError
    from slackwater.evaluation.review.report import render_report
    from slackwater.evaluation.review.store import StoredReview, save_review

    try:
        found = weekly.review(ledger, runtime.settings(), review_options(dict(context["params"])), log.info)
    except TooLittleHistoryError as error:
        raise AirflowSkipException(str(error)) from None
    verdict, report = " ".join([found.verdict.reason, *found.notes]), render_report(found)
    proposal = found.proposal.model_dump_json() if found.proposal else None
    stored = StoredReview(_id(context), found.made_at, verdict, proposal)
    with ledger.store.write() as tx:
        save_review(tx, stored, report)
    return stored


class ApprovePolicyOperator(HITLOperator):
    """Shows the diff, and succeeds only if a person approves it."""

    def __init__(self, **kwargs: Any) -> None:
        asking: dict[str, Any] = {
            "options": [APPROVE, REJECT],
            "defaults": REJECT,
            "response_timeout": APPROVAL_TIMEOUT,
        }
        super().__init__(subject="Change the weights in policy.yaml?", **asking, **kwargs)

    def execute(self, context: Context) -> None:
        from textwrap import fill, indent

        stored, proposal = _proposed(runtime.open_ledger(), context)
        shown = indent("\n".join([fill(stored.verdict, 80), "", *(proposal.diff or "").splitlines()]), " " * 4)
        self.body = f"[Open the report]({_address(context)})\n\n{shown}"  # Markdown leaves what is indented as text.
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> str:
        """Returns who approved."""
        answer = super().execute_complete(context, event)
        name = (answer["responded_by_user"] or {}).get("name")
        if name and answer["chosen_options"] == [APPROVE]:
            return str(name)
        refusal = f"Rejected by {name}." if name else "Nobody answered in time."
        raise AirflowSkipException(_conclude(runtime.open_ledger(), context, f"{refusal} policy.yaml was left alone."))


def apply_weights() -> str:
    """Apply the approved diff, or only show it if that is impossible. Fails if policy.yaml has changed since."""
    from slackwater.evaluation.review import proposal as proposals

    context, ledger = get_current_context(), runtime.open_ledger()
    # Marking the task `approve` as a success, or running this one alone, approves nothing.
    if not (name := context["ti"].xcom_pull(task_ids="approve")):
        raise AirflowSkipException("Nobody has approved a change.")
    _, proposal = _proposed(ledger, context)
    outcome = proposals.ProposalOutcome.HANDED_OVER
    if _runs_beside_the_scheduler():
        with no_retry_on_bad_input():
            outcome = proposals.apply(proposal, runtime.settings().policy_path)
    told = _conclude(ledger, context, f"Approved by {name}. {outcome}")
    if outcome is proposals.ProposalOutcome.CHANGED:
        raise AirflowFailException(told)
    context["ti"].xcom_push("diff", proposal.diff)
    log.info("%s\n%s\nThe diff is also at %s/policy.diff", told, proposal.diff, _address(context))
    return told


def _runs_beside_the_scheduler() -> bool:
    """Whether this task sees the real policy.yaml. A remote worker may have a copy that nothing else reads."""
    executors = str(conf.get("core", "executor", fallback="LocalExecutor")).split(",")
    return all(name.strip().endswith("LocalExecutor") for name in executors)


def review_id(dag_id: str, run_id: str) -> str:
    return hashlib.sha256(f"{dag_id}/{run_id}".encode()).hexdigest()[:16]


def _id(context: Context) -> str:
    return review_id(context["ti"].dag_id, str(context["run_id"]))


def _address(context: Context) -> str:
    return f"{page_path()}reviews/{_id(context)}"


def _stored(ledger: "Ledger", context: Context) -> "StoredReview | None":
    from slackwater.evaluation.review.store import find_review

    with ledger.store.read() as tx:
        return find_review(tx, _id(context))


def _proposed(ledger: "Ledger", context: Context) -> "tuple[StoredReview, PolicyProposal]":
    from slackwater.evaluation.review.proposal import PolicyProposal

    stored = _stored(ledger, context)
    if stored and stored.proposal and (proposal := PolicyProposal.model_validate_json(stored.proposal)).diff:
        return stored, proposal
    raise AirflowSkipException(f"There is no diff to approve. {stored.verdict if stored else ''}")


def _conclude(ledger: "Ledger", context: Context, outcome: str) -> str:
    from slackwater.evaluation.review.store import save_outcome

    with ledger.store.write() as tx:
        save_outcome(tx, _id(context), outcome)
    return outcome
