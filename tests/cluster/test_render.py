"""The rendered base on a real API server. With SLACKWATER_TEST_CRDS, against LLMKube's and Karpenter's own CRDs."""

from contextlib import suppress

import pytest
import requests

from slackwater.clusters.manifests.rights import AIRFLOW_ACCOUNT, DOCTOR_ACCOUNT, HEALTH_ACCOUNT
from slackwater.config import load_fleet
from slackwater.endpoints.holding import proxy_name
from slackwater.endpoints.workload import EndpointWorkload
from slackwater.kube import STEP_ACCOUNT
from slackwater.kube.api import ClusterError
from slackwater.kube.objects import DEPLOYMENT, ENERGY_SIGNAL, INFERENCE_SERVICE, NODE, NODE_POOL, POD, Kind
from testkit.rendering import Example
from testkit.tools import wait_for
from tests.cluster.crds import install_crds
from tests.cluster.crds.llmkube import llmkube
from tests.cluster.harness.access import created, kind_of, kubeconfig_of

REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
SECRET = Kind("v1", "Secret", "secrets")


@pytest.fixture(scope="module")
def region(clusters):
    return clusters["virginia"]


@pytest.fixture(scope="module")
def example(region, tmp_path_factory):
    """Installed as the docs say. The namespaces and the CRD stay, since removing them is slow."""
    example = Example(tmp_path_factory.mktemp("example"))
    example.own, example.serving, example.jobs = (f"{region.namespace}-{part}" for part in ("own", "serving", "jobs"))
    example.fleet["own_pods"] |= {"namespace": example.own, "image_pull_policy": "Never"}
    example.fleet["own_pods"] |= dict.fromkeys(("scheduler", "agent", "doctor_account"), True)
    example.virginia["health_url"] = "https://virginia.test"
    example.chat["router"]["site"] = "virginia"
    example.chat["model"] |= {"source": "s3://models/chat", "source_secret": "keys", "files": ["a.gguf"]}
    example.chat["model"]["extra_args"] = ["-v"]
    for endpoint in example.fleet["endpoints"]:
        endpoint["namespace"] = example.serving
    example.render("virginia", job_namespaces=[example.jobs])
    install_crds(region)
    region.kubectl("create", "--namespace=", "--validate=strict", "-k", example.out / "virginia/first-time")
    apply(region, example)
    yield example
    for one in example.objects("virginia"):
        if one["kind"] not in ("Namespace", "CustomResourceDefinition"):
            region.cluster().delete(kind_of(one), one["metadata"]["name"], one["metadata"].get("namespace"))


def apply(region, example, *options):
    return region.kubectl("apply", "--namespace=", "--validate=strict", *options, "-k", example.out / "virginia")


def workload(region, example, name, account=STEP_ACCOUNT):
    endpoint = next(one for one in load_fleet(example.config / "fleet.yaml").endpoints if one.name == name)
    return EndpointWorkload(region.cluster(kubeconfig_of(region, account, example.own)), endpoint)


def test_our_own_pods_are_admitted_as_restricted(region, example):
    templates = [one["spec"]["template"] for one in example.objects("virginia") if one["apiVersion"] == "apps/v1"]

    def admit(spec):
        body = {"metadata": {"name": "trial"}, "spec": spec}
        return region.cluster().create(POD, body, example.own, dry_run="All")

    wait_for(lambda: region.cluster().list(POD, example.own), "the first pods")
    for template in templates:
        template["spec"]["serviceAccountName"] = "default"  # The holding proxy's is in its endpoint's namespace.
    assert len([admit(template["spec"]) for template in templates]) >= 2
    with pytest.raises(ClusterError, match="restricted"):
        admit(templates[0]["spec"] | {"hostPID": True})


