"""From the form's fields to a pod, on a stand-in API server."""

import json
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from slackwater.batch.jobs import JobLabels
from slackwater_airflow.operators.submitted import SubmittedPodOperator
from slackwater_airflow.tasks import submissions

ALLOW = {"images": ["ml/*"], "namespaces": ["jobs"], "service_accounts": ["runner"], "sites": ["texas"]}
ALLOW |= {"secrets": ["hub-token"], "volumes": ["models:ro", "scratch"], "max_gpu_hours": 8}


@pytest.fixture
def check(project, airflow, cluster, monkeypatch):
    project.write_policy(allow=ALLOW)

    def as_ada(**form):
        params = {name: one.resolve() for name, one in submissions.form_params().items()} | {"image": "ml/a:1"} | form
        context = {"params": params, "run_id": "run", "dag_run": SimpleNamespace(triggering_user_name="ada")}
        monkeypatch.setattr(submissions, "get_current_context", lambda: context)
        return submissions.check_submission()

    return as_ada


def test_the_pod_has_the_forms_variables_secrets_and_volumes_and_the_job_its_labels(project, airflow, cluster, check):
    volumes = {"models": "/models", "scratch": "/tmp/work"}
    checked = check(env={"TEXT": " $(HOME) ", "OWN": "theirs"}, secrets=["hub-token"], volumes=volumes)
    given = {name: checked[name] for name in ("image", "duration", "deadline", "namespace")}
    given |= {"env_vars": {"OWN": "the DAG's"}, "deferrable": True, "get_logs": False, "poll_interval": 0.01}
    airflow.task(lambda: SubmittedPodOperator(task_id="run", checked=checked, **given)).run()

    spec = json.loads(next(one.body for one in cluster.requests if one.method == "POST"))["spec"]
    (container,) = spec["containers"]
    assert {one["name"]: one["value"] for one in container["env"]} == {"TEXT": " $$(HOME) ", "OWN": "the DAG's"}
    assert container["envFrom"] == [{"secretRef": {"name": "hub-token"}}]
    claims = {one["name"]: one["persistentVolumeClaim"]["claimName"] for one in spec["volumes"]}
    mounts = [(claims[one["name"]], one["mountPath"], one["readOnly"]) for one in container["volumeMounts"]]
    assert mounts == [("models", "/models", True), ("scratch", "/tmp/work", False)]
    assert project.find("a:1").request.labels == JobLabels(name="a:1", image="ml/a:1", submitter="ada")


def test_the_form_refuses_a_job_that_cannot_be_on_time_unless_told_to_run_it(check):
    with pytest.raises(AirflowFailException, match="takes 2h, and would end at least 1h after"):
        check(duration="2h", deadline="1h")
    assert check(duration="2h", deadline="1h", allow_late=True)["duration"] == "2h"
