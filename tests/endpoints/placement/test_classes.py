import pytest

from slackwater.config import Fleet
from slackwater.endpoints.placement.classes import classify, forbidden
from tests.endpoints.watching import endpoint, three_sites

AMERICAN = {"texas": {"timezone": "America/Chicago"}, "virginia": {"timezone": "America/New_York"}}


def fleet_with(entry, **sites):
    fleet = Fleet.model_validate({"version": 1, "sites": three_sites(**sites), "endpoints": [entry]})
    return fleet, fleet.endpoints[0]


def profile(p95_ms):
    figures = {"tokens_per_second": 100, "p95_ms": p95_ms, "warmup": "1m"}
    return {"version": 1, "gpu_memory_gb": 10, "gpu_types": {"H100": figures}}


@pytest.mark.parametrize(
    ("changes", "expected", "because"),
    [
        ({}, "safe", "stateless"),
        ({"profile": profile(500)}, "safe", "stateless"),
        ({"moving": {"stateful": True}}, "risky", "stateful"),
        ({"moving": {"data_gravity": "large", "data_gb": 500}}, "risky", "500 GB"),
        ({"slo": {"p95_ms": 120}}, "risky", "takes 30 of its 120 ms"),
        ({"slo": {"p95_ms": 90}}, "risky", "tight: 90 ms"),
        ({"profile": profile(900)}, "risky", "930 of its 1000 ms"),
        ({"moving": {"local_data": True, "stateful": True}}, "impossible", "local data"),
        ({"moving": {"data_gravity": "large"}}, "impossible", "local data"),
        ({"moving": {"tolerant": False}}, "impossible", "tolerant"),
        ({"sites": []}, "impossible", "no other site"),
        ({"router": None}, "impossible", "no router"),
        ({"profile": profile(990)}, "impossible", "1020 ms at p95"),
    ],
)
def test_each_class_has_its_reason(changes, expected, because):
    found = classify(*fleet_with(endpoint() | changes, **AMERICAN))
    assert found.move_class == expected
    assert because in found.reason


@pytest.mark.parametrize(
    ("slo_ms", "sites", "because"),
    [
        (99, AMERICAN, None),
        (99, AMERICAN | {"virginia": {"continent": "europe"}}, "is in europe"),
        (100, AMERICAN | {"virginia": {"continent": "europe"}}, None),
        (99, AMERICAN | {"virginia": {}}, "that of virginia is not known"),
        (30, AMERICAN, "alone takes 30 ms"),
        (1000, {"texas": {"rtt_ms": {}}}, "round trip from its users to virginia is not known"),
    ],
)
def test_the_slo_and_the_continent_are_hard_rules_and_unknown_is_not_allowed(slo_ms, sites, because):
    fleet, chat = fleet_with(endpoint(slo={"p95_ms": slo_ms}), **sites)
    cause = forbidden(fleet, chat, "virginia")
    assert because in cause if because else cause is None
    assert forbidden(fleet, chat, "texas") is None
    assert "not among the sites" in forbidden(fleet, chat, "california")
