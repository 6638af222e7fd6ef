"""The RBAC rules of Slackwater's service accounts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from slackwater.batch.workloads.kinds import KINDS
from slackwater.clusters.manifests.objects import manifest, stated
from slackwater.config import Fleet, Policy, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.holding import proxy_name
from slackwater.kube import STEP_ACCOUNT
from slackwater.kube.kueue import KUEUE_KINDS
from slackwater.kube.objects import (
    AUTOSCALER,
    DEPLOYMENT,
    DISRUPTION_BUDGET,
    ENDPOINT_SLICE,
    ENERGY_SIGNAL,
    EVENT,
    INFERENCE_SERVICE,
    MODEL,
    NODE,
    NODE_CLAIM,
    NODE_CLASS,
    NODE_POOL,
    POD,
    RESOURCE_CLAIM,
    ROUTER_KINDS,
    SCALED_OBJECT,
    SERVICE,
    SERVICE_ACCOUNT,
    WORKLOAD_KINDS,
    Kind,
    Manifest,
)

AIRFLOW_ACCOUNT = "slackwater-airflow"
HEALTH_ACCOUNT = "slackwater-health"
DOCTOR_ACCOUNT = "slackwater-doctor"

Rules = Mapping[str | None, Sequence[Manifest]]
"""RBAC rules by namespace. The key None means cluster-wide."""

_RBAC = "rbac.authorization.k8s.io"


def rule(verbs: str, kind: Kind, *, part: str = "", names: Iterable[str] = ()) -> Manifest:
    """`verbs` are separated by spaces. With no names, it covers every object of the kind."""
    group = kind.api_version.rpartition("/")[0]
    resource = f"{kind.plural}/{part}" if part else kind.plural
    return stated(apiGroups=[group], resources=[resource], resourceNames=sorted(names), verbs=verbs.split())


POD_RULES = (
    rule("create get list watch patch delete", POD),
    rule("get", POD, part="log"),
    rule("get", POD, part="status"),
    rule("create get", POD, part="exec"),  # The operator reads an XCom from its sidecar.
    rule("list watch", EVENT),
)
"""What KubernetesPodOperator needs to run a pod."""

JOB_RULES = (
    *POD_RULES,
    {
        "apiGroups": [""],
        "resources": ["secrets", "configmaps", "persistentvolumeclaims", "serviceaccounts"],
        "verbs": ["get"],
    },
    *(rule("create get delete", kind.resource) for kind in KINDS.values()),
    rule("create", SERVICE),  # The ranks of a job on several nodes meet through one.
)
BATCH_CLUSTER_RULES = tuple(
    rule("get list", kind) for kind in (*(one.resource for one in KINDS.values()), *KUEUE_KINDS)
)
"""The sweep and the doctor look for workloads that were left behind, and read Kueue's queues."""

SERVING_RULES = (rule("get list patch", POD), rule("list", AUTOSCALER), rule("list", SCALED_OBJECT))
"""Rules in an endpoint's namespace. Its pods have no fixed names, so these cannot be narrowed."""

EXAMINED = (
    *(POD, NODE, EVENT, DEPLOYMENT, INFERENCE_SERVICE, MODEL, NODE_POOL, NODE_CLAIM, NODE_CLASS),
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    Kind("batch/v1", "Job", "jobs"),
    Kind("batch/v1", "CronJob", "cronjobs"),
    DISRUPTION_BUDGET,
)
"""What `slackwater doctor` lists."""
DOCTOR_RULES = tuple(rule("get list", kind) for kind in (*EXAMINED, AUTOSCALER)) + BATCH_CLUSTER_RULES

AIRFLOW_CLUSTER_RULES = (
    *DOCTOR_RULES,
    rule("watch patch", NODE),
    rule("list", RESOURCE_CLAIM),
    rule("create get list patch delete", ENERGY_SIGNAL),
)
"""Doctor reaches a site through Airflow's connection. The sweep, discovery and spot notices need some of its rules."""

DRAIN_RULES = (rule("get list patch", NODE), rule("list", POD), rule("create", POD, part="eviction"))


