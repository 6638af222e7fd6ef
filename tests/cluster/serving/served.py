"""An endpoint that exists in both regions, as a Deployment and a Service."""

import json
from dataclasses import dataclass
from pathlib import Path

import urllib3

from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube.objects import DEPLOYMENT, HTTP_ROUTE, POD, SERVICE
from testkit import llama
from testkit.tools import TOOLS, wait_for
from tests.cluster.serving import server
from tests.cluster.serving.load import Load

PORT = 8080
HOME = "texas"


@dataclass
class Served:
    clusters: dict
    name: str
    real_llama: bool = False
    gateway: object = None

    def __post_init__(self):
        self.api = {site: region.cluster() for site, region in self.clusters.items()}
        self.namespace = self.clusters[HOME].namespace
        self.model = llama.MODEL if self.real_llama else server.MODEL

    def create(self, replicas, gpus=0, **settings):
        """`replicas` by site. `settings` are those of the test server."""
        self.gpus = gpus
        for site, api in self.api.items():
            labels = {"app": self.name}
            template = {"metadata": {"labels": labels}, "spec": self._pod(site, settings)}
            spec = {"replicas": replicas.get(site, 0), "selector": {"matchLabels": labels}, "template": template}
            api.create(DEPLOYMENT, {"metadata": {"name": self.name}, "spec": spec}, self.namespace)
            spec = {"selector": labels, "clusterIP": "None", "ports": [{"name": "http", "port": PORT}]}
            api.create(SERVICE, {"metadata": {"name": self.name}, "spec": spec}, self.namespace)

    def remove(self):
        for site, api in self.api.items():
            api.delete(DEPLOYMENT, self.name, self.namespace)
            api.delete(SERVICE, self.name, self.namespace)
            self.clusters[site].core.delete_collection_namespaced_pod(
                self.namespace, label_selector=f"app={self.name}", grace_period_seconds=1
            )
            wait_for(lambda api=api: not api.list(POD, self.namespace, labels=f"app={self.name}"), "the pods to go")

    @property
    def backends(self):
        """The Service in the home cluster that leads to each site."""
        return {site: self.name if site == HOME else f"{self.name}-{site}" for site in self.clusters}

    def entry(self, **changes):
        """Its entry under `endpoints` in fleet.yaml."""
        entry = {"name": self.name, "kind": "Deployment", "namespace": self.namespace, "home": HOME, "port": PORT}
        entry |= {"sites": list(self.clusters), "gpus": self.gpus, "replicas": {"min": 1, "max": 4}}
        entry |= {"slo": {"p95_ms": 10_000 if self.real_llama else 1000}}
        if self.gateway:
            entry["router"] = {"type": "httproute", "site": HOME, "name": self.name, "backends": self.backends}
            entry["router"]["propagation"] = "1s"
        return entry | changes

    def endpoint(self, **changes):
        return Endpoint.model_validate(self.entry(**changes))

    def workload(self, site):
        return EndpointWorkload(self.api[site], self.endpoint())

    def ready(self, site):
        return [replica for replica in self.workload(site).pods() if replica.ready]

    def wait_until_ready(self, site, count=1):
        wait_for(lambda: len(self.ready(site)) >= count, f"{count} ready pods of {self.name} in {site}")
        if self.gateway and count:
            self.gateway.wait_for_servers(self.backends[site], count)

    def scale(self, site, replicas, wait=True):
        self.workload(site).scale(replicas)
        if wait:
            self.wait_until_ready(site, replicas)

    def start_with(self, site, **settings):
        """The settings of the pods that this site starts from now on. Those that run are replaced."""
        changes = {"spec": {"template": {"spec": self._pod(site, settings)}}}
        self.api[site].patch(DEPLOYMENT, self.name, changes, self.namespace)

    def set(self, site, **settings):
        """Changes the pods that are ready now."""
        for replica in self.ready(site):
            urllib3.request("POST", f"{replica.url}/settings", json=settings, timeout=30)

    def route_weights(self):
        """As they stand in the HTTPRoute, read without the product's router."""
        route = self.api[HOME].get(HTTP_ROUTE, self.name, self.namespace)
        weights = {one["name"]: one.get("weight") for one in route["spec"]["rules"][0]["backendRefs"]}
        return {site: weights[backend] for site, backend in self.backends.items()}

    def load(self, **options):
        """Steady requests through the gateway, while the `with` block lasts."""
        return Load(self.gateway.url, host=f"{self.name}.test", model=self.model, **options)

    def _pod(self, site, settings):
        variables = [{"name": f"SERVER_{key.upper()}", "value": json.dumps(value)} for key, value in settings.items()]
        container = {
            "name": "server",
            "image": self.clusters[site].slackwater_image(),
            "imagePullPolicy": "Never",
            "command": ["python", "-S", "-c", Path(server.__file__).read_text()],
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}, *variables],
            "ports": [{"name": "http", "containerPort": PORT}],
            "resources": {"limits": {"nvidia.com/gpu": self.gpus} if self.gpus else {}},
            "readinessProbe": {
                "httpGet": {"path": "/health", "port": PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
                "failureThreshold": 5,
            },
        }
        pod = {"containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
        if self.real_llama:
            options = f"--alias {llama.MODEL} --host $(POD_IP) --port {PORT} --threads 1 --parallel 4 --ctx-size 1024"
            options += " --cache-ram 0 --metrics --offline --no-webui"
            container["command"] = [str(llama.PROGRAM.resolve()), "--model", str(llama.WEIGHTS), *options.split()]
            container["volumeMounts"] = [{"name": "tools", "mountPath": str(TOOLS), "readOnly": True}]
            pod["volumes"] = [{"name": "tools", "hostPath": {"path": str(TOOLS), "type": "Directory"}}]
        return pod
