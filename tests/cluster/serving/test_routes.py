"""HTTPRoutes and VirtualServices on a real API server. No controller reads these: the tests write their status."""

import json
import secrets
from contextlib import ExitStack

import pytest

from slackwater.endpoints.routing import RouterError, open_router
from slackwater.kube.objects import HTTP_ROUTE, VIRTUAL_SERVICE
from tests.cluster.serving.gateway import define_routes
from tests.endpoints.support import endpoint

ALL_TO_VIRGINIA = {"virginia": 100}


@pytest.fixture
def route(clusters):
    """Makes an object with these rules, and gives its router."""
    api, namespace = clusters["texas"].cluster(), clusters["texas"].namespace
    define_routes(api)

    def route(*rules, kind=HTTP_ROUTE, backends=None, **changes):
        name, backends = f"route-{secrets.token_hex(3)}", backends or {"texas": "tx", "virginia": "va"}
        spec = {"rules": rules, "parentRefs": [{"name": "edge"}]} if kind is HTTP_ROUTE else {"http": rules}
        api.create(kind, {"metadata": {"name": name}, "spec": spec}, namespace)
        undo.callback(api.delete, kind, name, namespace)
        routing = {"type": kind.kind.lower(), "site": "texas", "name": name, "backends": backends}
        router = open_router(endpoint(namespace=namespace, router=routing, **changes), api)
        if kind is HTTP_ROUTE:
            set_conditions(router, {"type": "Accepted", "status": "True"})
        return router

    with ExitStack() as undo:
        yield route


def rule(**weights):
    references = [{"name": name, "port": 80} | ({} if w is None else {"weight": w}) for name, w in weights.items()]
    return {"backendRefs": references}


def destination(host, subset=None, **weight):
    return {"destination": {"host": host} | ({"subset": subset} if subset else {}), **weight}


def read(router):
    return router.cluster.get(router.kind, router.routing.name, router.namespace)


def set_conditions(router, *conditions):
    status = {"parents": [{"parentRef": {"name": "edge"}, "conditions": conditions}]}
    router.cluster.patch(router.kind, router.routing.name, {"status": status}, router.namespace, "status")


def test_every_rule_of_the_endpoint_moves_and_comes_back_exactly(route):
    router = route(rule(tx=None, va=0), rule(docs=None), rule(old=0, va=0, tx=5000) | {"timeouts": {"request": "9s"}})
    before, snapshot = read(router), json.loads(json.dumps(router.snapshot()))
    router.set_weights({"texas": 100})
    assert read(router) == before
    for _ in range(2):
        router.set_weights({"texas": 90, "virginia": 10})
    assert read(router)["metadata"]["generation"] == 2
    assert read(router)["spec"]["rules"] == [
        rule(tx=90, va=10),
        rule(docs=None),
        rule(old=0, va=10, tx=90) | {"timeouts": {"request": "9s"}},
    ]
    router.restore(snapshot)
    assert read(router)["spec"] == before["spec"]


def test_a_weight_that_is_left_out_is_1_for_a_gateway_and_0_for_istio(route):
    assert route(rule(tx=3, va=None)).weights() == {"texas": 75, "virginia": 25}
    rules = {"route": [destination("tx", weight=3), destination("va")]}
    assert route(rules, kind=VIRTUAL_SERVICE).weights() == {"texas": 100, "virginia": 0}


def test_istio_destinations_are_told_apart_by_host_and_subset(route, clusters):
    host = f"chat.{clusters['texas'].namespace}.svc.cluster.local"
    rules = [
        {"route": [destination(host, "east"), destination("chat", "home", weight=100)]},
        {"redirect": {"uri": "/"}},
    ]
    router = route(*rules, kind=VIRTUAL_SERVICE, backends={"texas": "chat/home", "virginia": "chat/east"})
    snapshot = router.snapshot()
    router.set_weights(ALL_TO_VIRGINIA)
    assert [one["weight"] for one in read(router)["spec"]["http"][0]["route"]] == [100, 0]
    router.restore(snapshot)
    assert read(router)["spec"]["http"] == rules


def test_a_lone_istio_destination_has_everything_and_cannot_be_turned_off(route):
    lone = {"route": [destination("tx", weight=0)]}
    assert route(lone, kind=VIRTUAL_SERVICE, backends={"texas": "tx"}, sites=[]).weights() == {"texas": 100}
    with pytest.raises(RouterError, match="Add va to it with a weight of 0"):
        route(lone, kind=VIRTUAL_SERVICE).set_weights(ALL_TO_VIRGINIA)


def test_a_route_that_does_not_fit_is_refused_and_left_alone(route):
    for rules, said in [
        ([rule(docs=1)], "has no rule that leads to tx, va"),
        ([rule(tx=1, va=0), rule(tx=1)], r"spec.rules\[1\], leads to some sites but not to virginia"),
        ([rule(tx=1, va=0, stranger=None)], "not in router.backends"),
        ([rule(tx=1, va=0), rule(tx=1, va=1)], "Make them agree"),
        ([rule(tx=0, va=0)], "gives no site any traffic"),
    ]:
        router = route(*rules)
        with pytest.raises(RouterError, match=said):
            router.set_weights(ALL_TO_VIRGINIA)
        assert read(router)["spec"]["rules"] == rules


def test_no_traffic_is_sent_where_the_gateway_cannot_follow(route):
    router, accepted = route(rule(tx=50, va=50)), {"type": "Accepted", "status": "True"}
    unresolved = {"type": "ResolvedRefs", "status": "False", "message": "Cannot load default/va: not found"}
    for conditions, said in [
        ([], "No gateway has accepted"),
        ([accepted | {"status": "False", "reason": "NoMatchingParent"}], "NoMatchingParent"),
        ([accepted, unresolved], "could not send requests to virginia"),
    ]:
        set_conditions(router, *conditions)
        with pytest.raises(RouterError, match=said):
            router.set_weights(ALL_TO_VIRGINIA)
        assert router.weights()["texas"] == 50
    router.set_weights({"texas": 100})
    assert router.weights()["texas"] == 100


def test_a_change_that_the_gateway_has_not_seen_is_an_error_and_can_be_undone(route):
    router = route(rule(tx=1, va=0))
    snapshot, router.patience_seconds = router.snapshot(), 0
    set_conditions(router, {"type": "Accepted", "status": "True", "observedGeneration": 1})
    with pytest.raises(RouterError, match="has not taken that up"):
        router.set_weights(ALL_TO_VIRGINIA)
    with pytest.raises(RouterError, match="has not taken that up"):
        router.restore(snapshot)
    assert read(router)["spec"]["rules"] == [rule(tx=1, va=0)]


def test_a_rule_that_someone_adds_at_the_same_moment_is_kept(route, monkeypatch):
    router = route(rule(tx=1, va=0))
    snapshot, patch = router.snapshot(), router.cluster.patch

    def after_someone_else(kind, name, changes, namespace):
        monkeypatch.undo()
        patch(kind, name, {"spec": {"rules": [rule(docs=1), rule(tx=1, va=0)]}}, namespace)
        return patch(kind, name, changes, namespace)

    monkeypatch.setattr(router.cluster, "patch", after_someone_else)
    router.set_weights(ALL_TO_VIRGINIA)
    assert read(router)["spec"]["rules"] == [rule(docs=1), rule(tx=0, va=100)]
    router.restore(snapshot)
    assert router.weights() == {"texas": 100, "virginia": 0}
