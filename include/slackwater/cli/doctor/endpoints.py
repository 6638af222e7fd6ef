"""Checks of the fleet's endpoints: against the fleet itself, and against each site's cluster."""

from collections.abc import Iterator

from slackwater.cli.doctor.context import CheckContext
from slackwater.cli.doctor.findings import Finding
from slackwater.cli.doctor.manifests.pods import ContainerCommand
from slackwater.cli.doctor.manifests.sizes import GB, ModelSize, estimate
from slackwater.cli.doctor.manifests.values import ManifestValue
from slackwater.config import Fleet, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.autoscaling.replicas import rule_for, with_proxy
from slackwater.endpoints.geography import users_rtt_ms
from slackwater.endpoints.hardware import PoolFit, choose_pool
from slackwater.endpoints.holding import proxy_name
from slackwater.endpoints.holding.handover import can_drain, proxy_state
from slackwater.endpoints.records import SitePresence
from slackwater.endpoints.workload import EndpointWorkload, WorkloadError
from slackwater.errors import InputError
from slackwater.kube import STEP_ACCOUNT
from slackwater.kube.api import ClusterError
from slackwater.kube.machines import GIB
from slackwater.kube.objects import ROUTER_KINDS, SERVICE_ACCOUNT, Cluster

_RENDER = "Apply what `slackwater render` writes for this site."


def check_endpoints(context: CheckContext) -> Iterator[Finding]:
    if (fleet := context.fleet) is None:
        return
    for endpoint in fleet.endpoints:
        for site in map(fleet.site, endpoint.allowed_sites):
            yield from _check_site(fleet, endpoint, site)
        if len(endpoint.allowed_sites) > 1 and not endpoint.router:
            cause = "It has several sites but no router, so it is never moved."
            yield Finding("note", f"endpoint {endpoint.name}", cause, "missing-router", "Give it a router.")


def _name(endpoint: Endpoint, site: Site) -> str:
    return f"endpoint {endpoint.name} at {site.name}"


def _check_site(fleet: Fleet, endpoint: Endpoint, site: Site) -> Iterator[Finding]:
    name = _name(endpoint, site)
    if site.kubernetes_conn_id is None:
        cause = "The site has no kubernetes_conn_id, so nothing scales or moves the endpoint there."
        yield Finding("note", name, cause, "no-connection", "Name the site's Airflow connection in fleet.yaml.")
    if _sleeps_when_idle(endpoint):
        yield from _check_sleep(fleet, endpoint, site)
    if users_rtt_ms(fleet, endpoint, site) is None:
        cause = "The round trip from its users is not known, so the SLO cannot be judged there."
        fix = "State rtt_ms, or give the sites and the users a location."
        yield Finding("problem", name, cause, "unknown-round-trip", fix)
    try:
        fit = choose_pool(fleet, endpoint, site)
    except InputError as error:
        fix = "Add a pool that suits it, loosen the SLO, or take the site out of its sites."
        yield Finding("problem", name, str(error), "no-pool-for-endpoint", fix)
        return
    if cause := _too_big(endpoint, fit):
        fix = "Give it more gpus or another pool. If the size is wrong, state model.size_gb."
        yield Finding("problem", name, cause, "model-too-big", fix)
    else:
        yield Finding("ok", name, f"served from pool {fit.pool.name}, with {fit.gpus} x {fit.pool.gpu} a replica")


def _sleeps_when_idle(endpoint: Endpoint) -> bool:
    return endpoint.scaling is not None and not endpoint.replicas.min


def _check_sleep(fleet: Fleet, endpoint: Endpoint, site: Site) -> Iterator[Finding]:
    name, rule = _name(endpoint, site), with_proxy(rule_for(fleet, endpoint, SitePresence(endpoint.name, site.name)))
    if rule.stays_because:
        cause = f"It is not scaled to zero, since requests would be lost. {rule.stays_because}"
        yield Finding("problem", name, cause, "cannot-wake", "Raise scaling.max_wait, or set replicas.min to 1.")
    if site.prometheus_conn_id is None:
        cause = "The site has no prometheus_conn_id, so it is never seen to be idle. Only a calendar puts it to sleep."
        yield Finding("note", name, cause, "no-traffic-metrics", "Name the Airflow connection to its Prometheus.")
    if site.kubernetes_conn_id is None:
        yield from _unchecked_proxy(endpoint, site)


def check_without_cluster(fleet: Fleet, site: Site) -> Iterator[Finding]:
    """What depends on the site's cluster, which could not be reached."""
    for endpoint in fleet.endpoints:
        if site.name in endpoint.allowed_sites and site.kubernetes_conn_id and _sleeps_when_idle(endpoint):
            yield from _unchecked_proxy(endpoint, site)


def _unchecked_proxy(endpoint: Endpoint, site: Site) -> Iterator[Finding]:
    if endpoint.scaling and not endpoint.scaling.gateway:
        cause = (
            f"It has no gateway, so only {proxy_name(endpoint.name)} could wake it, and that was not checked. "
            "It is not scaled to zero unless that proxy runs."
        )
        yield Finding("note", _name(endpoint, site), cause, "cannot-wake", _RENDER)


