"""Raw samples from Prometheus, and their aggregation by the minute."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np

from slackwater.endpoints.autoscaling.demand import Floats, Ints
from slackwater.endpoints.calls import authorization
from slackwater.endpoints.prometheus import MALFORMED, MetricsError, ask
from slackwater.errors import InputError

LONGEST_SCRAPE = 130
"""Seconds. Samples further apart than this have a gap between them."""
_TIMEOUT_SECONDS = 10


class SampleSeries(NamedTuple):
    labels: dict[str, str]
    times: Floats
    values: Floats


@dataclass(frozen=True)
class SitePrometheus:
    """One site's Prometheus. A password with no login is a bearer token."""

    url: str
    login: str = ""
    password: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise InputError("Prometheus's address must start with http:// or https://, and hold no login or query.")
        if self.password and parts.scheme == "http" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
            raise InputError("Prometheus's address must start with https:// for a password to be sent.")

    def samples(self, query: str, at: int) -> list[SampleSeries]:
        """The answer to a query that ends in a range, such as `[5m]`. Values that are not finite are left out."""
        rows = ask(self.url, query, _TIMEOUT_SECONDS, at, authorization(self.login, self.password))
        try:
            found = [_series(row["metric"], row["values"]) for row in rows]
        except MALFORMED:
            raise MetricsError from None
        return [series for series in found if len(series.times)]


def _series(labels: dict[str, str], pairs: list[tuple[float, str]]) -> SampleSeries:
    finite = [(at, value) for at, text in pairs if math.isfinite(value := float(text))]
    times, values = np.array(finite, np.float64).reshape(-1, 2).T
    return SampleSeries(labels, times, values)


def matchers(patterns: Mapping[str, str]) -> str:
    """PromQL regex matchers. Each pattern is quoted, so it cannot break out of its string."""
    return ",".join(f"{label}=~{json.dumps(pattern, ensure_ascii=False)}" for label, pattern in patterns.items())


def increases(counters: list[SampleSeries], edges: Ints, picked: Iterable[SampleSeries] | None = None) -> Floats:
    """What the counters, or those `picked` among them, gained between the edges. NaN where none was scraped.

    Prometheus's own `increase` misses a series' first value, which is just what the first request at zero replicas is.
    """
    gained, known = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, bool)
    for series in counters:
        times = series.times
        spans = np.flatnonzero(np.diff(times, append=edges[-1]) <= LONGEST_SCRAPE)
        ends = np.append(times[1:], edges[-1])[spans]
        known |= ((times[spans, None] < edges[1:]) & (ends[:, None] > edges[:-1])).any(axis=0)
    for series in counters if picked is None else picked:
        gained += np.diff(np.interp(edges, *_running_total(series, counters, edges)))
    return np.where(known, gained.round(3), np.nan)


def _running_total(series: SampleSeries, others: list[SampleSeries], edges: Ints) -> tuple[Floats, Floats]:
    """The counter's total across resets, extrapolated to the last edge if it is still being scraped."""
    times, values = series.times, series.values
    steps = np.diff(values)
    total = np.append(0, np.cumsum(np.where(steps < 0, values[1:], steps)))
    if len(times) > 1 and 0 < edges[-1] - times[-1] <= 1.5 * (times[-1] - times[-2]):
        rate = (total[-1] - total[-2]) / (times[-1] - times[-2])
        times, total = np.append(times, edges[-1]), np.append(total, total[-1] + rate * (edges[-1] - times[-1]))
    if times[0] <= edges[0]:
        return times, total
    # Where its target was not scraped just before, its first value may be of any age, and counts as one.
    first = values[0] if any(_watched_before(series, other) for other in others) else min(values[0], 1)
    return np.append(times[0] - 1, times), np.append(0, total + first)


def _watched_before(series: SampleSeries, other: SampleSeries) -> bool:
    gaps = series.times[0] - other.times
    same_target = other.labels.get("instance") == series.labels.get("instance")
    return same_target and bool(((gaps > 0) & (gaps <= LONGEST_SCRAPE)).any())


def means(gauges: list[SampleSeries], edges: Ints) -> Floats:
    """The sum of each gauge's mean between the edges. NaN where there is no sample."""
    total, known = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, bool)
    for _, times, values in gauges:
        before = np.searchsorted(times, edges, side="right")
        counts = np.diff(before)
        total += np.diff(np.append(0, np.cumsum(values))[before]) / np.maximum(counts, 1)
        known |= counts > 0
    return np.where(known, total, np.nan)
