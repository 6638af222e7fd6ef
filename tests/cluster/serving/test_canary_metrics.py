"""The canary watch on a real Prometheus, which scrapes test servers in this process and a real Traefik."""

import math
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from slackwater.config.routing import Canary
from slackwater.endpoints.canary.traffic import LiveTraffic
from testkit.tools import wait_for
from tests.cluster.serving.load import Load
from tests.cluster.serving.prometheus import prometheus
from tests.cluster.serving.server import DEFAULTS, running
from tests.endpoints.support import endpoint, watch

FEW_PROBES = {"probes_per_second": 0.5}
"""Probes see a fault too, and at full rate they may prove it before the next scrape does."""


@pytest.fixture(scope="module")
def scraped(gateway, tmp_path_factory):
    """The canary is pod-0, which two jobs scrape. The others are not the canary, and fail every request."""
    with ExitStack() as stack:
        canary, other = stack.enter_context(running()), stack.enter_context(running(error_rate=1))
        pod = {"namespace": "default", "pod": "pod-0"}
        targets = [(canary.url, pod), (canary.url, pod | {"job": "again"}), (gateway.admin_url, {})]
        targets += [(other.url, pod | {"pod": "pod-00"}), (other.url, pod | {"namespace": "other"})]
        url = stack.enter_context(prometheus(tmp_path_factory.mktemp("prometheus"), targets))
        stack.enter_context(Load(other.url, rate=20, workers=1))
        yield SimpleNamespace(url=url, canary=canary)


@pytest.fixture
def canary(scraped):
    scraped.canary.settings = DEFAULTS | {"stream_ms": 20}
    return scraped.canary


def record(server, count, seconds=0.01):
    for _ in range(count):
        server.count("2xx", seconds)


def caught_up(url):
    """A reader that has seen two fresh scrapes, so that it misses nothing from now on."""
    traffic = LiveTraffic(url, endpoint(), Canary(), None)
    wait_for(lambda: traffic.read(["pod-0"], []) or traffic.evidence().edges_ms, "two scrapes")
    return traffic


def test_real_traffic_is_judged_with_hardly_a_probe(scraped, canary):
    before = canary.statuses.get("2xx", 0)
    with Load(canary.url, rate=80) as load:
        found = watch([canary], prometheus_url=scraped.url)
    assert (found.verdict, found.source, found.error_rate) == ("pass", "prometheus", 0)
    assert found.requests <= load.requests
    assert canary.statuses["2xx"] - before - load.requests <= 8


def test_slow_traffic_and_errors_each_fail_it(scraped, canary):
    for settings, said in (({"latency_ms": 520}, "p95 is"), ({"latency_ms": 5, "error_rate": 0.3}, "error rate is")):
        canary.settings |= settings
        with Load(canary.url, rate=80, workers=20):
            found = watch([canary], prometheus_url=scraped.url, slo={"p95_ms": 500}, canary=FEW_PROBES)
        assert (found.verdict, found.source) == ("fail", "prometheus")
        assert said in found.reason


def test_a_canary_whose_traffic_stopped_is_neither_promoted_on_old_requests_nor_rolled_back_for_being_idle(
    scraped, canary
):
    record(canary, 5000)
    caught_up(scraped.url)
    silent = watch([canary], prometheus_url=scraped.url, timeout=1)
    assert silent.verdict == "inconclusive"
    assert silent.requests <= 1

    probed = watch([canary], prometheus_url=scraped.url, idle_after=0.5)
    assert (probed.verdict, probed.source) == ("pass", "probes")
    assert "too little traffic" in probed.reason


def test_requests_are_counted_once_and_across_a_restart(scraped, canary):
    traffic = caught_up(scraped.url)

    def counted(count):
        wait_for(lambda: traffic.read(["pod-0"], []) or traffic.evidence().timed >= count, f"{count} requests")
        return traffic.evidence()

    record(canary, 50)
    assert counted(50).timed == 50
    with canary.turn:
        canary.reset_counters()
        record(canary, 7, seconds=3)
        canary.count("5xx")
    found = counted(57)
    assert (found.timed, found.surely_over(2500), found.attempts, found.errors) == (57, 7, 58, 1)

    with canary.turn:
        canary.buckets[0.3] = math.nan
        record(canary, 1000)
    time.sleep(1.2)
    assert counted(57).timed == 57
    canary.reset_counters()


def test_a_gateways_metrics_judge_one_site_of_a_runtime_that_has_none(scraped, deploy):
    chat = deploy(replicas={"texas": 1, "virginia": 1}, metrics="none")
    service = '{service="$namespace-$backend-http-8080@kubernetesgateway"}'.replace("$namespace", chat.namespace)
    metrics = {
        "latency": f"traefik_service_request_duration_seconds_bucket{service}",
        "requests": f"traefik_service_requests_total{service}",
    }
    router = chat.entry()["router"] | {"metrics": metrics}

    def judged(site, **options):
        options |= {"router": router, "site": site, "prometheus_url": scraped.url}
        return watch([], replicas=lambda: chat.ready(site), **options)

    with chat.load(rate=80, workers=12):
        found = judged("texas")
        assert (found.verdict, found.source) == ("pass", "prometheus"), found
        chat.set("texas", error_rate=0.5)
        found = judged("texas", hold_seconds=30, canary=FEW_PROBES)
        assert (found.verdict, found.source) == ("fail", "prometheus"), found
        found = judged("virginia", timeout=0.5)
        assert (found.verdict, found.requests) == ("inconclusive", 0)
