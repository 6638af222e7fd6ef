"""Moves a serving endpoint to another site. It ends fully moved, or with its earlier weights and replicas."""

from datetime import timedelta

from airflow.sdk import DAG, Param, task

from slackwater_airflow.dags import add_migration_stages, begin_migration

OPTIONAL_TEXT = ["string", "null"]
FORM = {
    "endpoint": Param("", type="string", title="Endpoint", description="Its name in fleet.yaml."),
    "target": Param("", type="string", title="Target", description="The site that it is to serve from."),
    "steps": Param(
        None,
        type=["string", "array", "null"],
        title="Steps",
        description="Percentages of its traffic, such as 10, 50, 100. Blank follows the policy.",
    ),
    "dry_run": Param(False, type="boolean", title="Dry run", description="Check and list the steps; change nothing."),
    "reason": Param(None, type=OPTIONAL_TEXT, title="Reason", description="Kept with the migration."),
    "urgent": Param(
        False,
        type="boolean",
        title="Urgent",
        description="For a source that is dying: no approval, canary or bake.",
        section="Advanced",
    ),
    "forced": Param(
        False,
        type="boolean",
        title="Forced",
        description="For a power limit: no approval, but every canary step.",
        section="Advanced",
    ),
    "abandon": Param(
        False,
        type="boolean",
        title="Abandon",
        description="Gives up its open migration, and touches no cluster. Target is the site that has the traffic now.",
        section="Advanced",
    ),
    "expires_at": Param(
        None, type=OPTIONAL_TEXT, title="Expires at", description="It is not begun after this time.", section="Advanced"
    ),
    "drill": Param(None, type=OPTIONAL_TEXT, title="Drill", description="Labels it as a drill.", section="Advanced"),
    "fault": Param(
        None,
        type=OPTIONAL_TEXT,
        enum=[None, "slow", "errors"],
        title="Fault",
        description="Makes the judge see a bad canary, so that the move is rolled back.",
        section="Advanced",
    ),
}

with DAG(
    dag_id="slackwater_migrate_endpoint",
    schedule=None,
    params=FORM,
    max_active_runs=100,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=5), "priority_weight": 1000},
    tags=["slackwater"],
    doc_md=__doc__,
):
    add_migration_stages(task(task_id="begin", multiple_outputs=False)(begin_migration)())
