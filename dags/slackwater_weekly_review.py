"""Replays the past weeks over a range of weights, reports on them, and proposes better ones where the gain is clear.

policy.yaml is changed only if a person approves the diff under Required Actions. No answer is a rejection.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param, chain, task

from slackwater_airflow.dags import ApprovePolicyOperator, apply_weights, review_weights

FORM = {
    "weeks": Param(4, type="integer", minimum=1, maximum=8, title="Weeks", description="How far back to go."),
    "carbon_shares": Param(
        "0, 0.25, 0.5, 0.75, 1",
        type=["string", "array"],
        title="Carbon shares",
        description="Carbon's part of the weight of cost and carbon together. The policy's own is tried too.",
    ),
    "latency_shares": Param(
        "0.01, 0.2",
        type=["string", "array"],
        title="Latency shares",
        description="Latency's part of all the weight. The policy's own is tried too.",
    ),
    "min_gain": Param(
        0.02,
        type="number",
        exclusiveMinimum=0,
        exclusiveMaximum=1,
        title="Least gain",
        description="The fall in cost or carbon that is worth a change, as a share of running every job at once.",
    ),
    "max_jobs": Param(5000, type="integer", minimum=1, maximum=20_000, title="Most jobs", section="Limits"),
    "time_limit": Param(
        "30m", type="string", title="Time for all replays", description="At most 4h.", section="Limits"
    ),
}

with DAG(
    dag_id="slackwater_weekly_review",
    schedule="0 6 * * 1",
    catchup=False,
    params=FORM,
    max_active_runs=3,
    default_args={"retries": 1, "retry_delay": timedelta(minutes=1)},
    tags=["slackwater"],
    doc_md=__doc__,
):
    chain(
        task(task_id="review", execution_timeout=timedelta(hours=5), max_active_tis_per_dag=1)(review_weights)(),
        ApprovePolicyOperator(task_id="approve"),
        task(task_id="apply")(apply_weights)(),
    )
