"""Settings, shares and Route 53. The routers that live in a cluster are tested in tests/cluster/serving."""

import json
import random
from datetime import timedelta

import pytest
from pydantic import ValidationError

from slackwater.config.routing import Probe, Routing
from slackwater.endpoints.routing import RouterError, open_router
from slackwater.endpoints.routing.base import percentages
from testkit.http import serve
from tests.endpoints.routing.route53 import ZONE, Zone, record
from tests.endpoints.support import endpoint

HTTP_ROUTE = {"type": "httproute", "site": "texas", "name": "chat", "backends": {"texas": "tx", "virginia": "va"}}
ROUTE53 = HTTP_ROUTE | {"type": "route53", "name": "Chat.example.com", "hosted_zone_id": ZONE}


@pytest.fixture
def route53(monkeypatch, tmp_path):
    """A zone, and a router that calls it."""
    zone = Zone()
    with serve(zone) as server:
        variables = {
            "ENDPOINT_URL_ROUTE_53": server.url,
            "EC2_METADATA_DISABLED": "true",
            "DEFAULT_REGION": "us-east-1",
        }
        variables |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "CONFIG_FILE": str(tmp_path / "none")}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        router = open_router(endpoint(router=ROUTE53), None)
        router.poll_seconds = 0
        assert router._client.meta.endpoint_url == server.url
        yield zone, router


def test_route53_moves_every_type_of_record_at_once_and_restores_the_very_numbers(route53):
    zone, router = route53
    ours = [record(*one, kind) for kind in ("A", "AAAA") for one in (("tx", 255), ("va", 0))]
    zone.records = [*ours, record("spare", 0), record("tx", 9, name="other.example.com.")]
    earlier, snapshot = list(zone.records), json.loads(json.dumps(router.snapshot()))
    for _ in range(2):
        router.set_weights({"texas": 9, "virginia": 1})
    assert (zone.weights(), zone.batches, zone.polls) == ([0, 90, 10, 90, 10, 9], 1, 2)
    router.restore(snapshot)
    assert len(zone.records) == len(earlier)
    assert all(one in zone.records for one in earlier)

    zone.before_change = lambda: [one.update(TTL="20") for one in zone.records]
    router.set_weights({"virginia": 100})
    assert router.weights() == {"texas": 0, "virginia": 100}
    assert {one["TTL"] for one in zone.records} == {"20"}

    zone.records = [record("tx", 0), record("va", 0)]
    assert router.weights() == {"texas": 50, "virginia": 50}


def test_route53_refuses_what_it_cannot_move_safely(route53):
    zone, router = route53
    zone.failing, router.patience_seconds = {"check-va"}, 0
    for records, weights, said in [
        ([record("tx", 1), record("va", 0)], {"virginia": 1}, "health check of virginia fails"),
        ([], {"virginia": 1}, "no weighted records called tx, va"),
        ([record("tx", 1)], {"virginia": 1}, "no weighted A record va"),
        ([record("tx", 1, ttl=300), record("va", 0)], {"virginia": 1}, "TTL of 300s"),
        ([record("tx", 0), record("va", 0), record("old", 0)], {"virginia": 1}, "not in router.backends"),
        ([record("tx", 1), record("va", 0)], {"texas": 0, "virginia": 0}, "at least one site"),
        ([record("tx", 1), record("va", 0)], {"ohio": 1}, "no entry for ohio"),
    ]:
        zone.records = records
        with pytest.raises(RouterError, match=said):
            router.set_weights(weights)
    assert zone.batches == 0
    with pytest.raises(RouterError, match="AWS answered NoSuchHostedZone"):
        open_router(endpoint(router=ROUTE53 | {"hosted_zone_id": "Z9"}), None).weights()


def test_shares_add_up_and_hide_no_site_that_has_traffic():
    rng = random.Random(3)
    for _ in range(500):
        weights = {site: rng.choice([0, 1, 7, 255, 10**6]) for site in "abcde"} | {"f": rng.randint(1, 99)}
        shares = percentages(weights)
        assert sum(shares.values()) == 100
        assert percentages(shares) == shares
        for site, weight in weights.items():
            assert bool(shares[site]) == bool(weight)
            assert abs(shares[site] - 100 * weight / sum(weights.values())) < len(weights)


def test_old_answers_of_name_servers_are_waited_for():
    assert Routing(**ROUTE53, ttl="5m").settle == timedelta(minutes=6)
    assert Routing(**HTTP_ROUTE, propagation="0s").settle == timedelta(0)


@pytest.mark.parametrize(
    ("model", "settings", "said"),
    [
        (Routing, HTTP_ROUTE | {"type": "route53"}, "is needed for Route 53"),
        (Routing, HTTP_ROUTE | {"backends": {"texas": "a", "virginia": "a"}}, "texas's backend too"),
        (Routing, HTTP_ROUTE | {"metrics": {"latency": 'rate(x{a="$site"}[1m])'}}, "with no function"),
        (Routing, HTTP_ROUTE | {"metrics": {"latency": 'x{a="$name"}'}}, "other sites' requests"),
        (Routing, HTTP_ROUTE | {"metrics": {"latency": 'x{a="$bakend"}'}}, "Did you mean 'backend'"),
        (Probe, {"path": "/generate"}, "is needed, unless"),
    ],
)
def test_settings_that_cannot_work_are_refused(model, settings, said):
    with pytest.raises(ValidationError, match=said):
        model(**settings)
