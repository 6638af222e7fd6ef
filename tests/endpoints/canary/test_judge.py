"""benchmarks/judge.py runs the simulation here with many more canaries."""

import math
import random

import numpy as np
import pytest

from slackwater.config.endpoints import Slo
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.judge import judge, suspicion
from testkit.canaries import SHAPES, SLO, shares, verdicts

INF, NAN = math.inf, math.nan


def verdict(evidence, slo=SLO, **options):
    return judge(evidence, slo, Canary(), **options).verdict


def histogram(counts, errors=0):
    """`counts` by bucket, not yet added up."""
    cumulative = dict(zip(counts, np.cumsum(list(counts.values())).tolist(), strict=True))
    return LatencyEvidence.of_histogram(cumulative, sum(counts.values()) + errors, errors)


def test_it_promotes_good_canaries_and_not_bad_ones():
    bad = []
    for seed, shape in enumerate(SHAPES.values()):
        assert shares(verdicts(shape, 800, canaries=200, look_every=50, seed=seed))["pass"] >= 0.95
        bad += verdicts(shape, 1200, canaries=100, look_every=50, seed=seed)
    assert shares(bad)["pass"] <= 0.01


def test_looking_after_every_request_never_promotes_more_than_the_confidence_allows():
    """Worked out exactly for the worst shape: 5% of requests are just past the tolerance, and all others are quick."""
    chances, promoted = {0: 1.0}, 0.0
    for count in range(1, 401):
        step = {slow: chances.get(slow, 0) * 0.95 + chances.get(slow - 1, 0) * 0.05 for slow in range(13)}
        chances = {}
        for slow, chance in step.items():
            if chance and verdict(LatencyEvidence([1, 1201], [count - slow, count], attempts=count)) == "pass":
                promoted += chance
            else:
                chances[slow] = chance
    assert 0 < promoted <= 0.01


@pytest.mark.parametrize(
    "evidence",
    [
        LatencyEvidence(),
        LatencyEvidence.of_requests([1] * 99),
        LatencyEvidence.of_requests([NAN] * 5),
        LatencyEvidence.of_histogram({100: 0, INF: 0}),
        LatencyEvidence.of_histogram({100: NAN, INF: NAN}, 5000, 0),
        LatencyEvidence.of_histogram({100: 5000, INF: INF}, 5000, 0),
        LatencyEvidence.of_histogram({100: 5000}, 5000, 0),
        LatencyEvidence.of_histogram({100: 5000, INF: 5000}, 5000, NAN),
        LatencyEvidence.of_histogram({100: 5000, INF: 5000}),
    ],
)
def test_silence_and_nan_neither_promote_nor_roll_back(evidence):
    found = judge(evidence, SLO, Canary())
    assert found.verdict == "inconclusive"
    assert all(value is None or math.isfinite(value) for value in (found.p95_ms, found.p99_ms, found.error_rate))


def test_each_promise_can_fail_a_canary_alone():
    slo = Slo(p95_ms=1000, p99_ms=2000)
    assert verdict(LatencyEvidence.of_requests([100] * 500), slo) == "pass"
    for evidence, said in [
        (LatencyEvidence.of_requests([100] * 400 + [1500] * 100), "p95 is 1,500 ms against an SLO of 1,000 ms"),
        (LatencyEvidence.of_requests([100] * 480 + [5000] * 20), "p99 is 5,000 ms"),
        (LatencyEvidence.of_requests([100] * 475, errors=25), "error rate is 5.00%"),
        (LatencyEvidence.of_requests([], errors=20), "error rate is 100.00%"),
    ]:
        found = judge(evidence, slo, Canary())
        assert found.verdict == "fail"
        assert said in found.reason


def test_a_cold_start_is_suspect_but_fails_nothing():
    cold = LatencyEvidence.of_requests([9000] * 4)
    assert verdict(cold) == "inconclusive"
    assert "p95" in suspicion(cold, SLO, Canary())
    assert verdict(LatencyEvidence.of_requests([9000] * 4 + [100] * 400)) == "pass"


def test_the_users_round_trip_counts():
    for evidence in (LatencyEvidence.of_requests([900] * 500), histogram({850: 0, 900: 500, INF: 0})):
        assert [verdict(evidence, rtt_ms=ms) for ms in (50, 200, 2000, NAN)] == ["pass", "fail", "fail", "inconclusive"]


def test_a_bucket_that_straddles_the_slo_decides_nothing():
    found = judge(histogram({2500: 0, 5000: 9000, INF: 0}), Slo(p95_ms=4000), Canary())
    assert found.verdict == "inconclusive"
    assert "buckets are too coarse" in found.reason
    assert verdict(histogram({2500: 0, INF: 9000}), Slo(p95_ms=4000)) == "inconclusive"
    assert verdict(histogram({2500: 0, 5000: 0, INF: 100}), Slo(p95_ms=4000)) == "fail"


def test_buckets_never_say_more_than_the_requests_in_them():
    rng = random.Random(1)
    for _ in range(200):
        latencies = [rng.lognormvariate(6, 1) for _ in range(40)]
        edges = [*sorted(rng.uniform(0, 3000) for _ in range(4)), INF]
        coarse = LatencyEvidence.of_histogram({edge: sum(ms <= edge for ms in latencies) for edge in edges})
        limit = rng.choice([*edges[:-1], rng.uniform(-100, 4000)])
        over = sum(ms > limit for ms in latencies)
        assert coarse.surely_over(limit) <= over == LatencyEvidence.of_requests(latencies).surely_over(limit)
        assert over <= coarse.perhaps_over(limit)
