"""Watching a site that has been given traffic, until it has clearly kept its SLO or clearly broken it."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.judge import judge, suspicion
from slackwater.endpoints.canary.prober import Prober
from slackwater.endpoints.canary.traffic import RUNTIMES, LiveTraffic
from slackwater.endpoints.canary.verdict import CanaryVerdict, Judgement
from slackwater.endpoints.probe import own_metrics
from slackwater.endpoints.workload import Replica
from slackwater.kube.api import ClusterError

log = logging.getLogger(__name__)

RECENT_SECONDS = 60
"""The latest requests are also judged alone, or a long good start would hide a late fault."""
_EMPTY_POLLS = 3
_LOG_SECONDS = 30


def watch_canary(
    endpoint: Endpoint,
    replicas: Callable[[], list[Replica]],
    canary: Canary,
    *,
    rtt_ms: float,
    prometheus_url: str | None,
    api_key: str | None = None,
    hold_seconds: float = 0,
    site: str | None = None,
) -> Judgement:
    """Judge requests from now on. Fails as soon as that is certain, and passes only after `hold_seconds`.

    `site` is the one that is judged. Without it, the router's `metrics` cannot be used.
    """
    began = logged = time.monotonic()
    deadline = began + hold_seconds + canary.timeout.total_seconds()
    traffic = LiveTraffic(prometheus_url, endpoint, canary, site) if prometheus_url else None
    with Prober(endpoint, canary, api_key) as prober:
        analysis = _Analysis(endpoint, canary, rtt_ms, replicas, prober, traffic, began)
        while True:
            found, now = analysis.poll(), time.monotonic()
            if found.verdict == "fail" or (found.verdict == "pass" and now >= began + hold_seconds) or now >= deadline:
                return found
            if now - logged >= _LOG_SECONDS:
                log.info("After %.0fs: %s", now - began, found.reason)
                logged = now
            time.sleep(min(canary.interval.total_seconds(), deadline - now))


@dataclass
class _Analysis:
    endpoint: Endpoint
    canary: Canary
    rtt_ms: float
    replicas: Callable[[], list[Replica]]
    prober: Prober
    traffic: LiveTraffic | None
    began: float
    pods: set[str] = field(default_factory=set)
    """Every pod seen so far. The requests of a pod that has gone still count."""
    empty_polls: int = 0
    exports: bool | None = None
    """Whether the runtime has a histogram of latencies."""

    def poll(self) -> Judgement:
        unlisted = self._find_replicas()
        sources: dict[str, Prober | LiveTraffic] = {"probes": self.prober}
        if self.traffic and self.pods and self._has_histogram():
            self.traffic.read(self.pods, self.prober.sent)
            sources = {"prometheus": self.traffic, **sources}
        recently = time.monotonic() - RECENT_SECONDS
        views = [(name, one.evidence(since)) for name, one in sources.items() for since in (0, recently)]
        for source, evidence in views:
            if (found := self._judge(evidence, source)).verdict == "fail":
                error = found.error_rate and self.prober.last_error()
                return _amended(found, "fail", f"{found.reason} Last failed probe, {error}.") if error else found
        found = self._judge_best_source(views[0][1] if len(sources) > 1 else None)
        if self.empty_polls:
            return _amended(
                found, "fail" if self.empty_polls >= _EMPTY_POLLS else "inconclusive", "No replica is ready."
            )
        if dead := self.prober.dead_replica():
            return _amended(found, "fail", f"{dead}. Last failed probe, {self.prober.last_error()}.")
        doubts = [(source, self._suspicion(evidence)) for source, evidence in views]
        if any(doubt for source, doubt in doubts if source == "probes"):
            self.prober.full_rate = True
        against = (f"by {source}, {doubt}" for source, doubt in doubts if doubt)
        if found.verdict == "pass" and (doubt := unlisted or self.prober.doubt() or next(against, None)):
            return _amended(found, "inconclusive", f"Most requests keep the SLO, but {doubt}.")
        return found

    def _judge_best_source(self, real: LatencyEvidence | None) -> Judgement:
        """Judge by real requests where they are enough, and by probes otherwise."""
        probes, traffic = self.prober.evidence(), self.traffic
        if real is None or traffic is None:
            self.prober.full_rate = True
            return self._judge(probes, "probes")
        if why := self._why_probes(real, traffic):
            self.prober.full_rate = True
            found = self._judge(probes, "probes")
            return _amended(found, found.verdict, f"{found.reason} {traffic.problem or why}")
        self.prober.full_rate = bool(real.timed and not real.attempts)
        if self.prober.full_rate:
            real = replace(real, attempts=probes.attempts, errors=probes.errors)
        found = self._judge(real, "prometheus")
        return _amended(found, "inconclusive", traffic.problem) if traffic.problem else found

    def _why_probes(self, real: LatencyEvidence, traffic: LiveTraffic) -> str | None:
        if real.edges_ms and real.edges_ms[0] > self.endpoint.slo.p95_ms - self.rtt_ms:
            return "The histogram has no bucket within the SLO."
        since = time.monotonic() - self.canary.idle_after.total_seconds()
        if since >= self.began and traffic.evidence(since).timed < self.canary.min_requests:
            return "Prometheus shows too little traffic."
        return None

    def _find_replicas(self) -> str | None:
        """Refresh the replicas to probe. If they cannot be listed, keeps the old ones and returns the reason."""
        try:
            found = self.replicas()
        except ClusterError as error:
            return f"its pods could not be listed ({error})"
        self.prober.replicas = [replica for replica in found if replica.ready and replica.url]
        self.pods.update(replica.name for replica in found)
        self.empty_polls = 0 if self.prober.replicas else self.empty_polls + 1
        return None

    def _has_histogram(self) -> bool:
        """Ask a pod, since Prometheus may not have scraped it yet. With no reply, assume that it has a histogram."""
        if self.traffic and self.traffic.gateway:
            return True
        for replica in self.prober.replicas[:1] if self.exports is None else ():
            if (samples := own_metrics(replica.url or "")) is not None:
                # These runtimes may list a histogram only after its first request. llama.cpp never has one.
                self.exports = any(name.startswith(RUNTIMES) for name, _ in samples)
        return self.exports is not False

    def _judge(self, evidence: LatencyEvidence, source: str) -> Judgement:
        return judge(evidence, self.endpoint.slo, self.canary, rtt_ms=self.rtt_ms, source=source)

    def _suspicion(self, evidence: LatencyEvidence) -> str | None:
        return suspicion(evidence, self.endpoint.slo, self.canary, rtt_ms=self.rtt_ms)


def _amended(found: Judgement, verdict: CanaryVerdict, reason: str) -> Judgement:
    return found.model_copy(update={"verdict": verdict, "reason": reason})
