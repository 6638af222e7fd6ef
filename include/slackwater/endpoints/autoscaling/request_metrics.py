"""An endpoint's requests, queue and latency by the minute, from its runtime's metrics and its gateway's."""

import math
import re
from typing import NamedTuple

import numpy as np

from slackwater.common.times import from_epoch
from slackwater.config.endpoints import Endpoint
from slackwater.config.scaling import Gateway
from slackwater.endpoints.autoscaling.demand import MINUTE, Floats, Ints
from slackwater.endpoints.autoscaling.records import TrafficMinute
from slackwater.endpoints.autoscaling.samples import (
    LONGEST_SCRAPE,
    SampleSeries,
    SitePrometheus,
    increases,
    matchers,
    means,
)
from slackwater.endpoints.probe import IN_FLIGHT_GAUGES

_COUNTERS = (
    "vllm:request_success_total",
    "tgi_request_count",
    "sglang:num_requests_total",
    "sglang_num_requests_total",
)
_TOKENS = "llamacpp:tokens_predicted_total", "llamacpp:prompt_tokens_total"
"""llama.cpp counts no requests."""
_RUNNING, _WAITING = zip(*IN_FLIGHT_GAUGES, ("sglang_num_running_reqs", "sglang_num_queue_reqs"), strict=True)
_STATUSES = "http_requests_total"
_LATENCIES = (
    "vllm:e2e_request_latency_seconds",
    "tgi_request_duration",
    "sglang:e2e_request_latency_seconds",
    "sglang_e2e_request_latency_seconds",
)
_STATUS_LABELS = ("code", "status", "response_code", "envoy_response_code_class")
_GATEWAYS = {
    "traefik": ("traefik_router_requests_total", "traefik_router_request_duration_seconds", 1000),
    "istio": ("istio_requests_total", "istio_request_duration_milliseconds", 1),
    "envoy": ("envoy_cluster_upstream_rq_xx", "envoy_cluster_upstream_rq_time", 1),
}
"""A counter, a histogram and its unit in ms. Traefik's counters by service miss the requests that find no pod."""
_FRESH_SECONDS = 70


class TrafficReading(NamedTuple):
    minutes: list[TrafficMinute]
    """Complete minutes that have any data."""
    queued: float = 0
    """Queued requests at the last scrape."""
    busy: bool = False
    """Whether a request was running at the last scrape, or has come since the last whole minute."""


class _Queries(NamedTuple):
    counters: list[str]
    """Alternative queries. The first that returns any series is used."""
    buckets: list[str]
    ms_per_unit: float = 1000


def read_demand(
    endpoint: Endpoint, runtime: SitePrometheus | None, gateway: SitePrometheus | None, since: int, now: int
) -> TrafficReading:
    """Read traffic from the minute that contains `since` until `now`. Raises `MetricsError`."""
    edges = np.append(np.arange(since - since % MINUTE, now + 1, MINUTE), now + 1)
    pods = _pods(endpoint)
    running_names = [*_RUNNING, *(endpoint.probe.in_flight_gauges or ())]
    names = [*_COUNTERS, *_TOKENS, _STATUSES, *running_names, *_WAITING]
    query = f"{{{matchers({'__name__': '|'.join(names)})},{pods}}}[{_span(edges)}]"
    own = runtime.samples(query, now) if runtime else []
    running, waiting = _named(own, *running_names), _named(own, *_WAITING)
    requests, queued = _served(endpoint, own, edges), means(waiting, edges)
    requests = np.where(means(running + waiting, edges) > 0, np.fmax(requests, 1), requests)
    errors = _errors(_named(own, _STATUSES), edges)
    latency = _latency(runtime if own else None, [f"{name}_bucket{{{pods}}}" for name in _LATENCIES], 1000, edges)
    if settings := endpoint.scaling and endpoint.scaling.gateway:
        queries = _gateway_queries(endpoint, settings, edges)
        counters = _first_found(gateway, queries.counters, now)
        arrived = increases(counters, edges)
        # Idle replicas alone do not show that the gateway would be heard once they are gone.
        requests = np.where(np.isnan(arrived) & (requests == 0), np.nan, np.fmax(requests, arrived))
        errors = _or_else(_errors(counters, edges), errors)
        latency = _or_else(
            _latency(gateway if counters else None, queries.buckets, queries.ms_per_unit, edges), latency
        )
    rows = zip(edges.tolist(), np.vstack([requests, queued, errors, latency]).T[:-1].tolist(), strict=False)
    minutes = [TrafficMinute(from_epoch(at), *(None if math.isnan(one) else one for one in row)) for at, row in rows]
    known = [minute for minute in minutes if any(figure is not None for figure in minute[1:])]
    return TrafficReading(known, _latest(waiting, now), bool(requests[-1] > 0 or _latest(running, now)))