def test_each_account_may_do_its_own_work_and_no_more(region, example):
    own, serving, jobs = example.own, example.serving, example.jobs
    route = Kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")
    accounts = dict(zip("ASHD", (AIRFLOW_ACCOUNT, STEP_ACCOUNT, HEALTH_ACCOUNT, DOCTOR_ACCOUNT), strict=True))
    who_may = {
        ("create", POD, jobs, "", ""): "A",
        ("create", POD, own, "", ""): "A",
        ("create", POD, serving, "", ""): "",
        ("create", POD, serving, "x", "exec"): "",
        ("create", POD, serving, "x", "eviction"): "",
        ("patch", POD, serving, "x", ""): "AS",
        ("patch", POD, "kube-system", "x", ""): "",
        ("get", SECRET, serving, "x", ""): "",
        ("get", SECRET, own, "x", ""): "",
        ("list", SECRET, jobs, "", ""): "",
        ("get", INFERENCE_SERVICE, serving, "chat", ""): "ASHD",
        ("patch", INFERENCE_SERVICE, serving, "chat", ""): "AS",
        ("delete", INFERENCE_SERVICE, serving, "chat", ""): "",
        ("patch", INFERENCE_SERVICE, serving, "other", ""): "",
        ("patch", DEPLOYMENT, serving, "chat", ""): "",
        ("patch", route, serving, "chat", ""): "S",
        ("patch", route, serving, "other", ""): "",
        ("patch", INFERENCE_SERVICE, serving, "summarise", ""): "A",
        ("patch", INFERENCE_SERVICE, serving, "summarise", "scale"): "P",
        ("patch", INFERENCE_SERVICE, serving, "chat", "scale"): "",
        ("delete", POD, serving, "x", ""): "A",
        ("patch", NODE, "", "x", ""): "A",
        ("delete", NODE, "", "x", ""): "",
        ("patch", ENERGY_SIGNAL, "", "x", ""): "A",
        ("list", NODE_POOL, "", "", ""): "AD",
        ("patch", NODE_POOL, "", "x", ""): "",
    }
    clusters = {letter: region.cluster(kubeconfig_of(region, name, own)) for letter, name in accounts.items()}
    clusters["P"] = region.cluster(kubeconfig_of(region, proxy_name("summarise"), serving))

    def may(cluster, verb, kind, namespace, name, part):
        what = {"group": kind.api_version.rpartition("/")[0], "resource": kind.plural, "subresource": part}
        attributes = what | {"verb": verb, "namespace": namespace, "name": name}
        return cluster.create(REVIEW, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"]

    assert {act: "".join(one for one in clusters if may(clusters[one], *act)) for act in who_may} == who_may

    example.policy["endpoints"] = {"migration": {"drain_nodes": True}}
    apply(region, example.render("virginia", job_namespaces=[jobs]))
    assert may(clusters["S"], "create", POD, serving, "x", "eviction")
    assert may(clusters["S"], "patch", NODE, "", "x", "")


def test_the_health_route_runs_as_its_account(region, example):
    template = example.specs("virginia", "Deployment")[HEALTH_ACCOUNT]["template"]
    template["spec"]["containers"][0]["image"] = region.slackwater_image()
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "health", "namespace": example.own}}

    def report():
        with suppress(requests.RequestException, KeyError):
            address = region.cluster().get(POD, "health", example.own)["status"]["podIP"]
            return requests.get(f"http://{address}:8081/health", timeout=10).json()["endpoints"]

    with created(region, [pod | {"spec": template["spec"]}]):
        endpoints = wait_for(report, "the health route")
        log = region.kubectl("logs", f"--namespace={example.own}", "health")
    assert {name: one["status"] for name, one in endpoints.items()} == {"chat": "down", "summarise": "down"}
    assert "cannot be read" not in log


def test_pods_land_in_their_node_pools_and_applying_again_undoes_no_scaling(region, example):
    for name, pool in example.specs("virginia", "NodePool").items():
        region.add_node(name, labels=pool["template"]["metadata"]["labels"], taints=pool["template"]["spec"]["taints"])
    chat, summarise = workload(region, example, "chat"), workload(region, example, "summarise", AIRFLOW_ACCOUNT)
    assert (chat.size().replicas, summarise.size().replicas) == (0, 1)

    def nodes(workload, count):
        def placed():
            return [pod.node for pod in workload.pods() if pod.node]

        wait_for(lambda: len(placed()) == count, f"the pods of {workload}")
        return set(placed())

    with llmkube(region, namespace=example.serving):
        chat.scale(3)
        assert (nodes(chat, 3), nodes(summarise, 1)) == ({"slackwater-core"}, {"slackwater-batch"})
        summarise.scale(0)
        example.chat["model"]["context_size"] = 4096
        example.render("virginia", job_namespaces=[example.jobs])
        for options in ((), ("--server-side", "--force-conflicts")):
            apply(region, example, *options)
            assert (chat.size().replicas, summarise.size().replicas) == (3, 0)
        assert chat.read()["spec"]["contextSize"] == 4096


def test_the_crds_refuse_the_usual_mistakes(region, example):
    by_kind = {one["kind"]: one for one in example.objects("virginia")}
    for kind, change, cause in [
        ("InferenceService", {"resources": {"limits": {"nvidia.com/gpu": 1}}}, "unknown field"),
        ("InferenceService", {"replicas": 11}, "less than or equal to 10"),
        ("EC2NodeClass", {"instanceProfile": "nodes"}, "role"),
    ]:
        wrong = by_kind[kind] | {"spec": by_kind[kind]["spec"] | change}
        namespace, strict = wrong["metadata"].get("namespace"), [("fieldValidation", "Strict")]
        with pytest.raises(ClusterError, match=cause):
            region.cluster().create(kind_of(wrong), wrong, namespace, dry_run="All", query_params=strict)
