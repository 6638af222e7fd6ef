"""What is sent through the Kubernetes client and read from it, which must be the same on every supported version."""

import json
from datetime import timedelta

import pytest
from kubernetes.client import ApiClient, Configuration, CoreV1Api, V1Container, V1ObjectMeta, V1Pod, V1PodSpec

from slackwater.batch.jobs import WorkloadRef
from slackwater.batch.workloads.logs import log_tail, new_lines
from slackwater.batch.workloads.single_pod import SinglePod
from slackwater.batch.workloads.status import LogCursor
from slackwater.common.times import parse_instant
from slackwater.kube.api import ClusterError, list_all
from slackwater.kube.objects import DEPLOYMENT, POD, Cluster
from testkit.http import Response, serve

STARTED = "2030-01-01T00:00:00Z"
FOUND = {"metadata": {"name": "a", "uid": "u", "resourceVersion": "7"}}
REF = WorkloadRef(conn_id=None, namespace="jobs", name="a", uid="u")
POD_MODEL = V1Pod(
    metadata=V1ObjectMeta(name="a", namespace="jobs"), spec=V1PodSpec(containers=[V1Container(name="base")])
)


def reply(body, status=200):
    return Response(body, status, {"Content-Type": "application/json"})


@pytest.fixture
def server():
    with serve(lambda _: reply(FOUND)) as server:
        yield server


@pytest.fixture
def cluster(server):
    return Cluster(ApiClient(Configuration(host=server.url)))


def sent(server):
    last = server.requests[-1]
    return last.method, last.path, last.headers["Content-Type"], json.loads(last.body)


def test_objects_are_created_patched_and_deleted(server, cluster):
    path = "/apis/apps/v1/namespaces/jobs/deployments"
    assert cluster.create(DEPLOYMENT, FOUND, "jobs") == FOUND
    assert sent(server) == ("POST", path, "application/json", FOUND | {"apiVersion": "apps/v1", "kind": "Deployment"})

    cluster.change(DEPLOYMENT, "a", lambda _: {"spec": {"paused": None}}, "jobs")
    patch = {"spec": {"paused": None}, "metadata": {"resourceVersion": "7"}}
    assert sent(server) == ("PATCH", f"{path}/a", "application/merge-patch+json", patch)

    cluster.create_part(POD, "a", "eviction", FOUND, "jobs")
    assert sent(server) == ("POST", "/api/v1/namespaces/jobs/pods/a/eviction", "application/json", FOUND)

    cluster.delete(DEPLOYMENT, "a", "jobs")
    assert (server.requests[-1].method, server.requests[-1].path) == ("DELETE", f"{path}/a")


def test_lists_are_paged(server, cluster):
    def page(request):
        more = {} if "continue" in request.query else {"continue": "next"}
        return reply({"metadata": {"resourceVersion": "7", **more}, "items": [FOUND]})

    server.answer = page
    assert len(cluster.list(POD, "jobs", labels="a=b")) == 2
    assert server.requests[-1].query == {"continue": "next", "limit": "500", "labelSelector": "a=b"}
    assert list(list_all(CoreV1Api(cluster.client).list_node)) == [FOUND, FOUND]


def test_a_watch_yields_changes_and_reports_an_expired_version(server, cluster):
    server.answer = lambda _: reply(json.dumps({"type": "ADDED", "object": FOUND}) + "\n")
    assert list(cluster.watch(POD, "6", "jobs")) == [("ADDED", FOUND)]
    assert (server.requests[-1].query["resourceVersion"], server.requests[-1].query["watch"].lower()) == ("6", "true")

    expired = {"code": 410, "reason": "Expired", "message": "too old"}
    server.answer = lambda _: reply(json.dumps({"type": "ERROR", "object": expired}) + "\n")
    with pytest.raises(ClusterError) as raised:
        list(cluster.watch(POD, "6", "jobs"))
    assert raised.value.status == 410


def test_errors_keep_their_status_and_message(server, cluster):
    core = CoreV1Api(cluster.client)
    server.answer = lambda _: reply({"message": "no"}, 404)
    assert (cluster.get(POD, "a", "jobs"), cluster.list(POD), cluster.serves(DEPLOYMENT)) == (None, [], False)
    assert (SinglePod(core, REF).observe(), log_tail(core, POD_MODEL, "base")) == (None, "")

    server.answer = lambda _: reply({"message": "forbidden"}, 403)
    for call in (
        lambda: cluster.get(POD, "a", "jobs"),
        lambda: SinglePod(core, REF).observe(),
        lambda: [*list_all(core.list_node)],
    ):
        with pytest.raises(ClusterError, match="answered 403: forbidden"):
            call()


def test_a_pod_is_halted_and_deleted_by_its_uid(server, cluster):
    pod, path = SinglePod(CoreV1Api(cluster.client), REF), "/api/v1/namespaces/jobs/pods/a"
    metadata = FOUND["metadata"] | {"creationTimestamp": STARTED}
    server.answer = lambda _: reply(
        {"metadata": metadata, "spec": {"containers": []}, "status": {"startTime": STARTED}}
    )
    pod.pause(pod.observe(), parse_instant(STARTED) + timedelta(minutes=1))
    assert sent(server) == ("PATCH", path, "application/merge-patch+json", {"spec": {"activeDeadlineSeconds": 60}})

    pod.delete("u")
    method, target, _, body = sent(server)  # Client 37 sends no content type.
    assert (method, target, body["preconditions"]) == ("DELETE", path, {"uid": "u"})


def test_each_line_of_a_growing_log_is_read_once(server, cluster):
    core, cursor = CoreV1Api(cluster.client), LogCursor()
    lines = [f"2030-01-01T00:00:0{number}.000000000Z line {number}\n" for number in range(3)]
    server.answer = lambda _: Response("".join(lines[:2]))
    assert list(new_lines(core, POD_MODEL, "base", cursor)) == ["line 0", "line 1"]
    assert "sinceSeconds" not in server.requests[-1].query

    server.answer = lambda _: Response("".join(lines[1:]))
    assert list(new_lines(core, POD_MODEL, "base", cursor)) == ["line 2"]
    assert int(server.requests[-1].query["sinceSeconds"]) < 600
