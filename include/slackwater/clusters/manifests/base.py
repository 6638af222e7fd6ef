"""Everything that one site's cluster needs, as a kustomize base."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from slackwater.clusters.manifests.agent import agent_object
from slackwater.clusters.manifests.energy_signal import energy_signal_crd
from slackwater.clusters.manifests.health import health_objects
from slackwater.clusters.manifests.holding import proxy_objects
from slackwater.clusters.manifests.karpenter import karpenter_objects
from slackwater.clusters.manifests.llmkube import budget_object, model_object, service_object, with_first_replicas
from slackwater.clusters.manifests.objects import NAMESPACE, manifest
from slackwater.clusters.manifests.rights import HEALTH_ACCOUNT, account_objects, site_accounts
from slackwater.clusters.manifests.scheduler import scheduler_objects
from slackwater.common.fields import NestedError
from slackwater.config import Fleet, Policy, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.hardware import choose_pool
from slackwater.errors import InputError
from slackwater.kube.objects import Manifest

ManifestFiles = dict[str, list[Manifest]]
"""Objects by the name of their file."""

_BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}


@dataclass
class KustomizeBase:
    files: ManifestFiles = field(default_factory=dict)
    """Safe to apply repeatedly."""
    first_time: ManifestFiles = field(default_factory=dict)
    """To be created and never applied again: namespaces that we do not own, and endpoints' initial replicas."""
    notes: list[str] = field(default_factory=list)
    """What the user might expect here, and why it is absent."""

    @property
    def objects(self) -> list[Manifest]:
        return [one for objects in self.files.values() for one in objects]


def site_base(fleet: Fleet, policy: Policy, site: Site, job_namespaces: Iterable[str] = ()) -> KustomizeBase:
    """Render one site's objects. Raises a `NestedError` that points into the fleet."""
    if not site.name.strip("."):
        raise NestedError((("sites", fleet.sites.index(site), "name"), "cannot name a folder. Rename the site."))
    own, base, jobs = fleet.own_pods, KustomizeBase(), {*policy.allow.namespaces, *job_namespaces}
    others = _BUILT_IN_NAMESPACES | jobs | {endpoint.namespace for endpoint in fleet.endpoints}
    accounts = site_accounts(fleet, policy, site, jobs)
    base.files = {
        "namespace.yaml": [] if own.namespace in others else [_own_namespace(own.namespace)],
        "energy-signal.yaml": [energy_signal_crd()],
        "rights.yaml": [one for name, rules in accounts.items() for one in account_objects(name, own.namespace, rules)],
        "scheduler.yaml": scheduler_objects(own) if own.scheduler else [],
        "agent.yaml": [agent_object(own, site)] if own.agent else [],
        "health.yaml": health_objects(fleet, policy, site) if HEALTH_ACCOUNT in accounts else [],
    }
    serving = set()
    for index, endpoint in enumerate(fleet.endpoints):
        if site.name in endpoint.allowed_sites:
            with _below("endpoints", index):
                serving |= _add_endpoint(base, fleet, endpoint, site)
            if not endpoint.replicas.min:
                base.files[f"hold-{endpoint.name}.yaml"] = proxy_objects(own, endpoint)
    with _below("sites", fleet.sites.index(site)):
        base.files["karpenter.yaml"] = karpenter_objects(site, serving)
    base.first_time = {"namespaces.yaml": _borrowed_namespaces(base.objects)} | base.first_time
    base.files, base.first_time = _not_empty(base.files), _not_empty(base.first_time)
    base.notes += _left_out(site, jobs)
    return base


def _left_out(site: Site, job_namespaces: set[str]) -> Iterator[str]:
    rented = [pool.name for pool in site.pools if pool.grows and not pool.is_paid_for]
    if rented and not site.karpenter:
        yield f"No NodePool for {', '.join(rented)}. To render them, give the site a karpenter.cluster_name."
    if not job_namespaces:
        yield "Airflow's account has no namespace for jobs. Name one with --job-namespace."


def _add_endpoint(base: KustomizeBase, fleet: Fleet, endpoint: Endpoint, site: Site) -> set[str]:
    """Add the endpoint's objects. Returns the name of the pool whose GPUs it uses, if that is known."""
    if endpoint.model is None or endpoint.kind != "InferenceService":
        why = "is a Deployment" if endpoint.kind == "Deployment" else "has no `model`"
        base.notes.append(f"Endpoint {endpoint.name} {why}, so it is yours to write, with a disruption budget.")
        return {endpoint.pools[site.name]} if site.name in endpoint.pools else set()
    fit, name = choose_pool(fleet, endpoint, site), f"endpoint-{endpoint.name}.yaml"
    service = service_object(endpoint, endpoint.model, site, fit)
    base.files[name] = [model_object(endpoint, endpoint.model, fit), service, budget_object(endpoint, fit)]
    base.first_time[name] = [with_first_replicas(service, endpoint, site)]
    return {fit.pool.name} if fit.gpus else set()


def _own_namespace(name: str) -> Manifest:
    namespace = manifest(NAMESPACE, name)
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
    return namespace


def _borrowed_namespaces(objects: list[Manifest]) -> list[Manifest]:
    """Namespaces that we use but do not own. In the base, an apply would strip their labels and a delete empty them."""
    used = {one["metadata"]["namespace"] for one in objects if "namespace" in one["metadata"]}
    used -= _BUILT_IN_NAMESPACES | {one["metadata"]["name"] for one in objects if one["kind"] == NAMESPACE.kind}
    return [manifest(NAMESPACE, name) | {"metadata": {"name": name}} for name in sorted(used)]


def _not_empty(files: ManifestFiles) -> ManifestFiles:
    return {name: objects for name, objects in files.items() if objects}


@contextmanager
def _below(key: str, index: int) -> Iterator[None]:
    try:
        yield
    except NestedError as error:
        raise NestedError(*(((key, index, *at), cause) for at, cause in error.findings)) from None
    except InputError as error:
        raise NestedError(((key, index), str(error))) from None
