"""The inputs and outputs of a round of the grid watch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from slackwater.config import Fleet, Policy
from slackwater.endpoints.migration.records import Fault
from slackwater.endpoints.placement.grid_stress import GridStress, SiteGrid
from slackwater.endpoints.placement.history import EndpointState

MoveAction = Literal["stay", "hold", "queued", "move", "come-home", "moving", "cannot-move"]


class CapacityClaim(NamedTuple):
    """An endpoint's request for capacity at a site."""

    state: EndpointState
    site: str

    @property
    def replicas(self) -> int:
        return max(self.state.replicas, self.state.endpoint.replicas.min, 1)


CapacityCheck = Callable[[CapacityClaim, datetime, Sequence[CapacityClaim]], str | None]
"""Returns why a site cannot meet a claim until that time on top of the earlier claims, or None if it can."""


class PowerOverload(NamedTuple):
    """A power limit that batch work alone cannot meet."""

    stress: GridStress
    limit_kw: float
    over_kw: float


@dataclass(frozen=True)
class WatchSnapshot:
    """Everything that one round of the watch decides from."""

    fleet: Fleet
    policy: Policy
    now: datetime
    grids: Mapping[str, SiteGrid]
    states: Sequence[EndpointState]
    check_capacity: CapacityCheck
    overloads: Mapping[str, PowerOverload] = field(default_factory=dict)
    paused: str | None = None
    """Why optional moves are suspended, if they are."""


@dataclass(frozen=True)
class MoveChoice:
    """The watch's decision on one endpoint."""

    endpoint: str
    source: str
    action: MoveAction
    """`hold` means that the endpoint has a reason to move, but may not or should not."""
    reason: str
    target: str | None = None
    runner_up: str | None = None
    stress: GridStress | None = None
    figures: Mapping[str, Any] = field(default_factory=dict)
    drill: str | None = None
    fault: Fault | None = None
    urgent: bool = False
    forced: bool = False
    """Forced by a power limit, so it needs no approval."""


@dataclass(frozen=True)
class RemainingLoad:
    """The load that stays at a stressed site, whatever the watch does."""

    site: str
    stress: GridStress
    kw_by_endpoint: Mapping[str, float]
    limit_kw: float | None = None
    over_kw: float | None = None
