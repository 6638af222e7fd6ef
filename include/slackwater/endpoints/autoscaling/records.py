"""What is stored for scaling: requests by the minute, cold starts, wakes, and what one round hands to the next."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel


class TrafficMinute(NamedTuple):
    """What an endpoint met in one minute, over all its replicas. None is unknown, and never 0."""

    start: datetime
    requests: float | None = None
    """Not whole, since scrapes do not keep to minutes."""
    queued: float | None = None
    """The mean number that waited."""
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
    endpoint: str
    asked_at: datetime
    until: datetime
    replicas: int | None = None
    """None restores the earlier count."""
    reason: str = ""


class ScalerMemory(BaseModel, frozen=True):
    """What one choice of replicas hands to the next."""

    earlier: int = 1
    """The count that a wake restores."""
    by_demand: int = 1
    """What the requests called for when they were last seen."""
    wanted: tuple[tuple[int, int], ...] = ()
    """The latest counts above one, each after its time in epoch seconds."""

    def adopting(self, replicas: int) -> "ScalerMemory":
        """Starting from a count that someone else has set."""
        return ScalerMemory(earlier=replicas or self.earlier, by_demand=replicas)


class ScalingState(BaseModel):
    memory: ScalerMemory = ScalerMemory()
    site: str | None = None
    """Where `replicas` were last seen or set. None while they are someone else's to set."""
    replicas: int = 0
    asked: int | None = None
    """A count that was about to be set, and may or may not have been."""
    overruled: int = 0
    """How often of late someone else has changed the count."""
    paused_until: datetime | None = None
    draining_since: datetime | None = None
    listening: bool = False
    """Whether it is at zero, and a request at its gateway would wake it."""
    heeded: Wake | None = None
    """The last wake that a round has seen."""
