"""What rests on Airflow's own Variables, masking and users, under a real scheduler."""

import json

from sqlalchemy import text

from slackwater.batch.spec import SUBMIT_DAG
from slackwater.cli.demo.airflow import USER
from slackwater.store.schema import REVISION
from slackwater_airflow.execution import outage
from tests.cluster.pod_jobs import fleet_sites


def variables(live, prefix):
    return [one for one in live.airflow.api("GET", "variables")["variables"] if one["key"].startswith(prefix)]


def sweep(live):
    live.airflow.unpause("slackwater_sweep")
    assert live.finish("slackwater_sweep", live.airflow.trigger("slackwater_sweep")) == "success"
    live.pause("slackwater_sweep")


def test_a_form_job_gets_its_users_team_and_its_credentials_are_not_shown(live, clusters):
    airflow, texas = live.airflow, clusters["texas"]
    allow = {"images": [texas.shell_image], "namespaces": [texas.namespace], "service_accounts": ["default"]}
    allow |= {"sites": ["texas"], "max_gpu_hours": 1}
    live.project.write_fleet(*fleet_sites(clusters))
    live.project.write_policy("10s", allow=allow, teams={"ours": {"max_gpus": 8, "users": [USER]}})
    airflow.unpause(SUBMIT_DAG)
    form = {"image": texas.shell_image, "duration": "10s", "deadline": "10s", "checkpoint": "s3://me:hunter2@bucket/a"}
    command = "sh -c 'echo at $SLACKWATER_CHECKPOINT of ${#SLACKWATER_CHECKPOINT}'"
    run = airflow.trigger(SUBMIT_DAG, form | {"command": command})

    assert live.finish(SUBMIT_DAG, run) == "success"
    assert live.project.find(live.xcom(SUBMIT_DAG, run, "run", "placement")["job"]).request.job.team == "ours"
    logs = live.log(SUBMIT_DAG, "check") + live.log(SUBMIT_DAG, "run")
    assert f"at s3://***@bucket/a of {len(form['checkpoint'])}" in logs
    task = airflow.api("GET", f"dags/{SUBMIT_DAG}/dagRuns/{run}/taskInstances/run")
    shown = [logs, task["rendered_fields"], live.xcom(SUBMIT_DAG, run, "check"), variables(live, "slackwater_")]
    assert "hunter2" not in json.dumps(shown)
    sweep(live)
    assert variables(live, "slackwater_secret_") == []
    live.pause(SUBMIT_DAG)


def test_with_the_store_unusable_a_crowd_starts_only_what_the_pool_holds(live, clusters):
    def set_schema(revision):
        with live.project.store.write() as tx:
            tx.execute(text("UPDATE slackwater_version SET version_num = :it"), {"it": revision})

    def settled():
        states = sorted(map(str, live.tasks("crowd", run).values()))
        return states if states.count("success") >= 2 and set(states) <= {"success", "deferred"} else None

    live.project.write_fleet(*fleet_sites(clusters, gpus=2, autoscaled=True))
    live.project.write_policy("10s")
    live.airflow.unpause("crowd")
    set_schema("9999")
    try:
        run = live.airflow.trigger("crowd")
        assert live.airflow.wait_for(settled, "the crowd to decide") == ["deferred"] * 2 + ["success"] * 2
        assert len(variables(live, outage.CLAIM)) == 2
        live.airflow.api("PATCH", f"dags/crowd/dagRuns/{run}", {"state": "failed"})
    finally:
        set_schema(REVISION)
    sweep(live)
    assert variables(live, outage.CLAIM) == []
