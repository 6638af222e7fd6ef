"""A steady stream of probes to an endpoint's replicas, and what came of them."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from slackwater.config.endpoints import Endpoint
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.evidence import LatencyEvidence
from slackwater.endpoints.probe import ProbeResult, complete
from slackwater.endpoints.workload import Replica

TRICKLE_SECONDS = 10
"""The interval between probes of one replica, while real traffic gives the evidence."""
DEAD_SECONDS = 5
"""How long probes must fail for. It exceeds the time for which a terminating pod is still listed as ready."""


@dataclass(slots=True)
class SentProbe:
    """One probe. Times are from `time.monotonic`."""

    replica: str
    began: float
    ended: float = 0
    attempt: ProbeResult | None = None


class Prober:
    """Probes replicas in strict round robin. Skipping a slow one would under-represent it in the evidence."""

    def __init__(self, endpoint: Endpoint, canary: Canary, api_key: str | None) -> None:
        self.replicas: Sequence[Replica] = ()
        self.full_rate = False
        self.sent: list[SentProbe] = []
        self._probe, self._canary, self._key = endpoint.probe, canary, api_key
        self._slow_seconds = max(endpoint.slo.p95_ms, endpoint.slo.p99_ms or 0) * (1 + canary.tolerance) / 1000
        self._dead_after = max(4, math.ceil(math.log(1e-6) / math.log(endpoint.slo.error_rate)))
        self._by_replica: dict[str, list[SentProbe]] = {}
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_in_turn, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def evidence(self, since: float = 0) -> LatencyEvidence:
        """The evidence from finished probes. `doubt` covers overdue ones."""
        ended = [one.attempt for one in list(self.sent) if one.attempt and one.ended >= since]
        return LatencyEvidence.of_requests((one.ms for one in ended if one.ok), sum(not one.ok for one in ended))

    def last_error(self) -> str | None:
        failed = [(one.replica, one.attempt.error) for one in list(self.sent) if one.attempt and not one.attempt.ok]
        return "{}: {}".format(*failed[-1]) if failed else None

    def doubt(self) -> str | None:
        """Why one of the replicas cannot be said to serve just now."""
        for replica in self.replicas:
            if trouble := self._trouble(replica.name):
                return trouble
            if not any(one.attempt for one in self._sent_to(replica.name)):
                return f"{replica.name} has yet to answer a probe"
        return None

    def dead_replica(self) -> str | None:
        """Describe a replica that keeps failing every probe. If it hangs, the judge alone would need many timeouts."""
        for replica in self.replicas:
            ended = [one for one in reversed(self._sent_to(replica.name)) if one.attempt]
            streak = list(takewhile(lambda one: one.attempt and not one.attempt.ok, ended))
            if len(streak) >= self._dead_after and streak[0].ended - streak[-1].began >= DEAD_SECONDS:
                return f"{replica.name} is ready, but failed its last {len(streak)} probes"
        return None

    def _sent_to(self, replica: str) -> list[SentProbe]:
        return list(self._by_replica.get(replica, ()))

    def _trouble(self, replica: str) -> str | None:
        sent, overdue = self._sent_to(replica), time.monotonic() - self._slow_seconds
        latest = next((one.attempt for one in reversed(sent) if one.attempt), None)
        if latest and not latest.ok:
            return f"the last probe of {replica} failed ({latest.error})"
        if any(one.attempt is None and one.began < overdue for one in sent):
            return f"a probe of {replica} is overdue"
        return None

    def _send_in_turn(self) -> None:
        turn = 0
        while not self._stopped.wait(1 / self._canary.probes_per_second):
            if not (replicas := self.replicas):
                continue
            replica, now = replicas[turn % len(replicas)], time.monotonic()
            earlier = self._by_replica.setdefault(replica.name, [])
            if sum(one.attempt is None for one in earlier) >= self._canary.probes_per_replica:
                continue
            turn += 1
            due = not earlier or now - earlier[-1].began >= TRICKLE_SECONDS
            if due or self.full_rate or self._trouble(replica.name):
                earlier.append(sent := SentProbe(replica.name, now))
                self.sent.append(sent)
                threading.Thread(target=self._send, args=(replica.url, sent), daemon=True).start()

    def _send(self, url: str, sent: SentProbe) -> None:
        attempt = complete(url, self._probe, max(10, 3 * self._slow_seconds), self._key)
        if attempt.ok and attempt.model != self._probe.model:
            self._probe = self._probe.model_copy(update={"model": attempt.model})
        sent.ended = time.monotonic()
        sent.attempt = attempt