def was_called(endpoint: Endpoint, settings: Gateway, gateway: SitePrometheus, now: int) -> bool:
    """Whether the gateway has counted a request in the last minute."""
    edges = np.array([now - MINUTE, now + 1])
    counters = _first_found(gateway, _gateway_queries(endpoint, settings, edges).counters, now)
    return bool(increases(counters, edges)[0] > 0)


def _span(edges: Ints) -> str:
    return f"{edges[-1] - edges[0] + LONGEST_SCRAPE}s"


def _pods(endpoint: Endpoint) -> str:
    usual = {"namespace": _literal(endpoint.namespace), "pod": f"{_literal(endpoint.name)}-[a-z0-9]+-[a-z0-9]{{5}}"}
    return matchers((endpoint.scaling and endpoint.scaling.labels) or usual)


def _literal(name: str) -> str:
    return re.escape(name).replace("\\-", "-")


def _named(found: list[SampleSeries], *names: str) -> list[SampleSeries]:
    return [series for series in found if series.labels.get("__name__") in names]


def _served(endpoint: Endpoint, own: list[SampleSeries], edges: Ints) -> Floats:
    """Requests per interval. A runtime with no request counter has them estimated from tokens and the profile."""
    if counters := _named(own, *_COUNTERS):
        return increases(counters, edges)
    measured = endpoint.profile.gpu_types.values() if endpoint.profile else ()
    sizes = (one.tokens_per_second / one.requests_per_second for one in measured if one.requests_per_second)
    written, read = (increases(_named(own, name), edges) for name in _TOKENS)
    tokens = np.where(written > 0, written, read)
    return np.where(tokens > 0, np.maximum(tokens / next(sizes, math.inf), 1), tokens)


def _errors(counters: list[SampleSeries], edges: Ints) -> Floats:
    coded = [(one, code) for one in counters if (code := next(filter(None, map(one.labels.get, _STATUS_LABELS)), ""))]
    return increases([one for one, _ in coded], edges, (one for one, code in coded if code.startswith("5")))


def _latency(metrics: SitePrometheus | None, buckets: list[str], ms_per_unit: float, edges: Ints) -> Floats:
    """A row for p95 and one for p99, each over the two minutes that end with its own."""
    rows = np.full((2, len(edges) - 1), np.nan)
    if metrics and buckets:
        rates = " or ".join(f"rate({one}[2m])" for one in buckets)
        for row, quantile in zip(rows, (0.95, 0.99), strict=True):
            query = f"histogram_quantile({quantile}, sum by (le) ({rates}))[{_span(edges)}:1m]"
            row[:] = ms_per_unit * means(metrics.samples(query, int(edges[-1] - 1)), edges)
    return rows


def _or_else(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)


def _latest(gauges: list[SampleSeries], now: int) -> float:
    return float(sum(series.values[-1] for series in gauges if now - series.times[-1] <= _FRESH_SECONDS))


def _first_found(metrics: SitePrometheus | None, queries: list[str], now: int) -> list[SampleSeries]:
    return next(filter(None, (metrics.samples(query, now) for query in queries)), []) if metrics else []


def _gateway_queries(endpoint: Endpoint, settings: Gateway, edges: Ints) -> _Queries:
    span, router = _span(edges), endpoint.router
    if settings.type == "query":
        return _Queries([f"({settings.query}\n)[{span}:5s]"], [])
    backends = [name.partition(".")[0] for name in router.backends.values()] if router else []
    services = "|".join(map(_literal, dict.fromkeys([endpoint.name.replace(".", "-"), *backends])))
    namespace = _literal((router and router.namespace) or endpoint.namespace)
    route = router.name if router and router.type == "httproute" else endpoint.name
    if settings.type == "istio":
        usual = {"destination_service_namespace": _literal(endpoint.namespace), "destination_service_name": services}
        service_labels = {"destination_service": settings.match} if settings.match else usual
        choices = [{"reporter": "source|waypoint"} | service_labels]  # Sidecars and gateways, or an ambient mesh.
    elif settings.type == "envoy":
        choices = [{"envoy_cluster_name": settings.match or f"httproute/{namespace}/{_literal(route)}/rule/.*"}]
    else:
        by_route = f"httproute-{namespace}-{_literal(route.replace('.', '-'))}-gw-.*"
        service = settings.match or f"{by_route}|{namespace}-({services})-[a-z0-9]+(@kubernetes(crd)?)?"
        choices = [{"service": service}, {"exported_service": service}]  # Where the scrape has a `service` of its own.
    (counter, histogram, ms_per_unit), labels = _GATEWAYS[settings.type], list(map(matchers, choices))
    counters = [f"{counter}{{{one}}}[{span}]" for one in labels]
    return _Queries(counters, [f"{histogram}_bucket{{{one}}}" for one in labels], ms_per_unit)
