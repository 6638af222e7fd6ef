"""Scaling on real clusters under Airflow's shipped rights, with a real Prometheus and Traefik."""

import json
import time
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pytest
import urllib3

from slackwater.common.times import from_epoch, to_epoch, utcnow
from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Probe
from slackwater.endpoints.autoscaling import store as demand
from slackwater.endpoints.autoscaling import wake
from slackwater.endpoints.autoscaling.request_metrics import read_demand
from slackwater.endpoints.autoscaling.samples import SitePrometheus
from slackwater.endpoints.probe import complete
from slackwater.endpoints.prometheus import MetricsError
from slackwater.kube import DO_NOT_DISRUPT
from slackwater.kube.objects import AUTOSCALER, DEPLOYMENT, INFERENCE_SERVICE, POD
from slackwater_airflow.execution import runtime
from slackwater_airflow.tasks import scaling
from slackwater_airflow.triggers.wake import WakeWatcher
from testkit.projects import MINUTE
from testkit.tools import run, tool, wait_for
from tests.cluster.crds.llmkube import llmkube
from tests.endpoints.autoscaling.worlds import Scaled, office_days
from tests.signals.power.test_prometheus import serving

GATEWAY = {"gateway": {"type": "traefik"}}
TO_ZERO = {"replicas": {"min": 0, "max": 3}, "scaling": {"idle_after": "10m", **GATEWAY}}
ENTRY = {"name": "chat", "home": "texas", "slo": {"p95_ms": 1000}, "gpus": 0, **TO_ZERO}
START = to_epoch(utcnow()) // 60 * 60 - 4 * 3600


@pytest.fixture
def scaled(tmp_path, clusters):
    as_airflow = {name: region.cluster(region.airflow_kubeconfig) for name, region in clusters.items()}
    return lambda entry, now=None, **more: Scaled(tmp_path, as_airflow, entry, now=now, **more)


def test_a_deployment_goes_to_zero_and_serves_again_before_its_forecast_traffic(deploy, scaled):
    chat = deploy(routed=False, gpus=1, load_seconds=2)
    project = scaled(chat.entry(replicas={"min": 0, "max": 3}, scaling=GATEWAY), utcnow().replace(second=0))
    project.has_had(office_days(4)[: 3 * 1440 + 480])
    traffic_at = project.now + 60 * MINUTE

    chat.set("texas", queued=1)
    assert project.decide().action == "drain"
    chat.set("texas", queued=0)
    assert project.after(1).action == "sleep"
    wait_for(lambda: not chat.workload("texas").pods(), "the pod to go")
    assert (project.after(1).action, project.held().booked) == ("hold", 0)
    assert 2 <= project.held().cold_start_seconds < 120

    while (made := project.after(4)).action == "hold":
        pass
    began = time.monotonic()
    assert (made.action, project.held().booked) == ("wake", 1)
    chat.wait_until_ready("texas")
    assert complete(chat.ready("texas")[0].url, Probe(), 30).ok
    assert traffic_at - 40 * MINUTE < project.now + timedelta(seconds=time.monotonic() - began) < traffic_at
    project.decide()
    assert len(project.stored(demand.cold_starts_of)) == 2


def test_an_inference_service_is_changed_and_never_its_deployment(clusters, scaled):
    region = clusters["texas"]
    api, namespace = region.cluster(), region.namespace
    project = scaled(ENTRY | {"namespace": namespace}, utcnow())

    def becomes(replicas):
        wait_for(
            lambda: (api.get(DEPLOYMENT, "chat", namespace) or {}).get("spec", {}).get("replicas") == replicas, "it"
        )
        return api.get(INFERENCE_SERVICE, "chat", namespace)["spec"]["replicas"] == replicas

    with llmkube(region, {"readinessProbe": {"exec": {"command": ["false"]}}}):
        spec = {"modelRef": "chat", "replicas": 2, "disruption": {"protectStartup": False}}
        api.create(INFERENCE_SERVICE, {"metadata": {"name": "chat"}, "spec": spec}, namespace)
        wait_for(lambda: len(api.list(POD, namespace, labels="app=chat")) == 2, "its pods")
        assert project.after(1, requests=1).action == "hold"
        assert all(
            DO_NOT_DISRUPT in pod["metadata"]["annotations"] for pod in api.list(POD, namespace, labels="app=chat")
        )

        assert (project.after(20).action, becomes(0)) == ("sleep", True)
        wake(project.ledger, "chat")
        assert (project.decide().action, becomes(2)) == ("wake", True)

        api.patch(INFERENCE_SERVICE, "chat", {"spec": {"suspend": True}}, namespace)
        assert "suspended" in project.after(1, requests=1).reason
        project.configure(kind="Deployment")
        assert "set by InferenceService chat" in project.after(1).reason
    wait_for(lambda: not api.list(POD, namespace, labels="app=chat"), "its pods to go")