def _too_big(endpoint: Endpoint, fit: PoolFit) -> str:
    """Why the model does not fit in GPU memory, or "". With a profile, `choose_pool` has already checked that."""
    model, each = endpoint.model, fit.pool.gpu_memory_gb
    if endpoint.profile or not (model and each and fit.gpus):
        return ""
    command = ContainerCommand(ManifestValue(list(model.extra_args), ""), env=ManifestValue(None, ""))
    if command.spreads or command.gpu_layers:
        return ""
    names, full = [*model.files[:1], model.source], model.is_whole_repository and model.format != "gguf"
    size = ModelSize(model.size_gb, "as stated") if model.size_gb else estimate(names, model.quantization or "", full)
    if size is None or size.gpu_gb * GB <= each * GIB * fit.gpus:
        return ""
    return (
        f"The model ({size.basis}) needs about {size.gpu_gb:.0f} GB of GPU memory, and a replica in pool "
        f"{fit.pool.name} has {fit.gpus} x {each:g} GB."
    )


def check_in_cluster(fleet: Fleet, site: Site, cluster: Cluster) -> Iterator[Finding]:
    """Check that the workloads, routers and ServiceAccount that scaling and migration need exist."""
    here = [endpoint for endpoint in fleet.endpoints if site.name in endpoint.allowed_sites]
    routed = [endpoint for endpoint in fleet.endpoints if endpoint.router and endpoint.router.site == site.name]
    checks = [_check_object(endpoint, site, cluster) for endpoint in here]
    checks += [_check_proxy(endpoint, site, cluster) for endpoint in here if _sleeps_when_idle(endpoint)]
    checks += [_check_router(endpoint, site, cluster) for endpoint in routed]
    if routed or any(endpoint.router for endpoint in here):
        checks.append(_check_account(fleet, site, cluster))
    for results in checks:
        try:
            yield from results
        except ClusterError as error:
            yield Finding(
                "note", f"site {site.name}", str(error), "not-checked", _RENDER if error.status == 403 else ""
            )


def _check_object(endpoint: Endpoint, site: Site, cluster: Cluster) -> Iterator[Finding]:
    name, workload = _name(endpoint, site), EndpointWorkload(cluster, endpoint)
    try:
        size = workload.size()
    except WorkloadError:
        fix = "Apply it there, with 0 replicas if it is idle."
        yield Finding("problem", name, f"{workload} does not exist in the cluster.", "missing-endpoint", fix)
        return
    if size.owner and (endpoint.scaling or endpoint.router):
        cause = f"The replicas of {workload} are set by {size.owner}, so Slackwater leaves them alone."
        yield Finding("note", name, cause, "other-autoscaler", "Remove that, if Slackwater is to size it.")
    yield Finding("ok", name, f"{workload} has {size.ready} of {size.replicas} replicas ready")


def _check_proxy(endpoint: Endpoint, site: Site, cluster: Cluster) -> Iterator[Finding]:
    name, proxy, state = _name(endpoint, site), proxy_name(endpoint.name), proxy_state(cluster, endpoint)
    if state.is_ready:
        yield Finding("ok", name, f"{proxy} holds its requests at zero, and wakes it")
        if _may_preempt(EndpointWorkload(cluster, endpoint)):
            cause = "Its pods may preempt jobs, so they are not drained at zero. A request in that second can fail."
            fix = "Give them a PriorityClass with preemptionPolicy: Never, or render them from a `model`."
            yield Finding("note", name, cause, "preempting-replicas", fix)
    elif state.exists:
        cause = f"Nothing could wake it, so it is not scaled to zero: {proxy} is not ready, or finds no Service."
        fix = f"See that Deployment's log. If the Service is not named {endpoint.service}, set scaling.hold.service."
        yield Finding("problem", name, cause, "cannot-wake", fix)
    elif endpoint.scaling and endpoint.scaling.gateway:
        cause = f"{proxy} is not deployed, so requests at zero fail until its gateway's metrics have woken it."
        yield Finding("note", name, cause, "requests-not-held", _RENDER)
    else:
        cause = f"Nothing could wake it, so it is not scaled to zero: {proxy} is not deployed, and it has no gateway."
        yield Finding("problem", name, cause, "cannot-wake", _RENDER)


def _may_preempt(workload: EndpointWorkload) -> bool:
    try:
        return not all(map(can_drain, workload.pods()))
    except WorkloadError:  # Reported as missing-endpoint.
        return False


def _check_router(endpoint: Endpoint, site: Site, cluster: Cluster) -> Iterator[Finding]:
    if not (router := endpoint.router) or router.type not in ROUTER_KINDS:
        return
    kind, namespace = ROUTER_KINDS[router.type], router.namespace or endpoint.namespace
    if cluster.get(kind, router.name, namespace) is None:
        cause = f"Its router, {kind.kind} {namespace}/{router.name}, does not exist, so it cannot be moved."
        fix = "Create it with a backend for each site, or correct router in fleet.yaml."
        yield Finding("problem", _name(endpoint, site), cause, "missing-router", fix)


def _check_account(fleet: Fleet, site: Site, cluster: Cluster) -> Iterator[Finding]:
    namespace = fleet.own_pods.namespace
    if cluster.get(SERVICE_ACCOUNT, STEP_ACCOUNT, namespace) is None:
        cause = f"ServiceAccount {namespace}/{STEP_ACCOUNT} does not exist, so no step of a migration can run there."
        yield Finding("problem", f"site {site.name}", cause, "missing-step-account", _RENDER)
