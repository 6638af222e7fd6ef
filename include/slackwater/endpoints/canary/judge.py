"""The canary verdict (pass, fail or inconclusive), by a sequential test that is valid at any stopping time.

Each objective of an SLO limits a share of bad requests: "p95 is at most X" says that at most 5% are slower than X. So
nothing is assumed about the shape of the latencies. The evidence against a supposed share is a likelihood ratio,
averaged over some other shares. While the supposition holds, the chance that this ratio ever reaches K is at most 1/K
(Ville's inequality), so looking again costs nothing.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slackwater.config.endpoints import Slo
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.canary.verdict import CanaryVerdict, Judgement

FAIL_ODDS = 1000
FAIL_REQUESTS = 20
"""A few slow requests in a row, as after a cold start, fail nothing."""
_SUSPECT_ODDS = 2
_LOWER = ((0.0, 0.1), (0.55, 0.8), (0.75, 0.1))
"""Alternatives, as (fraction of the share to rule out, weight). The middle one is best at about 1,000 requests."""


@dataclass(frozen=True, slots=True)
class _Objective:
    found: str
    """What was measured, and the limit, in words."""
    holds: bool
    """Whether the measured value is within the limit."""
    requests: float
    allowed: float
    """The share of bad requests that the SLO allows."""
    surely_bad: float
    too_many: float
    """The share that a pass must rule out."""
    perhaps_bad: float

    def odds_broken(self) -> float:
        if self.surely_bad <= self.allowed * self.requests:
            return 0
        shares = [share for share in (1.5 * self.allowed, 3 * self.allowed, 0.5) if self.allowed < share < 1]
        shares.append(1 - (1 - self.allowed) / 20)
        return _odds(self.surely_bad, self.requests, self.allowed, [(share, 1 / len(shares)) for share in shares])

    def odds_kept(self) -> float:
        others = [(part * self.too_many, weight) for part, weight in _LOWER]
        return _odds(self.perhaps_bad, self.requests, self.too_many, others)


def judge(evidence: LatencyEvidence, slo: Slo, canary: Canary, *, rtt_ms: float = 0, source: str = "") -> Judgement:
    """Judge the evidence. `rtt_ms` is the users' round trip, which the SLO includes and the evidence does not."""
    if not math.isfinite(rtt_ms):
        return Judgement(verdict="inconclusive", reason="The users' round trip is not known.", source=source)
    verdict, reason = _verdict(evidence, list(_objectives(evidence, slo, canary, rtt_ms)), canary)
    p95, p99 = (evidence.quantile_ms(share) for share in (0.95, 0.99))
    return Judgement(
        verdict=verdict,
        reason=reason,
        requests=round(max(evidence.timed, evidence.attempts if evidence.exact or not evidence.timed else 0)),
        p95_ms=None if p95 is None else p95 + rtt_ms,
        p99_ms=None if p99 is None else p99 + rtt_ms,
        error_rate=evidence.errors / evidence.attempts if evidence.attempts else None,
        source=source,
    )


def suspicion(evidence: LatencyEvidence, slo: Slo, canary: Canary, *, rtt_ms: float = 0) -> str | None:
    """What speaks against a canary, even if it is too little to fail it."""
    objectives = _objectives(evidence, slo, canary, rtt_ms)
    return next((one.found for one in objectives if one.odds_broken() >= _SUSPECT_ODDS), None)


def _verdict(evidence: LatencyEvidence, objectives: list[_Objective], canary: Canary) -> tuple[CanaryVerdict, str]:
    for one in objectives:
        if one.requests >= min(FAIL_REQUESTS, canary.min_requests) and one.odds_broken() >= FAIL_ODDS:
            return "fail", f"Over {one.requests:,.0f} requests, {one.found}."
    if (fewest := min(one.requests for one in objectives)) < canary.min_requests:
        return "inconclusive", f"Only {fewest:,.0f} of the {canary.min_requests:,} fresh requests that are needed."
    for one in objectives:
        if one.holds and one.odds_kept() >= 1 / (1 - canary.confidence):
            continue
        coarse = not evidence.exact and one.perhaps_bad - one.surely_bad > one.too_many * one.requests / 2
        cause = "the histogram's buckets are too coarse" if coarse else f"{one.requests:,.0f} requests are too few"
        return "inconclusive", f"So far {one.found}, but {cause} to be sure."
    return "pass", f"Over {fewest:,.0f} requests, {', and '.join(one.found for one in objectives)}."


def _objectives(evidence: LatencyEvidence, slo: Slo, canary: Canary, rtt_ms: float) -> Iterator[_Objective]:
    rate = evidence.errors / evidence.attempts if evidence.attempts else 0
    yield _Objective(
        found=f"the error rate is {rate:.2%} against an SLO of {slo.error_rate:.2%}",
        holds=rate <= slo.error_rate,
        requests=evidence.attempts,
        allowed=slo.error_rate,
        surely_bad=evidence.errors,
        too_many=min(slo.error_rate + canary.rare_margin, (1 + slo.error_rate) / 2),
        perhaps_bad=evidence.errors,
    )
    for name, limit, allowed, too_many in (
        ("p95", slo.p95_ms, 0.05, 0.05),
        ("p99", slo.p99_ms, 0.01, 0.01 + canary.rare_margin),
    ):
        if limit is not None:
            measured = (evidence.quantile_ms(1 - allowed) or 0) + rtt_ms
            yield _Objective(
                found=f"{name} is {measured:,.0f} ms against an SLO of {limit:,.0f} ms",
                holds=measured <= limit,
                requests=evidence.timed,
                allowed=allowed,
                surely_bad=evidence.surely_over(limit - rtt_ms),
                too_many=too_many,
                perhaps_bad=evidence.perhaps_over(limit * (1 + canary.tolerance) - rtt_ms),
            )


def _odds(bad: float, requests: float, supposed: float, others: Iterable[tuple[float, float]]) -> float:
    """The likelihood ratio of a weighted mixture of the `others` shares against the `supposed` share."""
    total = 0.0
    for share, weight in others:
        if share or not bad:
            log = (requests - bad) * math.log((1 - share) / (1 - supposed))
            total += weight * math.exp(min(log + (bad and bad * math.log(share / supposed)), 100))
    return total