def test_an_autoscaler_is_left_alone(deploy, scaled):
    chat = deploy(routed=False, wait=False)
    api, target = chat.api["texas"], {"apiVersion": "apps/v1", "kind": "Deployment", "name": chat.name}
    autoscaler = {"metadata": {"name": chat.name}, "spec": {"scaleTargetRef": target, "maxReplicas": 3}}
    api.create(AUTOSCALER, autoscaler, chat.namespace)
    try:
        project = scaled(chat.entry(**TO_ZERO), utcnow())
        made = project.after(30)
    finally:
        api.delete(AUTOSCALER, chat.name, chat.namespace)
    assert (made.action, made.reason) == ("leave", f"Its replicas are set by HorizontalPodAutoscaler {chat.name}.")
    assert (chat.workload("texas").size().replicas, project.held().booked) == (1, 1)


def generated_scrapes():
    """Ten minutes of them, 15 seconds apart, with 30 requests a minute. None is a scrape without the series."""
    vllm, llama, sglang = (
        {"namespace": "default", "pod": f"{name}-5d9c7b-x2x7k"} for name in ("chat", "llama", "sglang")
    )
    istio = {"reporter": "source", "destination_service_namespace": "default", "destination_service_name": "meshed"}
    envoy = {"envoy_cluster_name": "httproute/default/routed/rule/0", "envoy_response_code_class": "2"}
    series = [
        ("vllm:request_success_total", vllm, lambda s: (s if s <= 300 else s - 300) / 2),
        ("vllm:request_success_total", vllm | {"pod": "chat-big-5d9c7b-x2x7k"}, lambda s: 100 * s),
        ("vllm:num_requests_waiting", vllm, lambda _: 6),
        ("vllm:e2e_request_latency_seconds_bucket", vllm | {"le": "1.0"}, lambda s: s),
        ("vllm:e2e_request_latency_seconds_bucket", vllm | {"le": "+Inf"}, lambda s: s),
        ("llamacpp:tokens_predicted_total", llama, lambda s: 50 * s if s <= 300 else None),
        ("istio_requests_total", istio | {"response_code": "200"}, lambda s: s / 2),
        ("istio_requests_total", istio | {"response_code": "503"}, lambda s: 7 if s > 300 else None),
        ("istio_requests_total", istio | {"reporter": "destination"}, lambda s: s / 2),
        (
            "istio_requests_total",
            istio | {"reporter": "waypoint", "destination_service_name": "ambient"},
            lambda s: s / 2,
        ),
        ("sglang_num_requests_total", sglang, lambda s: s / 2),
        ("sglang_e2e_request_latency_seconds_bucket", sglang | {"le": "1.0"}, lambda s: s),
        ("sglang_e2e_request_latency_seconds_bucket", sglang | {"le": "+Inf"}, lambda s: s),
        ("envoy_cluster_upstream_rq_xx", envoy, lambda s: s / 2),
        ("traefik_router_requests_total", {"exported_service": "default-front-80@kubernetes"}, lambda s: s / 2),
    ]
    for name, labels, value in series:
        text = ",".join(f"{key}={json.dumps(label)}" for key, label in labels.items())
        yield from (f"{name}{{{text}}} {value(s)} {START + s}\n" for s in range(0, 601, 15) if value(s) is not None)
    yield "# EOF\n"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, gateway):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "history").write_text("".join(generated_scrapes()))
    run(tool("promtool"), "tsdb", "create-blocks-from", "openmetrics", folder / "history", folder / "data")
    with serving(folder, gateway.admin_url.removeprefix("http://")) as url:

        def scraped():
            with suppress(MetricsError):
                return SitePrometheus(url).samples("traefik_config_reloads_total[1m]", int(time.time()))

        wait_for(scraped, "Prometheus to scrape Traefik")
        yield SitePrometheus(url)


