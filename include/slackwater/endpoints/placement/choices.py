"""What a round of the grid watch is given, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from slackwater.config import Fleet, Policy
from slackwater.endpoints.migration.records import Fault
from slackwater.endpoints.placement.grid_stress import GridStress, SiteGrid
from slackwater.endpoints.placement.history import MoveHistory

Action = Literal["stay", "hold", "queued", "move", "come-home", "moving", "cannot-move"]


class CapacityClaim(NamedTuple):
    """Room that an endpoint asks of a site."""

    standing: MoveHistory
    site: str

    @property
    def replicas(self) -> int:
        return max(self.standing.replicas, self.standing.endpoint.replicas.min, 1)


Lack = Callable[[CapacityClaim, datetime, Sequence[CapacityClaim]], str | None]
"""Why a site cannot meet a claim until then, beside the earlier claims. None if it can."""


class Overload(NamedTuple):
    """A power limit that batch work alone cannot meet."""

    strain: GridStress
    limit_kw: float
    over_kw: float


@dataclass(frozen=True)
class WatchSnapshot:
    fleet: Fleet
    policy: Policy
    now: datetime
    grids: Mapping[str, SiteGrid]
    standings: Sequence[MoveHistory]
    lack: Lack
    overloads: Mapping[str, Overload] = field(default_factory=dict)
    paused: str | None = None
    """Why nothing is moved for a saving."""


@dataclass(frozen=True)
class MoveChoice:
    endpoint: str
    source: str
    action: Action
    """`hold` is an endpoint that has a cause to move, and may not or should not."""
    reason: str
    target: str | None = None
    runner_up: str | None = None
    strain: GridStress | None = None
    figures: Mapping[str, Any] = field(default_factory=dict)
    drill: str | None = None
    fault: Fault | None = None
    urgent: bool = False
    forced: bool = False
    """By a power limit, so that it waits for no approval."""


@dataclass(frozen=True)
class Unshed:
    """The load that stays at a strained site, whatever the watch does."""

    site: str
    strain: GridStress
    kw_by_endpoint: Mapping[str, float]
    limit_kw: float | None = None
    over_kw: float | None = None
