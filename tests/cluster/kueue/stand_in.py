"""A stand-in that does what Kueue 0.19 was seen to do with Jobs and pods, for one resource and one flavor.

A webhook holds each labelled one back. A loop admits them by priority within the quota, and preempts lower priorities.
"""

import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from slackwater.batch.workloads.kinds import JOB, pod_sets
from slackwater.common.times import format_instant, utcnow
from slackwater.kube import QUEUE_LABEL
from slackwater.kube.api import ClusterError
from slackwater.kube.kueue import CLUSTER_QUEUE, KUEUE_KINDS, KUEUE_WORKLOAD, LOCAL_QUEUE
from slackwater.kube.objects import POD, has_condition
from slackwater.kube.resources import pod_requests
from tests.cluster.crds import CRD, wait_until_served
from tests.cluster.harness.region import GPU
from tests.cluster.kueue.real import Webhooks

PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_GATE = [{"name": "kueue.x-k8s.io/admission"}]
_PREEMPTED = "Preempted to accommodate a workload due to prioritization in the ClusterQueue"


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        path, value = ("schedulingGates", _GATE) if request["object"]["kind"] == "Pod" else ("suspend", True)
        patch = base64.b64encode(json.dumps([{"op": "add", "path": f"/spec/{path}", "value": value}]).encode())
        answer = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch.decode()}
        body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}".encode())


def _condition(kind, status, message=""):
    return {"type": kind, "status": str(status), "message": message, "lastTransitionTime": format_instant(utcnow())}


def _gpus(found):
    return int(sum(count * pod_requests(pods["spec"]).get(GPU, 0) for pods, count in pod_sets(found)))


def _is_urgent(found):
    return PRIORITY_LABEL in found["metadata"]["labels"]


def _is_held(found):
    return bool(found["spec"].get("suspend") or found["spec"].get("schedulingGates"))


def _has_ended(found):
    ended = found["status"].get("phase") in ("Succeeded", "Failed") or JOB.ending(found["status"])
    return ended or "deletionTimestamp" in found["metadata"]


class _Controller:
    def __init__(self, region):
        self.cluster, self.namespace, self.said = region.cluster(), region.namespace, {}

    def reconcile(self):
        for queue in self.cluster.list(CLUSTER_QUEUE):
            if not has_condition(queue, "Active"):
                status = {"status": {"conditions": [_condition("Active", True)]}}
                self.cluster.patch(CLUSTER_QUEUE, queue["metadata"]["name"], status)
            self.admit(queue)

    def admit(self, queue):
        found = [
            one for kind in (JOB.resource, POD) for one in self.cluster.list(kind, self.namespace, labels=QUEUE_LABEL)
        ]
        for one in filter(_has_ended, found):
            self.say(one, {"conditions": [_condition("Finished", True)]}, "finished")
        found = sorted(
            (one for one in found if not _has_ended(one)),
            key=lambda one: (not _is_urgent(one), one["metadata"]["creationTimestamp"]),
        )
        (flavor,) = queue["spec"]["resourceGroups"][0]["flavors"]
        admitted = [one for one in found if not _is_held(one)]
        free = int(flavor["resources"][0]["nominalQuota"]) - sum(map(_gpus, admitted))
        for one in filter(_is_held, found):
            if _gpus(one) <= free:
                given = [{"flavors": {GPU: flavor["name"]}, "resourceUsage": {GPU: str(_gpus(one))}}]
                admission = {"clusterQueue": queue["metadata"]["name"], "podSetAssignments": given}
                self.say(one, {"admission": admission, "conditions": [_condition("Admitted", True)]}, "admitted")
                return self.change(one, {"suspend": False} if one["kind"] == "Job" else {"schedulingGates": None})
            if _is_urgent(one) and (victim := next((each for each in admitted if not _is_urgent(each)), None)):
                return self.preempt(victim)
            if self.said.get(one["metadata"]["uid"]) != "evicted":
                why = (
                    f"couldn't assign flavors to pod set main: insufficient unused quota for {GPU} "
                    f"in flavor {flavor['name']}, {_gpus(one) - free} more needed"
                )
                self.say(one, {"conditions": [_condition("QuotaReserved", False, why)]}, why)
        return None

    def preempt(self, found):
        self.say(found, {"admission": None, "conditions": [_condition("Evicted", True, _PREEMPTED)]}, "evicted")
        if found["kind"] == "Job":
            return self.change(found, {"suspend": True})
        target = _condition("TerminationTarget", True, _PREEMPTED) | {"reason": "WorkloadEvictedDueToPreempted"}
        status = {"status": {"conditions": [*found["status"]["conditions"], target]}}
        self.cluster.patch(POD, found["metadata"]["name"], status, self.namespace, "status")
        return self.cluster.delete(POD, found["metadata"]["name"], self.namespace)

    def change(self, found, spec):
        kind = POD if found["kind"] == "Pod" else JOB.resource
        self.cluster.patch(kind, found["metadata"]["name"], {"spec": spec}, self.namespace)

    def say(self, found, status, news):
        """Write the status of its Workload, if that is news."""
        meta = found["metadata"]
        if meta["uid"] not in self.said:
            owner = {key: found[key] for key in ("apiVersion", "kind")} | {"name": meta["name"], "uid": meta["uid"]}
            sets = [{"count": count, "template": {"spec": pods["spec"]}} for pods, count in pod_sets(found)]
            own = {"name": meta["uid"], "labels": {"kueue.x-k8s.io/job-uid": meta["uid"]}, "ownerReferences": [owner]}
            spec = {"queueName": meta["labels"][QUEUE_LABEL], "podSets": sets}
            self.cluster.create(KUEUE_WORKLOAD, {"metadata": own, "spec": spec, "status": status}, self.namespace)
        elif self.said[meta["uid"]] != news:
            self.cluster.patch(KUEUE_WORKLOAD, meta["uid"], {"status": status}, self.namespace)
        self.said[meta["uid"]] = news


def _create_crd(cluster, kind):
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced" if kind in (KUEUE_WORKLOAD, LOCAL_QUEUE) else "Cluster",
        "names": {"kind": kind.kind, "plural": kind.plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    metadata = {"name": f"{kind.plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    if cluster.get(CRD, metadata["name"]) is None:
        cluster.create(CRD, {"metadata": metadata, "spec": spec})
        wait_until_served(cluster, kind)


@contextmanager
def kueue_stand_in(region):
    hooks, controller, stopped = Webhooks(region, "kueue", 9443), _Controller(region), threading.Event()
    for kind in KUEUE_KINDS:
        _create_crd(controller.cluster, kind)

    def loop():
        while not stopped.wait(0.3):
            with suppress(ClusterError):
                controller.reconcile()

    hook = {
        "name": "hold.kueue.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "objectSelector": {"matchExpressions": [{"key": QUEUE_LABEL, "operator": "Exists"}]},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": ["", "batch"], "apiVersions": ["v1"], "resources": ["pods", "jobs"]}
        ],
    }
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(hooks.certificates / "tls.crt", hooks.certificates / "tls.key")
    with ThreadingHTTPServer((hooks.host, hooks.port), _Webhook) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        for target in (server.serve_forever, loop):
            threading.Thread(target=target, daemon=True).start()
        try:
            with hooks.registered("MutatingWebhookConfiguration", {"/": hook}):
                yield
        finally:
            stopped.set()
            server.shutdown()