def read(prometheus, name, profile=None, **settings):
    endpoint = Endpoint.model_validate(ENTRY | {"name": name, "scaling": settings, "profile": profile})
    return read_demand(endpoint, prometheus, prometheus, START + 120, START + 600)


def test_a_runtime_s_own_metrics_give_its_requests_queue_and_latency_across_a_restart(prometheus):
    reading = read(prometheus, "chat")
    assert [minute.start for minute in reading.minutes] == [from_epoch(START + s) for s in range(120, 600, 60)]
    np.testing.assert_allclose(
        [(m.requests, m.queued, m.p95_ms, m.p99_ms) for m in reading.minutes], [(30, 6, 950, 990)] * 8
    )
    assert (reading.queued, reading.minutes[0].errors) == (6, None)
    assert [minute.p95_ms for minute in read(prometheus, "sglang").minutes] == pytest.approx([950] * 8)


def test_llama_s_tokens_become_requests_and_a_series_that_stops_is_unknown(prometheus):
    speed = {"tokens_per_second": 400, "requests_per_second": 4, "p95_ms": 500, "warmup": "1m"}
    reading = read(prometheus, "llama", {"version": 1, "gpu_memory_gb": 8, "gpu_types": {"H100": speed}})
    assert [minute.requests for minute in reading.minutes] == [30] * 3
    assert read(prometheus, "absent").minutes == read(prometheus, "chat", labels={"pod": 'a"} or {b="'}).minutes == []


def test_each_gateway_s_counters_are_found(prometheus):
    meshed = read(prometheus, "meshed", gateway={"type": "istio"}).minutes
    assert [(minute.requests, minute.errors) for minute in meshed[2:5]] == [(30, 0), (37, 7), (30, 0)]
    own = {"type": "query", "query": 'envoy_cluster_upstream_rq_xx{envoy_response_code_class="2"}'}
    for name, gateway in (
        ("routed", {"type": "envoy"}),
        ("front", {"type": "traefik"}),
        ("ambient", {"type": "istio"}),
        ("any", own),
    ):
        assert [minute.requests for minute in read(prometheus, name, gateway=gateway).minutes] == [30] * 8
    with pytest.raises(MetricsError, match=r"refused a query.*parse error"):
        read(prometheus, "any", gateway={"type": "query", "query": "sum("})


def test_one_request_at_zero_gets_503_and_wakes_it(deploy, scaled, clusters, gateway, prometheus, monkeypatch):
    chat = deploy(replicas={})
    project = scaled(chat.entry(**TO_ZERO | {"scaling": GATEWAY}), metrics=prometheus)
    monkeypatch.setenv("AIRFLOW_CONN_PROMETHEUS", prometheus.url)
    for name, region in clusters.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", region.connection())
    monkeypatch.setattr(runtime, "settings", lambda: project.settings)
    monkeypatch.setattr(scaling, "get_current_context", lambda: {"params": {"endpoint": None}})

    def ask():
        body, host = {"model": chat.model, "messages": []}, {"Host": f"{chat.name}.test"}
        return urllib3.request("POST", f"{gateway.url}/v1/chat/completions", json=body, headers=host, timeout=30).status

    project.has_had([0] * 120)
    watch = WakeWatcher()
    assert (scaling.autoscale_endpoints(), watch.look()[0]) == ({chat.name: "hold"}, [])
    assert wait_for(lambda: (status := ask()) != 404 and status, "the route") == 503
    assert wait_for(lambda: watch.look()[0], "the watcher", timeout=30) == [chat.name]
    assert scaling.autoscale_endpoints() == {chat.name: "wake"}
    chat.wait_until_ready("texas")
    assert [ask() for _ in range(4)] == [200] * 4

    def counted():
        now = int(time.time())
        endpoint = project.ledger.config.fleet.endpoints[0]
        minutes = read_demand(endpoint, None, prometheus, now - 300, now + 60).minutes
        return [round(sum(getattr(minute, name) or 0 for minute in minutes)) for name in ("requests", "errors")]

    wait_for(lambda: counted() == [5, 1], "five requests and one error to be counted", timeout=30)
