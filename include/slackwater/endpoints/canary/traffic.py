"""Real requests to one site, as Prometheus has counted them since a certain moment.

It reads raw samples and takes their differences. `rate` and `increase` would reach back before that moment, and would
make up requests by extrapolation.
"""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from string import Template

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.prober import SentProbe
from slackwater.endpoints.prometheus import MALFORMED, MetricsError, ask

RUNTIMES = ("vllm:", "sglang:", "sglang_", "tgi_")
"""The metric prefixes of the runtimes that export a latency histogram."""
_HISTOGRAMS = (
    "vllm:e2e_request_latency_seconds_bucket",
    "sglang:e2e_request_latency_seconds_bucket",
    "sglang_e2e_request_latency_seconds_bucket",
    "tgi_request_duration_bucket",
)
_COUNTERS = ("http_requests_total", "tgi_request_success", "tgi_request_failure")
_TIMEOUT_SECONDS = 5
_OVERLAP_SECONDS = 90
"""A sample bears the time at which its scrape began, and may arrive much later."""

_Labels = frozenset[tuple[str, str]]
_Values = dict[_Labels, float]


@dataclass(slots=True)
class _Interval:
    """What one target counted between two scrapes."""

    ended: float
    buckets: dict[float, float] = field(default_factory=lambda: defaultdict(float))
    attempts: float = 0
    errors: float = 0

    def leave_out(self, ms: float) -> None:
        """Subtract one probe. The server times it a little shorter, so it may be in a lower bucket."""
        self.attempts = max(self.attempts - 1, self.errors)
        edges = sorted(self.buckets)
        reached = self.buckets[next(edge for edge in edges if edge >= ms)] if math.inf in edges else 0
        for edge in edges if reached >= 1 else ():
            self.buckets[edge] -= self.buckets[edge] >= reached


class LiveTraffic:
    """Accumulates a site's real requests. Times are from `time.monotonic`, so clock skew does not matter."""

    def __init__(self, url: str, endpoint: Endpoint, canary: Canary, site: str | None) -> None:
        self.problem: str | None = None
        """Why the last reading failed, as a sentence."""
        self.gateway = endpoint.router.metrics if endpoint.router and site else None
        self._url, self._endpoint, self._canary, self._site = url, endpoint, canary, site
        self._since = self._read_at = time.monotonic()
        self._clock_offset: float | None = None
        self._latest: dict[tuple[str, ...], tuple[float, _Values]] = {}
        self._scraper_of: dict[str, tuple[str, ...]] = {}
        self._intervals: list[_Interval] = []

    def read(self, pods: Collection[str], probes: Sequence[SentProbe]) -> None:
        began = time.monotonic()
        try:
            for selector in self._selectors(pods):
                for target, moment, values in self._scrapes(selector):
                    self._take(target, moment, values, probes)
        except MetricsError as error:
            self.problem = str(error)
        except MALFORMED:
            self.problem = str(MetricsError())
        else:
            self.problem, self._read_at = None, began

    def evidence(self, since: float = 0) -> LatencyEvidence:
        intervals = [one for one in self._intervals if one.ended >= since]
        histograms = [one.buckets for one in intervals if one.buckets]
        edges = set.intersection(*map(set, histograms)) if histograms else set()
        buckets = {edge: sum(one[edge] for one in histograms) for edge in edges}
        return LatencyEvidence.of_histogram(
            buckets, sum(one.attempts for one in intervals), sum(one.errors for one in intervals)
        )

    def _selectors(self, pods: Iterable[str]) -> list[str]:
        endpoint, canary = self._endpoint, self._canary
        values = {"name": endpoint.name, "namespace": endpoint.namespace, "site": self._site or ""}
        values["pods"] = "|".join(pod.replace(".", r"\.") for pod in sorted(pods))
        if self.gateway and endpoint.router:
            values["backend"] = endpoint.router.backends.get(values["site"], values["site"])
            templates = [one for one in (self.gateway.latency, self.gateway.requests) if one]
        else:
            names = "|".join((*_HISTOGRAMS, *_COUNTERS))
            templates = [f'{{__name__=~"{names}",{canary.namespace_label}="$namespace",{canary.pod_label}=~"$pods"}}']
        quoted = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in values.items()}
        return [Template(one).safe_substitute(quoted) for one in templates]

    def _scrapes(self, selector: str) -> Iterator[tuple[tuple[str, ...], float, _Values]]:
        """Each scrape's target, time and values, oldest first."""
        if self._clock_offset is None:
            self._clock_offset = float(ask(self._url, "time()", _TIMEOUT_SECONDS)[1]) - time.monotonic()
        seconds = math.ceil(time.monotonic() - self._read_at) + _OVERLAP_SECONDS
        metric, scrapes = selector.partition("{")[0], defaultdict[tuple[float, tuple[str, ...]], _Values](dict)
        for series in ask(self._url, f"{selector}[{seconds}s]", _TIMEOUT_SECONDS):
            labels = series["metric"]
            target = (*(labels.get(name, "") for name in (self._canary.pod_label, "job", "instance")), metric)
            for stamp, text in series["values"]:
                scrapes[stamp - self._clock_offset, target][frozenset(labels.items())] = float(text)
        for (moment, target), values in sorted(scrapes.items()):
            if all(0 <= value < math.inf for value in values.values()):
                yield target, moment, values

    def _take(self, target: tuple[str, ...], moment: float, values: _Values, probes: Sequence[SentProbe]) -> None:
        pod, (then, before) = target[0], self._latest.get(target, (-math.inf, {}))
        if moment <= then:
            return
        if any(value < before.get(labels, 0) for labels, value in values.items()):
            before = {}  # The server has started again, and all its counters with it.
        self._latest[target] = (moment, before | values)
        if then < self._since or (not self.gateway and self._scraper_of.setdefault(pod, target) != target):
            return  # Not wholly fresh, or a pod that two jobs scrape.
        interval = _Interval(moment)
        for labels, value in values.items():
            self._count(interval, dict(labels).get, value - before.get(labels, 0))
        for probe in () if self.gateway else list(probes):
            if probe.replica == pod and probe.attempt and probe.attempt.ok and then < probe.ended <= moment:
                interval.leave_out(probe.attempt.ms)
        self._intervals.append(interval)

    def _count(self, interval: _Interval, label: Callable[[str], str | None], more: float) -> None:
        gateway = self.gateway
        if edge := label("le"):
            interval.buckets[float(edge) * (1 if gateway and gateway.unit == "milliseconds" else 1000)] += more
            return
        if gateway:
            if (status := label(gateway.status_label)) is None:
                return  # Its errors would look like successes.
            failed = bool(re.fullmatch(gateway.error_statuses, status))
        elif label("__name__") == "http_requests_total":
            if label("method") != "POST" or not (status := label("status")):
                return
            failed = status.startswith("5")
        else:
            failed = label("__name__") == "tgi_request_failure" and label("err") != "validation"
        interval.attempts += more
        interval.errors += more * failed
