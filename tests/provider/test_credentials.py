"""The credentials in a checkpoint URL reach the pod, and nothing that is shown."""

import json

import pytest
from airflow.providers.cncf.kubernetes.utils.pod_manager import PodManager
from airflow.sdk import DAG
from airflow.sdk._shared.secrets_masker import _secrets_masker, redact
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance, _serialize_rendered_fields

from slackwater.batch.intake.submitting import accept
from slackwater.batch.spec import Submission
from slackwater.common.redaction import masked, without_secrets
from slackwater.reporting.views.job_responses import read_jobs
from slackwater_airflow import ShiftedPodOperator
from slackwater_airflow.operators.submitted import SubmittedPodOperator
from slackwater_airflow.tasks import submissions

URL = "s3://AKIAEXAMPLE:hunter2%2Fpass@bucket/run?X-Amz-Signature=hunter2sig&part=1"
SHOWN = "s3://***@bucket/run?***"


@pytest.fixture(autouse=True)
def no_masks_yet():
    _secrets_masker().reset_masker()
    yield
    _secrets_masker().reset_masker()


def given_checkpoint(cluster):
    (pod,) = cluster.pods.values()
    return {one["name"]: one["value"] for one in pod["spec"]["containers"][0]["env"]}["SLACKWATER_CHECKPOINT"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (URL, SHOWN),
        ("s3://KEY:hunter2/with+slash@bucket/run", "s3://***@bucket/run"),
        ("s3://KEY:/hunter2@bucket/run", "s3://***@bucket/run"),
        ("sftp://me:hunter2@pass@host:22/run", "sftp://***@host:22/run"),
        ("simplecache::https://hunter2@host/run", "simplecache::https://***@host/run"),
        ("abfs://data@account.example/run?sv=1&sig=hunter2", "abfs://data@account.example/run?***"),
        ("https://host:8443/run@2", "https://host:8443/run@2"),
        ("/mnt/run@2?", "/mnt/run@2?"),
    ],
)
def test_the_credentials_of_a_url_are_found(url, shown):
    assert masked({"at": [url, 1]}, url) == {"at": [shown, 1]}
    assert "hunter2" not in without_secrets(url)


def test_the_pod_gets_them_and_rendered_fields_logs_and_xcoms_do_not(pod_task, cluster, monkeypatch):
    monkeypatch.setattr(PodManager, "extract_xcom_json", lambda *_: json.dumps({"saved": URL}))
    template = URL.replace("hunter2", "{{ 'hunter' ~ 2 }}")
    task = pod_task(checkpoint=template, arguments=["--to", template], do_xcom_push=True, on_finish_action="keep_pod")

    assert (task.run(), given_checkpoint(cluster)) == ({"saved": SHOWN}, URL)
    rendered = _serialize_rendered_fields(task.operator)
    assert (rendered["checkpoint"], rendered["arguments"]) == (SHOWN, ["--to", SHOWN])
    assert redact("denied for hunter2/pass and hunter2sig") == "denied for *** and ***"
    assert "hunter2" not in json.dumps([task.xcom, task.task_state])


def test_a_literal_url_is_masked_when_the_dag_is_parsed():
    with DAG("dag", schedule=None):
        ShiftedPodOperator(task_id="pod", duration="1h", deadline="2h", checkpoint=URL)
    assert redact(URL) == SHOWN


def test_a_refusal_that_quotes_the_url_is_masked_for_the_page_and_the_api(project, pod_task, cluster, monkeypatch):
    monkeypatch.setattr(cluster, "create", lambda pod: cluster.json({"message": f"policy forbids {URL}"}, 403))
    task = pod_task(checkpoint=URL)
    with pytest.raises(AirflowException, match="refused"):
        task.run()
    with project.ledger.reading() as tx:
        (job,) = read_jobs(tx, [task.job_id])
    assert SHOWN in job.runs[0].detail
    assert "hunter2" not in job.model_dump_json()


def test_a_submissions_url_passes_outside_xcom_and_is_deleted_with_its_run(project, airflow, cluster, monkeypatch):
    allow = {"images": ["a"], "namespaces": ["jobs"], "service_accounts": ["c"], "sites": ["texas"]}
    project.write_policy(allow=allow | {"max_gpu_hours": 8})
    body = Submission(image="a", command=f"infer '{URL}'", checkpoint=URL, duration="1h", deadline="12h")
    stored = accept(project.ledger, body, key="key", source="api", sender="ada").stored
    monkeypatch.setattr(submissions, "get_current_context", lambda: {"params": stored.conf, "run_id": "run"})
    checked = submissions.check_submission()
    assert (checked["checkpoint"], checked["cmds"]) == (SHOWN, ["infer", SHOWN])

    _secrets_masker().reset_masker()  # The next task is another process.
    cluster.exit_code = None
    arguments = {name: checked[name] for name in ("image", "cmds", "duration", "deadline")}
    airflow.task(lambda: SubmittedPodOperator(task_id="run", checked=checked, deferrable=True, **arguments)).start()
    assert (given_checkpoint(cluster), redact(URL)) == (URL, SHOWN)
    assert [pod["spec"]["containers"][0]["command"] for pod in cluster.pods.values()] == [["infer", URL]]

    for live in (1, 0):
        monkeypatch.setattr(RuntimeTaskInstance, "get_dr_count", staticmethod(lambda *_, live=live, **__: live))
        submissions.sweep_credentials()
        assert ("hunter2" in json.dumps(airflow.variables)) == bool(live)
