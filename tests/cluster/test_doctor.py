"""`slackwater doctor` on a real API server and scheduler. The tests write what Karpenter would."""

import json
from datetime import timedelta

import pytest
import yaml

from slackwater.cli.doctor.live.checks import examine_cluster
from slackwater.cli.doctor.live.state import ClusterReading
from slackwater.common.times import format_instant, utcnow
from slackwater.config import load_fleet
from slackwater.kube.objects import EVENT, NODE, NODE_CLAIM, NODE_CLASS, NODE_POOL, POD
from testkit.projects import site
from testkit.tools import wait_for
from tests.cli.doctor.objects import (
    GPU,
    LARGE,
    MARK,
    TAINT,
    TYPE,
    budget,
    command,
    make,
    model,
    need,
    node_class,
    plain,
    pool,
    service,
)
from tests.cluster.crds import install_crds
from tests.cluster.harness.access import created, shipped_accounts

OWN = {"karpenter.sh/nodepool": "gpu"}
LATER = timedelta(minutes=40)


@pytest.fixture
def region(clusters):
    region = clusters["virginia"]
    install_crds(region)
    yield region
    for found in region.cluster().list(POD, region.namespace, labels="doctor"):
        remove(region, found["metadata"]["name"])


def remove(region, name):
    region.core.delete_namespaced_pod(name, region.namespace, grace_period_seconds=0)


def inside(region, *objects):
    return [one | {"metadata": one["metadata"] | {"namespace": region.namespace}} for one in objects]


def run_pod(region, name, gpus=1, judged=True, **more):
    """Returns once the scheduler has had its say."""
    image = {"image": region.shell_image, "imagePullPolicy": "Never", "command": ["sleep", "600"], "args": []}
    body = plain(
        "Pod", name=name, gpus=gpus, **{"nodeSelector": OWN} | more | {"container": image | more.get("container", {})}
    )
    body["metadata"]["labels"]["doctor"] = "test"
    cluster = region.cluster()
    cluster.create(POD, body, region.namespace)
    wait_for(lambda: not judged or cluster.get(POD, name, region.namespace)["status"].get("conditions"), name)


def set_status(region, kind, name, namespace=None, **status):
    region.cluster().patch(kind, name, {"status": status}, namespace, "status")


def condition(name, status, message=""):
    when = format_instant(utcnow())
    return {"type": name, "status": status, "reason": name, "message": message, "lastTransitionTime": when}


def finding(region, title, name, after=timedelta(0)):
    """As the command prints it, or empty."""
    results = examine_cluster(ClusterReading.of(region.cluster(), "cluster"), utcnow() + after)
    title = title.replace("/", f" {region.namespace}/")
    return "".join(f"{r.level} {r.text} {r.fix}" for r in results if (r.subject, r.name) == (f"cluster: {title}", name))


def test_each_pending_pod_is_explained(region):
    region.add_node("doctor-1", gpus=1, labels=OWN | {TYPE: "g5.xlarge"}, taints=[TAINT], capacity={"memory": "14Gi"})
    run_pod(region, "first")
    cases = {
        "second": ({}, f"doctor-1 has its {GPU} taken by {region.namespace}/first. No NodePool can add one"),
        "intolerant": ({"tolerations": []}, f"no toleration for the taint {GPU}=true:NoSchedule of Node doctor-1"),
        "choosy": ({"nodeSelector": {"team": "a"}}, "has no label team. [selector-matches-no-pool]"),
        "wide": ({"gpus": 2}, "[too-few-gpus]"),
        "hungry": ({"container": {"resources": {"limits": {"memory": "20Gi"}}}}, "[host-memory]"),
    }
    for name, (changes, _) in cases.items():
        run_pod(region, name, **changes)
    run_pod(region, "orphan", judged=False, schedulerName="absent")
    run_pod(region, "unbuilt", gpus=0, nodeSelector={"kubernetes.io/hostname": region.node}, container={"image": "no"})
    for name, (_, cause) in cases.items():
        text = finding(region, f"Pod/{name}", "pending-pod")
        assert text.startswith("problem"), name
        assert cause in text
        assert "Reported: 0/2 nodes are available" in text
    assert finding(region, "Pod/orphan", "pending-pod").startswith("note")
    assert "The scheduler absent has not looked at it" in finding(region, "Pod/orphan", "pending-pod", LATER)
    wait_for(lambda: "ErrImageNeverPull" in finding(region, "Pod/unbuilt", "pending-pod"), "the kubelet's refusal")
    about = {"kind": "Pod", "name": "wide", "namespace": region.namespace}
    event = {"metadata": {"generateName": "up-"}, "involvedObject": about, "reason": "TriggeredScaleUp"}
    region.cluster().create(EVENT, event, region.namespace)
    assert finding(region, "Pod/wide", "pending-pod").startswith("note")
    assert finding(region, "Pod/wide", "pending-pod", LATER).startswith("problem")
    result = command("--kubeconfig", region.kubeconfig)
    assert result.exit_code == 1
    assert f"problem cluster: Pod {region.namespace}/second: [pending-pod] Pending for " in result.output


