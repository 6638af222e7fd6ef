"""What is stored for scaling: requests by the minute, cold starts, wakes, and what one round hands to the next."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel


class TrafficMinute(NamedTuple):
    """An endpoint's traffic in one minute, over all its replicas. None means unknown, not 0."""

    start: datetime
    requests: float | None = None
    """May be fractional, since scrapes are not aligned to minutes."""
    queued: float | None = None
    """The mean number of queued requests."""
    errors: float | None = None
    """How many of the requests got a 5xx."""
    p95_ms: float | None = None
    p99_ms: float | None = None


class ColdStart(NamedTuple):
    endpoint: str
    site: str
    pod: str
    started_at: datetime
    seconds: float
    """From the pod's creation until it was ready."""


class Wake(NamedTuple):
    """A request to keep an endpoint awake until a given time."""

    endpoint: str
    asked_at: datetime
    until: datetime
    replicas: int | None = None
    """None restores the earlier count."""
    reason: str = ""


class ScalerMemory(BaseModel, frozen=True):
    """State that one choice of replicas passes to the next."""

    earlier: int = 1
    """The count that a wake restores."""
    by_demand: int = 1
    """What the requests called for when they were last seen."""
    wanted: tuple[tuple[int, int], ...] = ()
    """The latest counts above one, each after its time in epoch seconds."""

    def adopting(self, replicas: int) -> "ScalerMemory":
        """The state after someone else has set this count."""
        return ScalerMemory(earlier=replicas or self.earlier, by_demand=replicas)


class ScalingState(BaseModel):
    """The autoscaler's stored state for one endpoint."""

    memory: ScalerMemory = ScalerMemory()
    site: str | None = None
    """Where `replicas` were last seen or set. None while they are someone else's to set."""
    replicas: int = 0
    asked: int | None = None
    """A count that was about to be set, and may or may not have been."""
    overruled: int = 0
    """How often someone else has recently changed the count."""
    paused_until: datetime | None = None
    draining_since: datetime | None = None
    listening: bool = False
    """Whether it is at zero, and a request would wake it."""
    has_proxy: bool = False
    """Whether a holding proxy was ready at the last round."""
    called: str | None = None
    """The proxy's mark of its latest request, as the last round saw it."""
    heeded: Wake | None = None
    """The last wake that a round has seen."""
