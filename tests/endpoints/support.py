"""Endpoints, replicas and quick canary settings."""

from datetime import timedelta

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.analysis import watch_canary
from slackwater.endpoints.workload import Replica

QUICK = {"min_requests": 20, "confidence": 0.8, "rare_margin": 0.1, "probes_per_second": 200, "probes_per_replica": 4}


def endpoint(**changes):
    usual = {"name": "chat", "kind": "Deployment", "home": "texas", "sites": ["virginia"], "slo": {"p95_ms": 5000}}
    return Endpoint.model_validate(usual | changes)


def replica(name, url, ready=True):
    return Replica(name, "node", url, ready, False, {})


def watch(servers, *, replicas=None, slo=None, router=None, canary=None, timeout=60, idle_after=60, **options):
    """Durations are in seconds, and may be shorter than a file allows. The servers are pod-0, pod-1 and so on."""
    spans = {"interval": 0.05, "timeout": timeout, "idle_after": idle_after}
    settings = Canary(**QUICK | (canary or {})).model_copy(update={k: timedelta(seconds=v) for k, v in spans.items()})
    pods = [replica(f"pod-{number}", server.url) for number, server in enumerate(servers)]
    judged = endpoint(router=router, **{"slo": slo} if slo else {})
    return watch_canary(judged, replicas or (lambda: pods), settings, **{"rtt_ms": 0, "prometheus_url": None} | options)
