"""A real Traefik that reads HTTPRoutes from the home cluster, and reaches the pods of both regions."""

import socket
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import urllib3

from slackwater.kube.api import ClusterError
from slackwater.kube.objects import ENDPOINT_SLICE, HTTP_ROUTE, SERVICE, VIRTUAL_SERVICE, Kind
from testkit.tools import tool, wait_for
from tests.cluster.harness.processes import Processes
from tests.cluster.serving.served import HOME, PORT

GROUP = "gateway.networking.k8s.io"
DEFINITION = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
GATEWAY_CLASS = Kind(f"{GROUP}/v1", "GatewayClass", "gatewayclasses")
GATEWAY = Kind(f"{GROUP}/v1", "Gateway", "gateways")
KINDS = (
    GATEWAY_CLASS,
    GATEWAY,
    HTTP_ROUTE,
    VIRTUAL_SERVICE,
    Kind(f"{GROUP}/v1", "GRPCRoute", "grpcroutes"),
    Kind(f"{GROUP}/v1", "TLSRoute", "tlsroutes"),
    Kind(f"{GROUP}/v1", "BackendTLSPolicy", "backendtlspolicies"),
    Kind(f"{GROUP}/v1beta1", "ReferenceGrant", "referencegrants"),
)
SERVICE_NAME = "kubernetes.io/service-name"


def define_routes(api):
    """Definitions with the real names and a status, which validate nothing and fill in no defaults."""
    for kind in KINDS:
        group, version = kind.api_version.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        spec = {"group": group, "names": {"kind": kind.kind, "plural": kind.plural}, "versions": [served]}
        spec["scope"] = "Cluster" if kind is GATEWAY_CLASS else "Namespaced"
        metadata = {"name": f"{kind.plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        if not api.get(DEFINITION, metadata["name"]):
            api.create(DEFINITION, {"metadata": metadata, "spec": spec})
    for kind in KINDS:
        wait_for(lambda kind=kind: api.snapshot(kind)[1], f"the definition of {kind.kind}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


class Gateway:
    """`url` takes requests for the host NAME.test, and says in `X-Site` who served. `admin_url` has /metrics."""

    def __init__(self, clusters, processes, folder):
        self._processes, self._api, self._namespace = processes, clusters[HOME].cluster(), clusters[HOME].namespace
        port, admin = free_port(), free_port()
        self.name, self.url, self.admin_url = f"traefik-{port}", f"http://127.0.0.1:{port}", f"http://127.0.0.1:{admin}"
        define_routes(self._api)
        metadata = {"name": self.name, "labels": {"gateway": self.name}}
        controller = {"controllerName": "traefik.io/gateway-controller"}
        self._api.create(GATEWAY_CLASS, {"metadata": metadata, "spec": controller})
        listener = {"name": "web", "port": port, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "Same"}}}
        spec = {"gatewayClassName": self.name, "listeners": [listener]}
        self._api.create(GATEWAY, {"metadata": metadata, "spec": spec}, self._namespace)
        processes.start(
            folder / "traefik.log",
            *("env", "-i", f"KUBECONFIG={clusters[HOME].kubeconfig}", tool("traefik")),
            *("--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"),
            *("--api.insecure=true", "--api.dashboard=false", "--metrics.prometheus=true"),
            "--metrics.prometheus.addRoutersLabels=true",
            f"--entryPoints.web.address=127.0.0.1:{port}",
            f"--entryPoints.traefik.address=127.0.0.1:{admin}",
            # llama-server may close a connection after a stream without saying so, which fails the next request on it.
            "--serversTransport.maxIdleConnsPerHost=-1",
            "--providers.providersThrottleDuration=50ms",
            f"--providers.kubernetesGateway.namespaces={self._namespace}",
            f"--providers.kubernetesGateway.labelSelector=gateway={self.name}",
        )

    def close(self):
        self._api.delete(GATEWAY, self.name, self._namespace)
        self._api.delete(GATEWAY_CLASS, self.name)

    @contextmanager
    def route(self, served, weights):
        """An HTTPRoute of the endpoint's name, and a Service for each other region."""
        with ExitStack() as undo:
            for site, backend in served.backends.items():
                if site != HOME:
                    undo.enter_context(self._mirror(served.api[site], served.name, backend))
            references = [_reference(backend, site, weights.get(site, 0)) for site, backend in served.backends.items()]
            rule = {"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": references}
            parent = {"group": GROUP, "kind": "Gateway", "name": self.name}
            spec = {"parentRefs": [parent], "hostnames": [f"{served.name}.test"], "rules": [rule]}
            self._api.create(HTTP_ROUTE, {"metadata": {"name": served.name}, "spec": spec}, self._namespace)
            undo.callback(self._api.delete, HTTP_ROUTE, served.name, self._namespace)
            self._processes.wait_for(
                lambda: self._api.get(HTTP_ROUTE, served.name, self._namespace).get("status"), "the route's status"
            )
            yield

    def wait_for_servers(self, backend, count):
        def known():
            url = f"{self.admin_url}/api/http/services/{self._namespace}-{backend}-http-{PORT}@kubernetesgateway"
            with suppress(urllib3.exceptions.HTTPError, LookupError, ValueError):
                return len(urllib3.request("GET", url, timeout=30).json()["loadBalancer"]["servers"]) >= count

        self._processes.wait_for(known, f"Traefik to know {count} servers of {backend}")

    @contextmanager
    def _mirror(self, far, service, name):
        """What a multi-cluster Service does: keeps the addresses of a far Service under a name in this cluster."""
        namespace, labels, stopped = self._namespace, f"{SERVICE_NAME}={service}", threading.Event()
        ports = [{"name": "http", "port": PORT}]
        self._api.create(
            SERVICE, {"metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": ports}}, namespace
        )
        metadata = {"name": name, "labels": {SERVICE_NAME: name}}
        self._api.create(ENDPOINT_SLICE, {"metadata": metadata, "addressType": "IPv4", "ports": ports}, namespace)

        def follow():
            while not stopped.wait(0.02):
                with suppress(ClusterError):
                    slices, version = far.snapshot(ENDPOINT_SLICE, namespace, labels=labels)
                    found = [one for part in slices for one in part.get("endpoints") or []]
                    copies = [{key: one[key] for key in ("addresses", "conditions")} for one in found]
                    self._api.patch(ENDPOINT_SLICE, name, {"endpoints": copies}, namespace)
                    with closing(far.watch(ENDPOINT_SLICE, version, namespace, labels=labels, seconds=5)) as changes:
                        next(changes, None)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
            self._api.delete(ENDPOINT_SLICE, name, namespace)
            self._api.delete(SERVICE, name, namespace)


def _reference(backend, site, weight):
    label = {"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "X-Site", "value": site}]}}
    return {"group": "", "kind": "Service", "name": backend, "port": PORT, "weight": weight, "filters": [label]}


@contextmanager
def traefik(clusters, folder):
    with closing(Processes()) as processes, closing(Gateway(clusters, processes, folder)) as gateway:
        yield gateway