def site_accounts(fleet: Fleet, policy: Policy, site: Site, job_namespaces: Iterable[str] = ()) -> dict[str, Rules]:
    """The rules of each account, by its name."""
    here = [endpoint for endpoint in fleet.endpoints if site.name in endpoint.allowed_sites]
    routes = [one for one in fleet.endpoints if one.router and one.router.site == site.name]
    jobs = sorted({*policy.allow.namespaces, *job_namespaces})
    on_spot = here if any(pool.purchase == "spot" for pool in site.pools) else []
    sleepers = [one for one in here if not one.replicas.min]
    examined = _merged(
        {None: DOCTOR_RULES, fleet.own_pods.namespace: [rule("get", SERVICE_ACCOUNT, names=[STEP_ACCOUNT])]},
        *(_routing(one, "get") for one in routes),
        *(_proxy_slice(one, "get") for one in sleepers),
    )
    accounts = {
        AIRFLOW_ACCOUNT: _merged(
            {None: AIRFLOW_CLUSTER_RULES, fleet.own_pods.namespace: POD_RULES},
            examined,
            dict.fromkeys(jobs, JOB_RULES),
            *map(_scaling, here),
            *map(_sleeping, sleepers),
            {one.namespace: [rule("list", SERVICE)] for one in on_spot},
        ),
    }
    if fleet.own_pods.doctor_account:
        accounts[DOCTOR_ACCOUNT] = examined
    movable = [one for one in here if one.router]
    if movable or routes:
        drains = policy.endpoints.migration.drain_nodes and movable
        accounts[STEP_ACCOUNT] = _merged(
            {None: DRAIN_RULES} if drains else {},
            *map(_scaling, movable),
            *(_routing(one, "get patch") for one in routes),
        )
    if here and site.health_url:
        accounts[HEALTH_ACCOUNT] = _merged({None: [rule("list", ENERGY_SIGNAL)]}, *map(_health, here))
    return accounts


def account_objects(name: str, namespace: str, rules: Rules) -> list[Manifest]:
    """A service account in `namespace`, with a role and a binding of the same name wherever it has rules."""
    found = [manifest(SERVICE_ACCOUNT, name, namespace)]
    for where in sorted(rules, key=lambda where: where or ""):
        role = "Role" if where else "ClusterRole"
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": role, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        }
        found.append(manifest(_rbac_kind(role), name, where, rules=list(rules[where])))
        found.append(manifest(_rbac_kind(f"{role}Binding"), name, where, **binding))
    return found


def _rbac_kind(kind: str) -> Kind:
    return Kind(f"{_RBAC}/v1", kind, f"{kind.lower()}s")


def _scaling(endpoint: Endpoint) -> Rules:
    return {
        endpoint.namespace: [*SERVING_RULES, rule("get patch", WORKLOAD_KINDS[endpoint.kind], names=[endpoint.name])]
    }


def _sleeping(endpoint: Endpoint) -> Rules:
    """To take the last replicas out of their Services and delete them, and to take a dead proxy out of the path."""
    return _merged({endpoint.namespace: [rule("list", SERVICE), rule("delete", POD)]}, _proxy_slice(endpoint, "delete"))


def _proxy_slice(endpoint: Endpoint, verbs: str) -> Rules:
    return {endpoint.namespace: [rule(verbs, ENDPOINT_SLICE, names=[proxy_name(endpoint.name)])]}


def proxy_rules(endpoint: Endpoint) -> Rules:
    """The rules of an endpoint's holding proxy. It can set the replica count, and nothing else of the workload."""
    kind = WORKLOAD_KINDS[endpoint.kind]
    return {
        endpoint.namespace: [
            rule("list watch", POD),
            rule("get", SERVICE, names=[endpoint.service]),
            rule("get", kind, names=[endpoint.name]),
            rule("patch", kind, part="scale", names=[endpoint.name]),
            rule("create", ENDPOINT_SLICE),
            rule("get patch", ENDPOINT_SLICE, names=[proxy_name(endpoint.name)]),
        ]
    }


def _health(endpoint: Endpoint) -> Rules:
    return {endpoint.namespace: [rule("get", WORKLOAD_KINDS[endpoint.kind], names=[endpoint.name])]}


def _routing(endpoint: Endpoint, verbs: str) -> Rules:
    router = endpoint.router
    if router is None or router.type not in ROUTER_KINDS:
        return {}
    return {router.namespace or endpoint.namespace: [rule(verbs, ROUTER_KINDS[router.type], names=[router.name])]}


def _merged(*parts: Rules) -> Rules:
    merged: dict[str | None, list[Manifest]] = defaultdict(list)
    for part in parts:
        for namespace, rules in part.items():
            merged[namespace] += [one for one in rules if one not in merged[namespace]]
    return dict(merged)
