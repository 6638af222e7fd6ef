"""A stand-in for a Kubernetes API server, which knows only pods."""

import json

from slackwater.common.times import format_instant, utcnow
from testkit.http import Response


class ApiServer:
    """Its pods end at once with `exit_code`, or run for ever if that is None. Their sidecars run until killed."""

    def __init__(self):
        self.pods, self.created, self.exit_code = {}, [], 0
        self.failing = {}
        """By method, the status with which it is answered."""

    def __call__(self, request):
        if status := self.failing.get(request.method):
            return self.json({"message": "away"}, status)
        if request.path.startswith("/apis/"):
            return self.json({"message": "not found"}, 404)
        kind, _, name = request.path.removeprefix("/api/v1/").removeprefix("namespaces/jobs/").partition("/")
        if request.method == "POST":
            return self.create(json.loads(request.body))
        if not name:
            active, label = "fieldSelector" in request.query, request.query.get("labelSelector")
            pods = [pod for pod in self.pods.values() if not active or pod["status"]["phase"] == "Running"]
            pods = [pod for pod in pods if not label or label in pod["metadata"]["labels"]]
            return self.json({"metadata": {"resourceVersion": "1"}, "items": pods if kind == "pods" else []})
        if name not in self.pods:
            return self.json({"message": "not found"}, 404)
        return self.json(self.pods.pop(name) if request.method == "DELETE" else self.pods[name])

    def json(self, body, status=200):
        return Response(body, status, {"Content-Type": "application/json"})

    def create(self, pod):
        name, now = pod["metadata"]["name"], format_instant(utcnow())
        if name in self.pods:
            return self.json({"message": "already exists"}, 409)
        running = {"running": {"startedAt": now}}
        ended = {"terminated": {"exitCode": self.exit_code, "startedAt": now, "finishedAt": now}}
        states = {one["name"]: running for one in pod["spec"]["containers"]}
        states["base"] = running if self.exit_code is None else ended
        usual = {"image": "any", "imageID": "any", "ready": True, "restartCount": 0}
        pod["metadata"]["uid"] = f"uid-{len(self.created)}"
        pod["status"] = {
            "phase": "Running" if running in states.values() else "Failed" if self.exit_code else "Succeeded",
            "containerStatuses": [usual | {"name": one, "state": state} for one, state in states.items()],
        }
        self.created.append(name)
        return self.json(self.pods.setdefault(name, pod), 201)

    def kill_sidecar(self, pod):
        status = self.pods[pod.metadata.name]["status"]
        status["phase"], status["containerStatuses"][1]["state"] = "Succeeded", {"terminated": {"exitCode": 0}}
