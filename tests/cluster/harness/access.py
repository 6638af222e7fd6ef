"""The service account that Airflow uses in tests. It holds the rights that Slackwater needs, and no more."""

import json

from kubernetes import client

from tests.cluster.harness.control_plane import write_kubeconfig
from tests.support.tools import wait_for

ACCOUNT = "airflow"
TOKEN_SECONDS = 24 * 3600

NAMESPACE_RULES = [
    {
        "apiGroups": [""],
        "resources": ["pods", "pods/log", "pods/exec", "pods/status", "events"],
        "verbs": ["create", "get", "list", "watch", "patch", "delete"],
    },
    {
        "apiGroups": [""],
        "resources": ["secrets", "configmaps", "persistentvolumeclaims", "serviceaccounts"],
        "verbs": ["get"],
    },
]
CLUSTER_RULES = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list"]}]


def grant_airflow(region, undo):
    """Creates the account and its roles, and writes `region.airflow_kubeconfig`."""
    name = region.namespace
    rbac = client.RbacAuthorizationV1Api(region.core.api_client)
    region.core.create_namespaced_service_account(name, {"metadata": {"name": ACCOUNT}})
    rbac.create_namespaced_role(name, {"metadata": {"name": name}, "rules": NAMESPACE_RULES})
    rbac.create_namespaced_role_binding(name, _binding("Role", name))
    rbac.create_cluster_role({"metadata": {"name": name}, "rules": CLUSTER_RULES})
    undo.callback(rbac.delete_cluster_role, name)
    rbac.create_cluster_role_binding(_binding("ClusterRole", name))
    undo.callback(rbac.delete_cluster_role_binding, name)

    request = {"spec": {"audiences": [], "expirationSeconds": TOKEN_SECONDS}}
    token = region.core.create_namespaced_service_account_token(ACCOUNT, name, request).status.token
    current = json.loads(region.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
    write_kubeconfig(region.airflow_kubeconfig, current["clusters"][0]["cluster"], token, name)
    # Pods are refused until the controller manager has made this one.
    wait_for(
        lambda: region.core.list_namespaced_service_account(name, field_selector="metadata.name=default").items,
        f"the default service account in {region.name}",
    )


def _binding(kind, name):
    return {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": name}],
    }
