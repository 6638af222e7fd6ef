"""Runs one container when and where it is cheapest. It may use only what `allow` in `policy.yaml` lists."""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Param, task

from slackwater_airflow.operators.submitted import SubmittedPodOperator
from slackwater_airflow.tasks.submissions import check_submission

OPTIONAL_TEXT = ["string", "null"]
FORM = {
    "image": Param("", type="string", title="Image", description="One that allow.images lists."),
    "command": Param(
        None,
        type=OPTIONAL_TEXT,
        title="Command",
        description="Split into words as a shell would, but not run by one. Blank runs the image's own.",
    ),
    "gpus": Param(1, type="integer", minimum=1, title="GPUs"),
    "duration": Param("1h", type="string", title="Duration", description="How long it takes, such as 90m or 2h."),
    "deadline": Param(
        "24h",
        type="string",
        title="Deadline",
        description="When it must have finished: a duration from now, or a time such as 2027-03-01T08:00:00Z.",
    ),
    "sites": Param(
        None,
        type=["array", "null"],
        items={"type": "string"},
        title="Sites",
        description="Where it may run, one on each line. Blank keeps it at home.",
    ),
    "team": Param(
        None, type=OPTIONAL_TEXT, title="Team", description="Whose quota it counts against. Blank takes your only team."
    ),
    "home": Param(
        None,
        type=OPTIONAL_TEXT,
        title="Home",
        description="Where its data is. Blank takes the first site.",
        section="Data",
    ),
    "data_gb": Param(0, type="number", minimum=0, title="Data to move, in GB", section="Data"),
    "namespace": Param(
        None, type=OPTIONAL_TEXT, title="Namespace", description="Blank takes the first allowed.", section="Kubernetes"
    ),
    "service_account": Param(
        None,
        type=OPTIONAL_TEXT,
        title="Service account",
        description="Blank takes the first allowed.",
        section="Kubernetes",
    ),
}
ARGUMENTS = "image cmds gpus duration max_runtime deadline home sites data_gb namespace service_account_name"

with DAG(
    dag_id="slackwater_submit_job",
    schedule=None,
    params=FORM,
    max_active_runs=1000,
    tags=["slackwater"],
    doc_md=__doc__,
):
    # Only a store that is down makes the check try again.
    check = task(task_id="check", multiple_outputs=True, retries=30, retry_delay=timedelta(seconds=20))
    checked: Any = check(check_submission)()
    arguments = {name: checked[name] for name in ARGUMENTS.split()}
    SubmittedPodOperator(task_id="run", deferrable=True, learn=False, checked=checked, **arguments)
