"""The Deployment of `slackwater hold`, for an endpoint that may go to zero."""

from slackwater.clusters.manifests.objects import disruption_budget, paired_deployment, pod_labels, restricted_container
from slackwater.clusters.manifests.rights import account_objects, proxy_rules
from slackwater.common.times import format_duration
from slackwater.config.endpoints import Endpoint, OwnPods
from slackwater.config.scaling import Scaling
from slackwater.endpoints.holding import BODIES_IN_MEMORY, HOLDS, proxy_name
from slackwater.kube.objects import Manifest

_BASE_MIB = 192


def proxy_objects(own: OwnPods, endpoint: Endpoint) -> list[Manifest]:
    """They lie in the endpoint's namespace, since only pods of that namespace can join its Service."""
    name, namespace, scaling = proxy_name(endpoint.name), endpoint.namespace, endpoint.scaling or Scaling()
    options = {
        "namespace": namespace,
        "kind": endpoint.kind,
        "service": endpoint.service,
        "host": "$(POD_IP)",
        "port": endpoint.port,
        "max-wait": format_duration(scaling.max_wait),
        "max-requests": scaling.hold.max_requests,
        "max-body-mb": scaling.hold.max_body_mb,
        "propagation": format_duration(scaling.hold.propagation),
    }
    memory_mib = _BASE_MIB + BODIES_IN_MEMORY * scaling.hold.max_body_mb
    container = restricted_container(
        "hold",
        own.image,
        own.image_pull_policy,
        command=["slackwater", "hold", endpoint.name, *(f"--{key}={value}" for key, value in options.items())],
        env=[{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        ports=[{"name": "http", "containerPort": endpoint.port}],
        # It has no liveness probe, since a restart would drop the requests that it holds.
        readinessProbe={"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 3, "timeoutSeconds": 10},
        resources={"requests": {"cpu": "50m", "memory": f"{memory_mib}Mi"}},
    )
    labels = pod_labels("slackwater-hold") | {HOLDS: endpoint.name}
    scraped = {"prometheus.io/scrape": "true", "prometheus.io/port": str(endpoint.port)}
    grace = int((scaling.max_wait + scaling.drain_timeout).total_seconds())
    return [
        *account_objects(name, namespace, proxy_rules(endpoint)),
        paired_deployment(
            name, namespace, labels, scraped, containers=[container], terminationGracePeriodSeconds=grace
        ),
        disruption_budget(name, namespace, labels, maxUnavailable=1),
    ]
