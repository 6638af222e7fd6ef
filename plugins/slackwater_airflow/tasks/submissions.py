"""The task bodies that lead from a form, or a stored submission, to a job."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Param, Variable, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from slackwater.batch.spec import SUBMIT_DAG, Submission
from slackwater.common.times import utcnow
from slackwater_airflow.execution import credentials, runtime
from slackwater_airflow.tasks.failures import no_retry_on_bad_input

if TYPE_CHECKING:
    from slackwater.batch.intake.store.submissions import StoredSubmission
    from slackwater.batch.ledger import Ledger

STRANDED_AFTER = timedelta(minutes=1)
"""Whoever accepted a submission gets this long to start its run."""
_RUNS_PER_QUERY = 40
_FORM_DEFAULTS = {"image": "", "duration": "1h", "deadline": "24h"}
_FORM_FIRST = ("name", "image", "command", "gpus", "duration", "deadline", "sites", "team")
"""The other fields are folded away."""


def form_params() -> dict[str, Param]:
    """The form of slackwater_submit_job, with a param for each field of a `Submission`."""
    schemas, params = Submission.model_json_schema()["properties"], {}
    for name in dict.fromkeys([*_FORM_FIRST, *(name for name, schema in schemas.items() if "const" not in schema)]):
        schema = {key: value for key, value in schemas[name].items() if key != "examples"}
        default, kind = _FORM_DEFAULTS.get(name, schema.pop("default", None)), schema.pop("type")
        kind = kind if isinstance(kind, str) else kind[0]
        if name not in _FORM_DEFAULTS and kind in ("string", "array", "object"):  # Airflow requires all that lack null.
            default, kind = None, [kind, "null"]
        schema |= {} if name in _FORM_FIRST else {"section": "More"}
        params[name] = Param(default, type=kind, **schema)
    return params


def check_submission() -> dict[str, Any]:
    """Check the form, or the stored submission that the run names, against the policy's allow-list."""
    context = get_current_context()
    fields = dict(context["params"])
    with no_retry_on_bad_input():
        if submission := fields.pop("submission", None):
            arguments = _take(str(submission), context["run_id"])
        else:
            arguments = _check_form(fields, context["dag_run"].triggering_user_name)
    return credentials.withhold(arguments, context["run_id"])


def _check_form(fields: dict[str, Any], user: str | None) -> dict[str, Any]:
    from slackwater.batch.intake.allow_list import pod_arguments, team_for
    from slackwater.config import load_fleet, load_policy

    settings = runtime.settings()
    fleet = load_fleet(settings.fleet_path)
    policy = load_policy(settings.policy_path, fleet)
    arguments = pod_arguments(fields, fleet, policy)
    Submission.read(fields).check_deadline(utcnow())
    return arguments | {"team": team_for(arguments["team"], user, policy), "submitter": user}


def _take(submission_id: str, run_id: str) -> dict[str, Any]:
    from slackwater.batch.intake.submitting import NotOursError, take

    try:
        return take(runtime.open_ledger(), submission_id, run_id)
    except NotOursError as error:
        raise AirflowSkipException(str(error)) from None


def start(stored: "StoredSubmission") -> bool:
    """Start a submission's run from within any task. False if it has been started already."""
    from airflow.sdk.exceptions import ErrorType
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import ErrorResponse, TriggerDagRun

    order = TriggerDagRun(dag_id=SUBMIT_DAG, run_id=stored.own_run_id, conf=stored.conf)
    answer = task_runner.SUPERVISOR_COMMS.send(order)
    return not (isinstance(answer, ErrorResponse) and answer.error == ErrorType.DAGRUN_ALREADY_EXISTS)


def sweep_submissions(ledger: "Ledger") -> list[str]:
    """Start each submission that a crash left with no run. Close, and return, those whose run ended with no job."""
    from slackwater.batch.intake.cancelling import cancel_withdrawn
    from slackwater.batch.intake.store import submissions
    from slackwater.batch.intake.submitting import fail

    with ledger.locked() as tx:
        cancel_withdrawn(tx)
        submissions.tidy(tx, ledger.clock() - ledger.config.policy.retention.jobs)
        pending = submissions.pending(tx, ledger.clock() - STRANDED_AFTER)
    closed = []
    for stored in _without_live_run(pending):
        has_new_run = stored.run_id is None and (start(stored) or not _without_live_run([stored]))
        why = f"Its run, {stored.run_id or stored.own_run_id}, ended before it made a job. That run's log says why."
        if not has_new_run and fail(ledger, stored.id, why):
            closed.append(stored.id)
    return closed


def sweep_credentials() -> None:
    """Delete the credentials of each run that has ended."""
    for key in list(Variable.keys(credentials.PREFIX)):
        if not _count_live([key.removeprefix(credentials.PREFIX)]):
            Variable.delete(key)


def _count_live(run_ids: list[str]) -> int:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance.get_dr_count(SUBMIT_DAG, run_ids=run_ids, states=["queued", "running"])


def _without_live_run(pending: "list[StoredSubmission]") -> "list[StoredSubmission]":
    """Nearly all have one, so they are asked about in groups, and a group is split only if some lack it."""
    if len(pending) <= _RUNS_PER_QUERY:
        run_ids = [one.run_id or one.own_run_id for one in pending]
        live = run_ids and _count_live(run_ids)
        if not live or live == len(pending):
            return [] if live else pending
    half = len(pending) // 2
    return _without_live_run(pending[:half]) + _without_live_run(pending[half:])
