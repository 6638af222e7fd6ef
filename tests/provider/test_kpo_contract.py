"""What `execution/kpo.py` relies on in the cncf.kubernetes provider. If a new release fails here, adapt that module."""

import inspect
import re
from unittest.mock import Mock

import pytest
from airflow.providers.cncf.kubernetes.callbacks import KubernetesPodOperatorCallback
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.utils.pod_manager import EMPTY_XCOM_RESULT, PodManager
from airflow.sdk.exceptions import AirflowException
from kubernetes.client import ApiClient, V1Volume, V1VolumeMount

from slackwater.common.times import parse_instant
from slackwater_airflow.execution import kpo
from slackwater_airflow.pods.task import OVERRIDABLE
from testkit.api_server import ApiServer
from testkit.http import Response
from testkit.tools import CHECKOUT

LOGGED_AT = "2030-01-01T00:00:00Z"
CALLS = [
    (KubernetesPodOperator, "_do_render_template_fields", "parent template_fields context jinja_env seen_oids"),
    (KubernetesPodOperator, "await_init_containers_completion", "pod"),
    (KubernetesPodOperator, "await_pod_completion", "pod"),
    (KubernetesPodOperator, "await_pod_start", "pod"),
    (KubernetesPodOperator, "build_pod_request_obj", "context dry_run"),
    (KubernetesPodOperator, "execute_sync", "context"),
    (KubernetesPodOperator, "find_pod", "namespace context exclude_checked"),
    (KubernetesPodOperator, "get_or_create_pod", "pod_request_obj context"),
    (KubernetesPodOperator, "is_istio_enabled", "pod"),
    (KubernetesPodOperator, "post_complete_action", "pod remote_pod context result"),
    (PodManager, "await_pod_completion", "pod istio_enabled container_name"),
    (PodManager, "await_xcom_sidecar_container_start", "pod"),
    (PodManager, "delete_pod", "pod"),
    (PodManager, "extract_xcom_json", "pod"),
    (PodManager, "extract_xcom_kill", "pod"),
    (PodManager, "fetch_container_logs", "pod container_name follow since_time post_termination_timeout log_formatter"),
    (PodManager, "read_pod", "pod"),
]


@pytest.fixture
def make(airflow, cluster, monkeypatch):
    """Makes an operator and its context, on a cluster whose pods log one line."""
    answer, log = ApiServer.__call__, Response(f"{LOGGED_AT} hello\n")
    monkeypatch.setattr(ApiServer, "__call__", lambda api, r: log if r.path.endswith("/log") else answer(api, r))

    def make(kind=KubernetesPodOperator, **arguments):
        usual = {"task_id": "pod", "image": "any", "kubernetes_conn_id": "k8s", "durable": False}
        ti = airflow.task(lambda: kind(**usual | arguments))
        return ti.operator, {"ti": ti, "run_id": "run", "dag": ti.dag}

    return make


def create(task, context):
    return kpo.client(task).create_namespaced_pod("jobs", kpo.build_pod(task, context, {}, dry_run=False))


def as_json(model):
    return ApiClient().sanitize_for_serialization(model)


def test_no_other_module_imports_the_providers_internals():
    imported = {
        name
        for path in (CHECKOUT / "plugins").rglob("*.py")
        if path.name != "kpo.py"
        for name in re.findall(r"airflow\.providers\.cncf\.kubernetes\.(.*)", path.read_text("utf-8"))
    }
    assert imported == {"operators.pod import KubernetesPodOperator", "hooks.kubernetes import KubernetesHook"}


@pytest.mark.parametrize(("owner", "method", "arguments"), CALLS, ids=[f"{a.__name__}.{b}" for a, b, _ in CALLS])
def test_a_method_still_takes_its_arguments(owner, method, arguments):
    signature, names = inspect.signature(getattr(owner, method)), arguments.split()
    signature.bind(None, **dict.fromkeys(names))
    assert [name for name in signature.parameters if name in names] == names


def test_arguments_are_kept_under_their_own_names(make):
    task, _ = make(on_finish_action="delete_succeeded_pod", on_kill_action="keep_pod", skip_on_exit_code=3)
    assert [name for name in (*OVERRIDABLE, "full_pod_spec") if not hasattr(task, name)] == []
    assert (kpo.finish_action(task), kpo.kill_action(task)) == ("delete_succeeded_pod", "keep_pod")
    assert (list(task.skip_on_exit_code), task.container_logs) == ([3], "base")


