"""Service accounts for tests. They hold the rights that Slackwater ships, and no more."""

import json
from contextlib import ExitStack, contextmanager

from slackwater.clusters.manifests import rights
from slackwater.clusters.manifests.objects import NAMESPACE
from slackwater.config import Policy
from slackwater.kube.objects import DEPLOYMENT, ENDPOINT_SLICE, INFERENCE_SERVICE, SERVICE, SERVICE_ACCOUNT, Kind
from testkit.tools import wait_for
from tests.cluster.harness.control_plane import write_kubeconfig

ACCOUNT = "airflow"
TOKEN_SECONDS = 24 * 3600


def grant_airflow(region, undo):
    """Writes `region.airflow_kubeconfig`, for jobs, step pods and endpoints of any name in the tests' namespace."""
    workloads = [rights.rule("get patch", kind) for kind in (DEPLOYMENT, INFERENCE_SERVICE)]
    workloads.append(rights.rule("get delete", ENDPOINT_SLICE))
    rules = {
        None: rights.AIRFLOW_CLUSTER_RULES,
        region.namespace: [*rights.JOB_RULES, *rights.SERVING_RULES, rights.rule("list", SERVICE), *workloads],
    }
    objects = rights.account_objects(ACCOUNT, region.namespace, rules)
    for one in objects[1:]:  # A borrowed cluster may have roles of that name.
        one["metadata"]["name"] = one.get("roleRef", {})["name"] = region.namespace
    undo.enter_context(created(region, objects))
    kubeconfig_of(region, ACCOUNT, region.namespace, region.airflow_kubeconfig)
    wait_for_namespace(region, region.namespace)


@contextmanager
def shipped_accounts(region, fleet, policy=None):
    """The accounts that are rendered for the site named as the region. Gives a function: account -> kubeconfig."""
    namespace = fleet.own_pods.namespace
    accounts = rights.site_accounts(fleet, policy or Policy(version=1), fleet.site(region.name), [region.namespace])
    objects = [one for name, rules in accounts.items() for one in rights.account_objects(name, namespace, rules)]
    cluster = region.cluster()
    for name in {one["metadata"].get("namespace", namespace) for one in objects}:
        if cluster.get(NAMESPACE, name) is None:  # It stays, since removing one takes many seconds.
            cluster.create(NAMESPACE, {"metadata": {"name": name}})
            wait_for_namespace(region, name)
    with created(region, objects):
        yield lambda account: kubeconfig_of(region, account, namespace)


@contextmanager
def created(region, objects):
    """The objects exist inside the block. Each kind's plural must be regular."""
    cluster = region.cluster()
    with ExitStack() as undo:
        for one in objects:
            name, namespace = one["metadata"]["name"], one["metadata"].get("namespace")
            cluster.create(kind_of(one), one, namespace)
            undo.callback(cluster.delete, kind_of(one), name, namespace)
        yield


def kind_of(manifest):
    name = manifest["kind"].lower()
    return Kind(manifest["apiVersion"], manifest["kind"], name + ("es" if name.endswith("s") else "s"))


def kubeconfig_of(region, account, namespace, path=None):
    """Writes a kubeconfig with a token of that service account."""
    path = path or region.airflow_kubeconfig.with_name(f"{region.name}-{namespace}-{account}.kubeconfig")
    request = {"spec": {"audiences": [], "expirationSeconds": TOKEN_SECONDS}}
    token = region.cluster().create_part(SERVICE_ACCOUNT, account, "token", request, namespace)["status"]["token"]
    current = json.loads(region.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
    write_kubeconfig(path, current["clusters"][0]["cluster"], token, namespace)
    return path


def wait_for_namespace(region, namespace):
    """Pods are refused until the controller manager has made the default account."""
    cluster = region.cluster()
    wait_for(lambda: cluster.get(SERVICE_ACCOUNT, "default", namespace), f"the default account in {region.name}")
