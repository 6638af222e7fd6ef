"""Canary analysis, on test servers in this process. tests/cluster/serving has it on a real Prometheus."""

import threading
import time
from contextlib import ExitStack

import pytest

from slackwater.endpoints.canary import judge, prober
from slackwater.kube.api import ClusterError
from testkit.http import Response, serve
from tests.cluster.serving.server import running
from tests.endpoints.support import replica, watch


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(running(**{"metrics": "llamacpp"} | settings))


def test_an_idle_canary_is_probed_and_passes_once_the_hold_is_over(start):
    servers, began = [start(api_key="k"), start(api_key="k")], time.monotonic()
    found = watch(servers, hold_seconds=0.7, api_key="k", rtt_ms=30)
    assert (found.verdict, found.source, found.error_rate) == ("pass", "probes", 0)
    assert found.p95_ms > 35
    seconds, counts = time.monotonic() - began, [server.statuses["2xx"] for server in servers]
    assert seconds >= 0.7
    assert min(counts) >= 10
    assert sum(counts) <= 200 * seconds


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"error_rate": 1}, "pod-1: HTTP 500: The engine failed"),
        ({"serve_after_seconds": 600}, "HTTP 503: Loading model"),
        ({"empty": True}, "no content"),
    ],
)
def test_one_replica_that_does_not_serve_fails_the_canary_without_waiting_for_the_hold(start, settings, said):
    found = watch([start(), start(**settings)], hold_seconds=600)
    assert found.verdict == "fail"
    assert said in found.reason


def test_a_slow_replica_counts_for_its_share_although_it_answers_less_often(start):
    found = watch([start(), start(), start(latency_ms=150)], slo={"p95_ms": 100}, canary={"confidence": 0.99})
    assert found.verdict == "fail"
    assert "p95" in found.reason


def test_a_canary_that_goes_bad_during_the_hold_fails(start):
    server = start()
    threading.Timer(0.5, server.settings.update, kwargs={"error_rate": 1}).start()
    assert watch([server], hold_seconds=600).verdict == "fail"


def test_a_dead_replica_fails_it_before_the_judge_has_enough_requests(start, monkeypatch):
    monkeypatch.setattr(prober, "DEAD_SECONDS", 0)
    monkeypatch.setattr(judge, "FAIL_REQUESTS", 10_000)
    found = watch([start(error_rate=1)], canary={"min_requests": 10_000})
    assert found.verdict == "fail"
    assert found.reason.startswith("pod-0 is ready, but failed its last")


def test_silence_never_promotes(start):
    found = watch([start(), start(latency_ms=5000)], timeout=0.4)
    assert found.verdict == "inconclusive"


def test_with_no_ready_replica_it_fails_at_once(start):
    found = watch([], replicas=lambda: [replica("pod", start().url, ready=False)])
    assert (found.verdict, found.reason, found.requests) == ("fail", "No replica is ready.", 0)


def test_it_does_not_pass_while_the_pods_cannot_be_listed(start):
    answers = [[replica("pod", start().url)]]

    def replicas():
        if answers:
            return answers.pop()
        raise ClusterError("The cluster did not answer")

    assert watch([], replicas=replicas, timeout=0.6).verdict == "inconclusive"


@pytest.mark.parametrize("reply", [Response(status=502), Response("<html>"), Response({"data": {"result": 3}})])
def test_probes_stand_in_for_a_broken_prometheus_and_say_so(start, reply):
    with serve(lambda request: reply) as prometheus:
        found = watch([start(metrics="vllm")], prometheus_url=prometheus.url, idle_after=0.1)
    assert (found.verdict, found.source) == ("pass", "probes")
    assert "Prometheus could not be read" in found.reason


def test_prometheus_is_not_waited_for_where_the_runtime_has_no_histogram(start):
    with serve() as prometheus:
        assert watch([start()], prometheus_url=prometheus.url).verdict == "pass"
    assert prometheus.requests == []
