"""The fixtures are real: pods run, rights are enforced, and PostgreSQL keeps what it was given."""

import http.server
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa
from kubernetes import client, config

from testkit.tools import CHECKOUT, STATE_VARIABLE, FixtureError, wait_for
from tests.cluster.harness.clusters import borrow_clusters
from tests.cluster.harness.region import GPU, REGION_LABEL


def start_pod(region, command, *, image=None, gpus=0, **spec):
    name = f"probe-{secrets.token_hex(3)}"
    container = {"name": "main", "image": image or region.shell_image, "command": command}
    container["resources"] = {"limits": {GPU: str(gpus)}}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0, **spec}
    region.core.create_namespaced_pod(region.namespace, {"metadata": {"name": name}, "spec": spec})
    return name


def read_pod(region, name):
    return region.core.read_namespaced_pod(name, region.namespace)


def output_of(region, name):
    wait_for(lambda: read_pod(region, name).status.phase in ("Succeeded", "Failed"), f"pod {name} to end", 60)
    output = region.kubectl("logs", name)
    assert read_pod(region, name).status.phase == "Succeeded", output
    region.kubectl("delete", "pod", name)
    return output


def test_a_gpu_pod_runs_in_its_own_region_and_only_there(clusters):
    pods = {name: start_pod(region, ["echo", name], gpus=8) for name, region in clusters.items()}

    for name, region in clusters.items():
        seen = {pod.metadata.name for pod in region.core.list_pod_for_all_namespaces().items}
        assert seen & set(pods.values()) == {pods[name]}
        assert output_of(region, pods[name]) == f"{name}\n"


def test_exec_finds_the_pods_process_with_pgrep(clusters):
    texas = clusters["texas"]
    pod = start_pod(texas, ["sleep", "600"])
    wait_for(lambda: read_pod(texas, pod).status.phase == "Running", "the pod to run", 60)

    assert texas.kubectl("exec", pod, "--", "/bin/pgrep", "sleep") == "1\n"
    texas.kubectl("delete", "pod", pod)


def test_the_slackwater_image_runs_the_command_without_root_or_volumes(clusters):
    region = clusters["virginia"]
    script = "python -c 'import slackwater, pandas, pydantic, scipy.optimize, sqlite3, ssl' && slackwater --help"
    pod = start_pod(region, ["sh", "-c", script], image=region.slackwater_image(), securityContext={"runAsUser": 1000})

    assert "Usage: slackwater" in output_of(region, pod)


def test_a_pod_reaches_its_own_api_server_with_its_service_account(clusters):
    script = (
        "from kubernetes import client, config; config.load_incluster_config();"
        "print(*[node.metadata.name for node in client.CoreV1Api().list_node().items])"
    )
    pods = {
        name: start_pod(region, ["python", "-c", script], image=region.slackwater_image(), serviceAccountName="airflow")
        for name, region in clusters.items()
    }

    for name, region in clusters.items():
        assert region.node in output_of(region, pods[name]).split()


def test_a_pod_reaches_a_server_that_the_test_started(clusters):
    texas = clusters["texas"]
    if not texas.host_address:
        pytest.skip("SLACKWATER_TEST_HOST_ADDRESS is not set")

    class Greeter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello\n")

    with http.server.HTTPServer((texas.host_address, 0), Greeter) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        pod = start_pod(texas, ["wget", "-qO-", f"http://{texas.host_address}:{server.server_port}"])
        assert output_of(texas, pod) == "hello\n"


def test_airflows_connection_has_only_the_rights_it_needs(clusters):
    texas = clusters["texas"]
    kubeconfig = json.loads(texas.connection())["extra"]["kube_config_path"]
    reviews = client.AuthorizationV1Api(config.new_client_from_config(kubeconfig))

    def may(verb, resource, namespace=None):
        attributes = {"verb": verb, "resource": resource, "namespace": namespace}
        return reviews.create_self_subject_access_review({"spec": {"resourceAttributes": attributes}}).status.allowed

    assert may("create", "pods", texas.namespace)
    assert may("get", "secrets", texas.namespace)
    assert may("list", "nodes")
    assert may("list", "pods")
    assert not may("create", "pods", "default")
    assert not may("list", "secrets", texas.namespace)
    assert not may("delete", "nodes")


def test_an_added_node_takes_pods_renews_its_lease_and_leaves_with_its_pods(clusters):
    texas = clusters["texas"]
    texas.add_node("big", gpus=16)
    pod = start_pod(texas, ["true"], gpus=16)

    def renewed():
        return texas.kubectl("get", "lease", "big", "--namespace=kube-node-lease", "-o=jsonpath={.spec.renewTime}")

    first = renewed()
    assert wait_for(lambda: read_pod(texas, pod).spec.node_name, "the pod to be placed", 60) == "big"
    assert wait_for(lambda: renewed() > first, "a heartbeat", 30)
    texas.remove_node("big")
    assert "big" not in [node.metadata.name for node in texas.core.list_node().items]
    assert pod not in texas.kubectl("get", "pods")


