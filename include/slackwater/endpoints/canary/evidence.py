"""What is known of some requests: how long they took, exactly or by a histogram's buckets, and how many failed."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self


@dataclass(frozen=True, slots=True)
class LatencyEvidence:
    edges_ms: Sequence[float] = ()
    """Latency bucket edges, in ascending order."""
    counts: Sequence[float] = ()
    """Cumulative counts: the requests that took at most as long as each edge."""
    exact: bool = True
    """Each edge is one request's own latency."""
    attempts: float = 0
    """The number of requests whose success or failure is known."""
    errors: float = 0

    @classmethod
    def of_requests(cls, latencies_ms: Iterable[float], errors: int = 0) -> Self:
        """From the latencies of successful requests. A latency that is not finite counts as an error."""
        given = list(latencies_ms)
        edges = sorted(filter(math.isfinite, given))
        return cls(edges, range(1, len(edges) + 1), True, len(given) + errors, errors + len(given) - len(edges))

    @classmethod
    def of_histogram(cls, buckets: Mapping[float, float], attempts: float = 0, errors: float = 0) -> Self:
        """From cumulative counts by upper edge, infinity included. Inconsistent numbers are discarded."""
        if not 0 <= errors <= attempts < math.inf:
            attempts = errors = 0
        if math.inf not in buckets or not all(edge >= 0 and 0 <= count < math.inf for edge, count in buckets.items()):
            buckets = {}
        edges = sorted(buckets)
        counts = list(accumulate((buckets[edge] for edge in reversed(edges)), min))[::-1]
        return cls(edges, counts, False, attempts, errors)

    @property
    def timed(self) -> float:
        """The requests whose latency is known."""
        return self.counts[-1] if self.counts else 0

    def perhaps_over(self, ms: float) -> float:
        """An upper bound on the number of requests that took longer than `ms`."""
        return self.timed - self._through(bisect_right(self.edges_ms, ms))

    def surely_over(self, ms: float) -> float:
        """A lower bound on the number of requests that took longer than `ms`."""
        if self.exact or ms < 0 or not self.counts:
            return self.perhaps_over(ms)
        return self.timed - self.counts[bisect_left(self.edges_ms, ms)]

    def quantile_ms(self, share: float) -> float | None:
        """A latency quantile. Like Prometheus, it interpolates within a bucket and stops at the last finite edge."""
        if not self.timed:
            return None
        rank = round(share * self.timed, 9)
        index = bisect_left(self.counts, rank)
        high = self.edges_ms[index]
        if self.exact:
            return high
        low, below = self.edges_ms[index - 1] if index else 0, self._through(index)
        return low if high == math.inf else low + (high - low) * (rank - below) / (self.counts[index] - below)

    def _through(self, buckets: int) -> float:
        return self.counts[buckets - 1] if buckets else 0