def test_a_node_that_never_came_is_traced_to_its_cause(region):
    def pending(after=timedelta(0)):
        return finding(region, "Pod/waiting", "pending-pod", after)

    def claimed(after=timedelta(0)):
        return finding(region, "NodeClaim gpu-abcde", "node-never-came", after)

    with created(region, [pool(limits={"cpu": "20"})]):
        run_pod(region, "waiting")
        assert "The NodeClass of NodePool gpu does not exist" in pending()
        assert finding(region, "NodePool gpu", "missing-nodeclass").startswith("problem")
        with created(region, [node_class()]):
            broken = [condition("Ready", "False"), condition("SubnetsReady", "False", "No subnet matched")]
            set_status(region, NODE_CLASS, "gpu", conditions=broken)
            assert "EC2NodeClass gpu is not ready. SubnetsReady: No subnet matched." in pending()
            assert "No subnet matched" in finding(region, "NodePool gpu", "node-never-came")
            set_status(region, NODE_CLASS, "gpu", conditions=[condition("Ready", "True")])
            set_status(region, NODE_POOL, "gpu", resources={"cpu": "16"})
            assert "has 16 of its limit of 20 cpu" in pending()
            set_status(region, NODE_POOL, "gpu", resources={"cpu": "8"})
            assert (pending()[:4], pending(LATER)[:7]) == ("note", "problem")

            spec = pool()["spec"]["template"]["spec"] | {"requirements": [need(TYPE, "g5.2xlarge")]}
            with created(region, [make("karpenter.sh/v1", "NodeClaim", "gpu-abcde", spec, labels=OWN)]):
                refused = condition("Launched", "Unknown", "VcpuLimitExceeded: you have 0")
                set_status(region, NODE_CLAIM, "gpu-abcde", conditions=[refused])
                assert claimed().startswith("problem No instance was launched")
                assert "Raise the account's quota" in claimed()
                launched = [condition("Launched", "True"), condition("Registered", "Unknown", "Node not registered")]
                set_status(region, NODE_CLAIM, "gpu-abcde", conditions=launched)
                assert (claimed()[:4], pending()[:4]) == ("note", "note")
                assert claimed(LATER).startswith("problem Its instance has not joined the cluster")
                assert "It waits for NodeClaim gpu-abcde" in pending(LATER)
            about = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": "gpu-abcde"}
            event = {"metadata": {"name": "ice"}, "involvedObject": about, "reason": "InsufficientCapacityError"}
            region.cluster().create(EVENT, event | {"type": "Warning", "message": "insufficient capacity"}, "default")
            lost = finding(region, "NodePool gpu", "node-never-came")
            region.cluster().delete(EVENT, "ice", "default")
            assert "Allow more instance types" in lost


