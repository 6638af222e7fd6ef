"""The tasks of slackwater_migrate_endpoint. Those that run pods are in `operators.migration`."""

import logging
from datetime import timedelta
from typing import Any, NoReturn

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import Context, chain, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from slackwater.endpoints import LAST_STAGE, STAGES
from slackwater_airflow.execution import runtime
from slackwater_airflow.operators.migration import MigrationStageOperator, SettleMigrationOperator
from slackwater_airflow.tasks.failures import no_retry_on_bad_input

log = logging.getLogger(__name__)
APPROVE, REJECT = "Approve", "Reject"


def begin_migration() -> dict[str, Any]:
    """Check the request, take the endpoint's lock and book its new replicas. A dry run ends here."""
    from slackwater.endpoints.migration.driver import summary_of
    from slackwater.endpoints.migration.opening import MoveRequest, open_migration
    from slackwater.endpoints.migration.overrides import abandon

    context = get_current_context()
    with no_retry_on_bad_input():
        request = MoveRequest.from_form(dict(context["params"]))
        if request.abandon and not request.dry_run:
            given_up = abandon(runtime.open_ledger(), request.endpoint, request.target, request.reason)
            _end_with(context, summary_of(given_up))
        run = context["ti"].dag_id, str(context["run_id"])
        opening = open_migration(runtime.open_ledger(), request, *run, runtime.cluster_of)
    log.info("%s", opening.summary)
    if not opening.begun:
        _end_with(context, opening.summary)
    terms = opening.migration.settings
    wait = terms.policy.approval_timeout.total_seconds() if terms.needs_approval else None
    return {"migration": opening.migration.id, "plan": opening.summary, "approval_seconds": wait}


def _end_with(context: Context, summary: str) -> NoReturn:
    context["ti"].xcom_push("plan", summary)
    raise AirflowSkipException(summary)


class ApproveMigrationOperator(HITLOperator):
    """Asks a person where the policy wants that. No answer in time is a rejection."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(subject="Move this endpoint?", options=[APPROVE, REJECT], defaults=REJECT, **kwargs)

    def execute(self, context: Context) -> None:
        begun = context["ti"].xcom_pull("begin")
        if begun["approval_seconds"] is None:
            return
        self.body = "\n".join(f"    {line}" for line in begun["plan"].splitlines())  # Markdown leaves this as text.
        self.response_timeout = timedelta(seconds=max(begun["approval_seconds"], 1))
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        if (answer := super().execute_complete(context, event))["chosen_options"] != [APPROVE]:
            raise AirflowFailException("The move was rejected, or nobody approved it in time.")
        self.log.info("Approved by %s.", (answer["responded_by_user"] or {}).get("name"))


def add_migration_stages(begin: Any) -> None:
    """Add the tasks that follow `begin`: the approval, one for each stage, and the teardown that settles the move."""
    approve = ApproveMigrationOperator(task_id="approve")
    settle = SettleMigrationOperator(task_id=LAST_STAGE)
    chain(begin, approve, *(MigrationStageOperator(task_id=stage) for stage in STAGES), settle)
    settle.as_teardown(on_failure_fail_dagrun=True)