def test_an_argument_that_is_set_later_makes_the_same_pod(make):
    arguments = {
        "configmaps": ["settings"],
        "env_vars": {"A": "1"},
        "image": "other",
        "image_pull_secrets": "one,two",
        "node_selector": {"disk": "fast"},
        "volume_mounts": [V1VolumeMount(name="data", mount_path="/data")],
        "volumes": [V1Volume(name="data")],
    }
    late, early = kpo.build_pod(*make(), arguments, True), kpo.build_pod(*make(**arguments), {}, True)
    assert as_json(late.spec) == as_json(early.spec)
    assert late.spec.containers[0].env_from[0].config_map_ref.name == "settings"


def test_a_dry_run_calls_no_cluster_and_logs_nothing(make, cluster, monkeypatch):
    task, context = make()
    log, seen, build = task.log, [], task.build_pod_request_obj
    monkeypatch.setattr(task, "build_pod_request_obj", lambda *a, **k: seen.append(task.log) or build(*a, **k))
    kpo.build_pod(task, context, {}, dry_run=True)
    assert (cluster.requests, seen[0].name, task.log) == ([], kpo.__name__, log)


def test_all_cached_clients_are_dropped(make):
    task, _ = make()
    before = task.hook, kpo.client(task), task.pod_manager
    assert kpo.client(task) is before[1]
    kpo.reset_clients(task)
    assert not any(old is new for old, new in zip(before, (task.hook, task.client, task.pod_manager), strict=True))


def test_a_pod_is_parsed_without_loss():
    term = {"labelSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "zone"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pod = {"spec": {"containers": [{"name": "base"}], "affinity": affinity}}
    assert kpo.as_json(kpo.as_pod(pod)) == pod


def test_the_namespace_is_the_connections(make):
    assert kpo.namespace(make()[0]) == "jobs"


def test_a_finished_pods_log_is_read_and_the_pod_is_deleted(make, cluster):
    callback, lines = Mock(spec=KubernetesPodOperatorCallback), []
    task, context = make(callbacks=[callback], log_formatter=lambda _, line: lines.append(line.strip()) or line)
    pod = create(task, context)

    assert kpo.copy_log(task, pod, "base", None) == parse_instant(LOGGED_AT)
    kpo.run_callbacks(task, context, "on_pod_completion", pod=pod)
    kpo.finish_pod(task, context, pod, None)
    assert (lines, cluster.pods, callback.on_pod_cleanup.call_count) == (["hello"], {}, 1)
    KubernetesPodOperatorCallback.on_pod_completion(**callback.on_pod_completion.call_args.kwargs)


def test_following_the_log_returns_once_the_container_has_ended(make, cluster):
    task, context = make()
    kpo.follow_logs(task, create(task, context))
    assert any(request.path.endswith("/log") for request in cluster.requests)


@pytest.mark.parametrize(("text", "value"), [("[1]", [1]), (f"{EMPTY_XCOM_RESULT}\n", None)])
def test_the_xcom_sidecar_runs_until_it_is_stopped(make, cluster, monkeypatch, text, value):
    monkeypatch.setattr(PodManager, "extract_xcom_json", lambda *_: text)
    task, context = make(do_xcom_push=True)
    pod = create(task, context)
    status = cluster.pods[pod.metadata.name]["status"]

    assert (kpo.read_xcom(task, pod), status["phase"]) == (value, "Running")
    kpo.stop_xcom_sidecar(task, pod)
    assert status["phase"] == "Succeeded"


def test_a_serial_operator_runs_each_pod_and_reads_no_events(make, cluster):
    task, context = make(kpo.SerialPodOperator, get_logs=False, on_finish_action="keep_pod")
    task.on_pod_created = Mock()
    manifest = {"metadata": {"name": "step"}, "spec": {"containers": [{"name": "base"}]}}
    task.run_pod(manifest, context)
    cluster.exit_code = 1
    with pytest.raises(AirflowException):
        task.run_pod(manifest | {"metadata": {"name": "next"}}, context)

    assert [call.args for call in task.on_pod_created.call_args_list] == [("jobs", name) for name in cluster.created]
    assert (len(cluster.created), task.last_pod_name, task.was_killed) == (2, cluster.created[1], False)
    assert not any(request.path.endswith("/events") for request in cluster.requests)
    task.delete_last_pod()
    assert list(cluster.pods) == cluster.created[:1]
    task.pod = None
    task.on_kill()
    assert task.was_killed