def test_a_node_that_stays_after_scale_to_zero_is_traced_to_what_holds_it(region):
    def stays(after=timedelta(0)):
        return finding(region, "Node doctor-2", "node-stays", after)

    def disruption(**changes):
        cluster.patch(NODE_POOL, "gpu", {"spec": {"disruption": changes}})

    cluster = region.cluster()
    with created(region, [node_class(), pool(), *inside(region, budget("sidecar"))]):
        region.add_node("doctor-2", gpus=1, labels=OWN, taints=[TAINT])
        run_pod(region, "serving")
        assert stays(LATER) == ""
        remove(region, "serving")
        assert stays().startswith("note")
        assert "consolidateAfter 5m, of which" in stays()
        assert "Nothing that was read holds it. Check that Karpenter runs" in stays(LATER)

        run_pod(region, "sidecar", gpus=0, mark="true")
        text = stays()
        assert text.startswith("problem")
        assert f"/sidecar has {MARK}." in text
        assert "/sidecar allows no eviction of sidecar" in text
        assert "/sidecar), and NodePool gpu removes only empty nodes" in text
        remove(region, "sidecar")

        disruption(consolidateAfter="Never", budgets=[{"nodes": "0"}])
        cluster.patch(NODE, "doctor-2", {"metadata": {"annotations": {MARK: "true"}}})
        text = stays()
        assert "never consolidates" in text
        assert "a disruption budget of 0 nodes" in text
        assert f"kubectl annotate node doctor-2 {MARK}-" in text


def test_protection_that_an_operator_left_on_a_ready_pod_is_found(region):
    region.add_node("doctor-3", gpus=1, labels=OWN)
    with created(region, inside(region, plain(mark="true", nodeSelector=OWN))):
        cluster = region.cluster()
        (pod,) = wait_for(lambda: cluster.list(POD, region.namespace, fields="spec.nodeName=doctor-3"), "its pod")
        name = pod["metadata"]["name"]
        set_status(region, POD, name, region.namespace, phase="Running", conditions=[condition("Ready", "True")])
        assert finding(region, f"Pod/{name}", "do-not-disrupt-left-on") == ""
        assert f"{name} {MARK}-" in finding(region, f"Pod/{name}", "do-not-disrupt-left-on", LATER)
        assert finding(region, "Deployment/chat", "do-not-disrupt-left-on").startswith("problem")


def test_applied_objects_and_files_are_held_against_the_cluster_s_pools(region):
    with created(region, [node_class(), pool(), *inside(region, service(nodeSelector=OWN))]):
        assert finding(region, "InferenceService/chat", "missing-model").startswith("problem")
        with created(region, inside(region, model(LARGE))):
            assert "g5.2xlarge in NodePool gpu" in finding(region, "InferenceService/chat", "model-too-big")
        text = yaml.safe_dump(plain(tolerations=[], nodeSelector=OWN))
        assert command("-", stdin=text).exit_code == 0
        assert "[missing-toleration]" in command("-", "--kubeconfig", region.kubeconfig, stdin=text).output


def test_a_project_s_endpoints_are_checked_through_its_connections_and_the_shipped_account(region, project):
    router = {"type": "httproute", "site": "virginia", "name": "absent", "backends": {"virginia": "chat"}}
    chat = {"name": "chat", "kind": "Deployment", "namespace": region.namespace, "home": "virginia", "router": router}
    sites = [site(name, kubernetes_conn_id=f"doctor_{name}") for name in ("texas", "virginia")]
    endpoints = [chat | {"slo": {"p95_ms": 900}, "replicas": {"min": 0}, "scaling": {}}]
    project.write_fleet(*sites, endpoints=endpoints, own_pods={"namespace": "doctor-own", "doctor_account": True})
    as_admin = {"conn_type": "kubernetes", "extra": {"kube_config_path": str(region.kubeconfig)}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_DOCTOR_TEXAS", json.dumps({"conn_type": "kubernetes"}))
        patch.setenv("AIRFLOW_CONN_DOCTOR_VIRGINIA", json.dumps(as_admin))
        output = command("--home", project.settings.home).output
        assert "note    site texas: [cluster-unreachable]" in output
        for name in ("missing-endpoint", "missing-router", "missing-step-account", "cannot-wake"):
            assert f"virginia: [{name}]" in output

        idle = plain(gpus=0)
        idle["spec"]["replicas"] = 0
        fleet = load_fleet(project.settings.fleet_path)
        with shipped_accounts(region, fleet) as kubeconfig, created(region, inside(region, idle)):
            own = kubeconfig("slackwater-doctor")
            output = command("--home", project.settings.home, "--kubeconfig", own, "--site", "virginia").output
            narrow = command("--kubeconfig", region.airflow_kubeconfig).output
    assert "/chat has 0 of 0 replicas ready" in output
    assert "[missing-router]" in output
    assert "[missing-step-account]" not in output
    assert "site virginia: [not-checked]" not in output
    assert "ok      cluster: Nodes: 1" in narrow
