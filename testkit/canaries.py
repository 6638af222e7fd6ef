"""Generated canaries: latencies of several shapes, scaled to a known p95, and the judge's verdict on each."""

from collections import Counter

import numpy as np

from slackwater.config.endpoints import Slo
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.judge import judge

SLO = Slo(p95_ms=1000)
SHAPES = {
    "narrow lognormal (0.25)": lambda rng, n: rng.lognormal(0, 0.25, n),
    "lognormal (0.6)": lambda rng, n: rng.lognormal(0, 0.6, n),
    "wide lognormal (1.0)": lambda rng, n: rng.lognormal(0, 1, n),
    "gamma (2)": lambda rng, n: rng.gamma(2, 1, n),
    "exponential": lambda rng, n: rng.exponential(1, n),
    "bimodal (15% are 6 times slower)": lambda rng, n: rng.lognormal(0, 0.4, n) * np.where(rng.random(n) < 0.15, 6, 1),
}


def verdicts(shape, p95_ms, *, canaries, requests=1000, look_every=10, seed=0):
    """Each canary's first clear verdict at the default settings, and the number of requests that it took."""
    rng, settings = np.random.default_rng(seed), Canary()
    scale = p95_ms / np.quantile(shape(rng, 400_000), 0.95)
    for _ in range(canaries):
        latencies, seen = (scale * shape(rng, requests)).tolist(), []
        for count in range(look_every, requests + 1, look_every):
            seen += latencies[count - look_every : count]
            seen.sort()
            verdict = judge(LatencyEvidence(seen, range(1, count + 1), attempts=count), SLO, settings).verdict
            if verdict != "inconclusive":
                break
        yield verdict, count


def shares(found):
    counts = Counter(verdict for verdict, _ in found)
    return {verdict: counts[verdict] / counts.total() for verdict in ("pass", "fail", "inconclusive")}
