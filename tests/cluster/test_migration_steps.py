"""Migrations behind a real Traefik and under load. The steps run in this process, with the step account's rights."""

import time
from contextlib import contextmanager
from datetime import timedelta

import pytest

from slackwater.clusters.manifests.objects import NAMESPACE
from slackwater.common.times import utcnow
from slackwater.endpoints import STAGES
from slackwater.endpoints.migration import cordons
from slackwater.endpoints.migration.driver import MigrationDriver
from slackwater.endpoints.migration.opening import MoveRequest, open_migration
from slackwater.endpoints.migration.protocol import StepOrder
from slackwater.endpoints.migration.step_pods import step_pod
from slackwater.endpoints.migration.steps import perform
from slackwater.kube import STEP_ACCOUNT
from slackwater.kube.objects import NODE, POD, Cluster, Kind
from testkit.tools import wait_for
from tests.cluster.harness.access import created
from tests.cluster.moves import RISKY, movable, whole_at

BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


@pytest.fixture
def mover(project, clusters):
    @contextmanager
    def mover(served, entry=RISKY, **migration):
        with movable(project, clusters, [served.entry(**entry)], **migration) as accounts:
            apis = {name: Cluster.open(kubeconfig(STEP_ACCOUNT)) for name, kubeconfig in accounts.items()}

            def move(before=lambda step: None, **form):
                def run(attempt):
                    before(attempt.step.name)
                    return perform(apis[attempt.step.site], attempt.order)

                request = MoveRequest.from_form({"endpoint": served.name, "target": "virginia"} | form)
                opening = open_migration(
                    project.ledger, request, "dag", str(time.time()), lambda at: served.api[at.name]
                )
                driver = MigrationDriver(project.ledger, opening.migration.id, run, lambda at: served.api[at.name])
                driver.advance(STAGES[-1])
                return driver.settle("")

            move.apis = apis
            yield move

    return mover


def test_a_completion_gates_traffic_and_a_long_stream_ends_before_its_replica(deploy, mover):
    chat = deploy(stream_ms=6000)
    chat.start_with("virginia", serve_after_seconds=4)
    router = chat.entry()["router"] | {"url": chat.gateway.url, "host": f"{chat.name}.test"}
    with mover(chat, {"router": router}, bake="0s") as move, chat.load(rate=10, workers=40, stream_every=2) as load:
        moved = move()
        assert load.next(10).keys() == {"virginia"}

    assert (moved.state, whole_at(chat), load.failures) == ("moved", "virginia", [])
    assert moved.warmup_seconds >= 3
    assert load.streams > 20


def test_a_slow_canary_and_one_that_never_gets_ready_are_rolled_back(deploy, mover):
    chat = deploy()

    def slow_down(step):
        if step == "judge-20":
            chat.set("virginia", latency_ms=1300)

    with chat.load() as load:
        with mover(chat) as move:
            slow = move(slow_down)
            drill = move(fault="errors")
        chat.start_with("virginia", ready=False)
        with mover(chat, warm_timeout="3s") as move:
            never = move()
        assert load.next(20).keys() == {"texas"}

    assert [one.state for one in (slow, drill, never)] == ["rolled_back"] * 3
    assert slow.outcome.startswith("judge-20: Verdict: fail")
    assert [line.judgement.error_rate for line in drill.journal if line.step == "judge-20"] == [1]
    assert "Only 0 of 1 replicas answered a real request" in never.outcome
    assert load.served_by()["virginia"] > 0
    assert (whole_at(chat), load.failures) == ("texas", [])


def test_a_drain_has_a_time_limit(deploy):
    chat = deploy(routed=False, queued=2)
    order = StepOrder(action="drain", endpoint=chat.endpoint(), site="texas", deadline=utcnow() + timedelta(hours=1))

    assert perform(chat.api["texas"], order.model_copy(update={"pause_at": utcnow()})).status == "pending"
    late = perform(chat.api["texas"], order.model_copy(update={"deadline": utcnow()}))
    assert (late.status, late.detail) == (
        "done",
        "The time for draining ran out with 2 requests in flight, and 0 pods that cannot say.",
    )


def test_draining_nodes_honours_budgets_and_spares_endpoints(deploy, mover, clusters):
    texas, chat = clusters["texas"], deploy(wait=False)
    guarded, free = deploy(routed=False), deploy(routed=False)
    budget = {"apiVersion": BUDGET.api_version, "kind": BUDGET.kind}
    budget["metadata"] = {"name": "guard", "namespace": texas.namespace}
    budget["spec"] = {"minAvailable": 1, "selector": {"matchLabels": {"app": guarded.name}}}
    spared = [("Deployment", texas.namespace, chat.name)]
    order = StepOrder(
        action="drain-nodes",
        endpoint=chat.endpoint(),
        site="texas",
        deadline=utcnow(),
        nodes=[texas.node],
        spared=spared,
    )
    chat.wait_until_ready("texas")

    with created(texas, [budget]), mover(chat, drain_nodes=True) as move:
        try:
            answer = perform(move.apis["texas"], order)
            assert chat.api["texas"].get(NODE, texas.node)["spec"]["unschedulable"]
            assert [len(one.ready("texas")) for one in (chat, guarded, free)] == [1, 1, 0]
            assert "(its disruption budget)" in answer.detail
        finally:
            assert cordons.uncordon(move.apis["texas"]) == [texas.node]
    wait_for(lambda: free.ready("texas"), "the evicted pod's successor")


def test_a_step_pod_meets_the_restricted_standard(clusters, project):
    api, own = (
        clusters["texas"].cluster(),
        project.ledger.config.fleet.own_pods.model_copy(update={"namespace": "strict"}),
    )
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": STEP_ACCOUNT, "namespace": "strict"}}
    api.create(NAMESPACE, {"metadata": {"name": "strict", "labels": labels}})
    with created(clusters["texas"], [account]):
        pod = api.create(POD, step_pod(own, "id", "warm", 60, []), "strict", dry_run="All")
    api.delete(NAMESPACE, "strict")
    assert pod["spec"]["schedulingGates"]
