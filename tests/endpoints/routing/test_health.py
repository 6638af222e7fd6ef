import random
import time
from datetime import timedelta

from slackwater.endpoints.routing.health import Health, HealthReport, assess, fresh_stress
from slackwater.endpoints.routing.health_server import TRUSTED_SECONDS, HealthServer
from slackwater.kube.energy_signals import EnergySignal
from testkit.projects import T0
from tests.endpoints.support import endpoint

SITES = ("texas", "virginia", "ohio")
STRESS = {"texas": True, "virginia": False}
PEERS = {"virginia": HealthReport(site="virginia", stressed=False, endpoints={"chat": Health(serving=True)})}


def statuses(stress=STRESS, ready=1, peers=PEERS, observe=False, **changes):
    report = assess("texas", stress, {"chat": ready}, peers, [endpoint(**changes)], observe=observe)
    return report.status, report.endpoints["chat"].status


def test_a_stressed_site_steps_back_only_for_one_that_is_known_to_stand_in():
    assert statuses() == ("degraded", "degraded")
    assert statuses(ready=0) == ("degraded", "down")
    for doubt in (
        {"observe": True},
        {"stress": {"virginia": False}},
        {"stress": {"texas": True}},
        {"peers": {}},
        {"peers": {"virginia": None}},
        {
            "peers": {
                "virginia": HealthReport(site="virginia", stressed=False, endpoints={"chat": Health(status="down")})
            }
        },
        {"sites": []},
        {"moving": {"local_data": True}},
    ):
        assert statuses(**doubt) == ("ok", "ok"), doubt


def test_with_no_endpoints_the_signals_alone_decide():
    assert assess("texas", STRESS, {}, {}, []).status == "degraded"
    assert assess("texas", STRESS | {"virginia": True}, {}, {}, []).status == "ok"
    assert assess("texas", STRESS, {}, {"virginia": None}, []).status == "ok"


def test_every_endpoint_keeps_a_site_even_when_the_clusters_disagree_about_the_grid():
    rng, degraded = random.Random(5), 0
    for _ in range(400):
        endpoints = [endpoint(name=name, sites=rng.sample(SITES, 2)) for name in ("a", "b")]
        views = {site: {other: rng.random() < 0.5 for other in SITES if rng.random() < 0.9} for site in SITES}
        ready = {site: {one.name: rng.choice([0, 1, 1]) for one in endpoints} for site in SITES}
        reports = {}
        for site in SITES * 2:
            here = [one for one in endpoints if site in one.allowed_sites]
            reports[site] = assess(site, views[site], ready[site], dict(reports), here)
        degraded += any(report.status == "degraded" for report in reports.values())
        for one in endpoints:
            warm = [reports[site] for site in one.allowed_sites if ready[site][one.name]]
            assert not warm or any(report.status == report.endpoints[one.name].status == "ok" for report in warm)
    assert degraded > 40


def test_stale_and_unknown_levels_are_left_out():
    signals = {
        "texas": EnergySignal(stress_level="high", expires_at=T0),
        "ohio": EnergySignal(timestamp=T0),
        "us-1": EnergySignal(site="US_1", stress_level="medium", timestamp=T0),
        "by-hand": EnergySignal(stress_level="high", timestamp=T0 - timedelta(hours=1)),
    }
    assert fresh_stress(signals, T0) == {"US_1": False, "by-hand": True}


def test_a_report_that_cannot_be_renewed_stops_degrading_the_site():
    server = HealthServer(lambda: assess("texas", STRESS, {"chat": 1}, PEERS, [endpoint()]))
    old = server.report(time.monotonic() + TRUSTED_SECONDS + 1)
    assert (old.status, old.stressed, old.endpoints["chat"].status) == ("ok", None, "ok")
    assert server.report(0).status == "degraded"
