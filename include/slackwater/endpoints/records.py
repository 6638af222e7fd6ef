"""What is stored about an endpoint: its replicas at each site, and each decision."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True, slots=True)
class SitePresence:
    """An endpoint's booking and observed replicas at one site. A figure is None until it has been observed."""

    endpoint: str
    site: str
    pool: str | None = None
    gpus: int = 0
    """GPUs per replica."""
    booked: int = 0
    """The replicas that hold GPUs in the ledger."""
    replicas: int | None = None
    ready: int | None = None
    observed_at: datetime | None = None
    cold_start_seconds: float | None = None
    """From asking for a replica until it served."""
    kept: int = 0
    """Replicas reserved for waking: no job may take their GPUs, even while fewer are booked."""
    stranded_at: datetime | None = None
    """When its last ready pod had a spot notice, unless one has been seen ready since."""
    is_origin: bool = False
    """It serves here until its first move, whatever its `home` has become."""


class EndpointDecision(BaseModel, frozen=True):
    endpoint: str
    topic: str
    """What was being decided, such as `scale` or `move`."""
    action: str
    """What was chosen. Doing nothing has a name too."""
    made_at: datetime
    reason: str
    site: str | None = None
    acted: bool = False
    """False in observe mode, and where there was nothing to do."""
    runner_up: str | None = None
    figures: dict[str, Any] = {}
    confirmed_at: datetime | None = None
    """When the same choice was last made again."""
