"""Runs a drill: a labelled event that expires by itself, and a report of what came of it, in the XCom `report`.

Where `endpoints.mode` in policy.yaml is `observe`, and in a dry run, it reports what would happen and changes nothing.
"""

from airflow.sdk import DAG, Param, chain, task

from slackwater_airflow.assets import SIGNALS
from slackwater_airflow.dags import announce_drill, begin_drill, is_drill_over, report_drill

TEXT = ["string", "null"]
FORM = {
    "drill": Param("grid-stress", enum=["grid-stress", "bad-canary", "curtailment"], title="Drill"),
    "dry_run": Param(False, type="boolean", title="Dry run", description="Only report what would happen."),
    "site": Param(None, type=TEXT, title="Site", description="Blank takes the busiest."),
    "duration": Param("1h", type="string", title="Duration", description="When the event expires. At most 6h."),
    "follow": Param("30m", type="string", title="Follow for", description="The longest wait for the outcome."),
    "endpoint": Param(None, type=TEXT, title="Endpoint", description="For bad-canary. Blank takes the first."),
    "fault": Param("slow", enum=["slow", "errors"], title="Fault", description="For bad-canary."),
    "limit_kw": Param(
        None, type=["number", "null"], minimum=0, title="Limit, in kW", description="For curtailment. Blank is 75%."
    ),
}

with DAG(dag_id="slackwater_drill", schedule=None, params=FORM, max_active_runs=1, tags=["slackwater"], doc_md=__doc__):
    begin = task(task_id="begin")(begin_drill)().as_setup()
    report = task(task_id="report", outlets=[SIGNALS])(report_drill)().as_teardown(on_failure_fail_dagrun=True)
    begin >> report
    chain(
        begin,
        task(task_id="wake", outlets=[SIGNALS])(announce_drill)(),
        task.sensor(task_id="follow", mode="reschedule", poke_interval=15)(is_drill_over)(),
        report,
    )
