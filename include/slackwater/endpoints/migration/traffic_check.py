"""Whether users' requests really reach a new site. Probes sent straight to its pods cannot tell."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.probe import complete, in_flight, work_done
from slackwater.endpoints.workload import Replica

_TO_THE_TARGET = 10
"""How many of the probes through the router should reach the new site."""
_MAX_PROBES, _AT_ONCE, _MIN_FAILURES = 200, 4, 3
_PROBE_SECONDS = 60
_EXPECTED_USERS, _MIN_WAIT_SECONDS = 20, 30


def probe_through_router(endpoint: Endpoint, canary: Canary, percent: int, api_key: str | None) -> Judgement | None:
    """Probe through the router, as users do. Returns a failure, or None if they succeed or it has no `url`."""
    router = endpoint.router
    if router is None or (url := router.url) is None:
        return None
    wanted, sent = min(math.ceil(_TO_THE_TARGET * 100 / percent), _MAX_PROBES), 0
    errors: list[str] = []
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while sent < wanted:
            next_at = time.monotonic() + _AT_ONCE / canary.probes_per_second
            arguments = url.rstrip("/"), endpoint.probe, _PROBE_SECONDS, api_key, router.host
            attempts = [pool.submit(complete, *arguments) for _ in range(_AT_ONCE)]
            errors += [error for attempt in attempts if (error := attempt.result().error)]
            sent += _AT_ONCE
            if len(errors) >= max(_MIN_FAILURES, 2 * endpoint.slo.error_rate * wanted):
                reason = f"{len(errors)} of {sent} probes through the router failed. The last: {errors[-1]}."
                rate = len(errors) / sent
                return Judgement(verdict="fail", reason=reason, requests=sent, error_rate=rate, source="probes")
            time.sleep(max(next_at - time.monotonic(), 0))
    return None


def check_users_arrive(
    endpoint: Endpoint, replicas: Callable[[], list[Replica]], canary: Canary, users_per_second: float
) -> Judgement | None:
    """Wait for a real request, without probing. Inconclusive if none comes. None if one does, or if it cannot tell."""
    longest = canary.timeout.total_seconds()
    if users_per_second * longest < _EXPECTED_USERS:
        return None
    seconds = min(max(_EXPECTED_USERS / users_per_second, _MIN_WAIT_SECONDS), longest)
    give_up, before = time.monotonic() + seconds, dict[str, float]()
    while time.monotonic() < give_up:
        for url in [one.url for one in replicas() if one.ready and one.url]:
            done = work_done(url)
            if done is None or done != before.setdefault(url, done) or in_flight(url, endpoint.probe):
                return None
        time.sleep(1)
    reason = (
        f"No user's request reached it in {seconds:.0f} s, where {users_per_second * seconds:.0f} were expected. "
        "Check the router's way to this site."
    )
    return Judgement(verdict="inconclusive", reason=reason)