def test_borrowed_clusters_run_pods_and_are_left_as_they_were(clusters):
    texas = clusters["texas"]
    environment = {
        "SLACKWATER_TEST_KUBECONFIGS": ":".join(str(region.kubeconfig) for region in clusters.values()),
        "SLACKWATER_TEST_SHELL_IMAGE": texas.shell_image,
    }
    original = texas.core.read_node(texas.node)

    def set_node(gpus, label):
        texas.core.patch_node_status(texas.node, {"status": {"capacity": {GPU: gpus}, "allocatable": {GPU: gpus}}})
        texas.core.patch_node(texas.node, {"metadata": {"labels": {REGION_LABEL: label}}})

    set_node(None, None)
    try:
        with borrow_clusters(environment) as borrowed:
            region = borrowed["texas"]
            pod = start_pod(region, ["echo", "borrowed"], gpus=8, nodeSelector={REGION_LABEL: "texas"})
            assert output_of(region, pod) == "borrowed\n"
        after = texas.core.read_node(texas.node)
    finally:
        set_node(original.status.capacity[GPU], original.metadata.labels[REGION_LABEL])

    assert GPU not in after.status.capacity
    assert REGION_LABEL not in after.metadata.labels
    assert region.namespace not in texas.kubectl("get", "clusterroles,clusterrolebindings")
    assert texas.core.read_namespace(region.namespace).status.phase == "Terminating"


@pytest.mark.parametrize(("names", "cause"), [("a", "two different"), ("a:a", "two different"), ("a:b", "not a file")])
def test_a_bad_list_of_kubeconfigs_is_refused(names, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FixtureError, match=cause), borrow_clusters({"SLACKWATER_TEST_KUBECONFIGS": names}):
        pass


@pytest.mark.parametrize("crash", [False, True])
def test_postgres_starts_empty_and_keeps_commits_over_a_restart(postgres_server, postgres_url, crash):
    engine = sa.create_engine(postgres_url, poolclass=sa.NullPool)
    assert sa.inspect(engine).get_table_names() == []
    with engine.begin() as connection:
        connection.execute(sa.text("SET TIME ZONE 'America/Chicago'; CREATE TABLE kept AS SELECT 7 AS n"))

    postgres_server.stop(crash=crash)
    with pytest.raises(sa.exc.OperationalError):
        engine.connect()
    postgres_server.start()

    with engine.connect() as connection:
        assert connection.scalar(sa.text("SELECT n FROM kept")) == 7


@pytest.fixture
def start_runner(tmp_path):
    """Starts a runner within this one, on a shell script. It keeps its folder in tmp_path."""
    if STATE_VARIABLE not in os.environ:
        pytest.skip("needs the runner")
    program = (
        "import pathlib, sys, tests.cluster.harness.__main__ as runner;"
        "runner.RUNS = pathlib.Path(sys.argv[1]); runner.GRACE_SECONDS = 1; sys.exit(runner.main(sys.argv[2:]))"
    )

    def start(script):
        command = [sys.executable, "-c", program, tmp_path, "sh", "-c", script]
        environment = {**os.environ, STATE_VARIABLE: "", "SLACKWATER_TEST_KUBECONFIGS": ""}
        return subprocess.Popen(command, cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE)

    return start


def belongings(runner, folder):
    """Once its script has printed a line: the runner's processes, and its folder and cgroups."""
    runner.stdout.readline()
    (record,) = folder.glob("*/cgroups")
    paths = [record.parent, *map(Path, record.read_text().splitlines())]
    assert all(path.exists() for path in paths)
    return psutil.Process(runner.pid).children(recursive=True), paths


@pytest.mark.parametrize(
    ("script", "stop", "code"),
    [
        ("trap 'exit 3' INT; setsid sleep 600 & echo; wait", signal.SIGINT, 3),
        ("setsid sleep 600 & echo; wait", signal.SIGTERM, 143),
        ("trap '' TERM; setsid sleep 600 & echo; wait", signal.SIGTERM, 137),
    ],
)
def test_a_stopped_runner_passes_on_the_exit_code_and_leaves_nothing(start_runner, tmp_path, script, stop, code):
    with start_runner(script) as runner:
        processes, paths = belongings(runner, tmp_path)
        runner.send_signal(stop)

    assert runner.returncode == code
    assert not any(process.is_running() for process in processes)
    assert not any(path.exists() for path in paths)


def test_the_next_runner_clears_up_after_a_killed_one_but_not_after_a_live_one(start_runner, tmp_path):
    with start_runner("echo; sleep 600") as first:
        processes, paths = belongings(first, tmp_path)
        with start_runner("true") as second:
            assert second.wait() == 0
        assert all(process.is_running() for process in processes)
        assert all(path.exists() for path in paths)
        first.kill()
    assert psutil.wait_procs(processes, timeout=30)[1] == []

    with start_runner("exit 7") as third:
        assert third.wait() == 7
    assert not any(path.exists() for path in paths)
