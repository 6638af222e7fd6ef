"""Where an endpoint serves, and the cool-downs and daily cap that follow from its earlier moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from slackwater.config.endpoints import Endpoint
from slackwater.config.moving import WatchPolicy
from slackwater.endpoints.migration.records import Migration, MigrationState

AUTOMATIC_RUN_PREFIX = "slackwater__"
"""The run id prefix of migrations that Slackwater started, as opposed to a person."""
_DAY = timedelta(hours=24)


class FailedMove(NamedTuple):
    target: str
    at: datetime
    reason: str


@dataclass(frozen=True)
class EndpointState:
    """An endpoint's current site, replicas and migration history."""

    endpoint: Endpoint
    site: str
    """Where it serves."""
    replicas: int
    history: Sequence[Migration] = ()
    """Its migrations that are over, the latest first."""
    moving: tuple[str, str] | None = None
    """The source and target of a migration that is open, or has been asked for."""
    refusal: FailedMove | None = None
    """Why the last ordered migration never began, if it did not."""
    cold_starts: Mapping[str, float] = field(default_factory=dict)
    """Measured cold starts in seconds, by site."""
    is_urgent: bool = False
    """Of the move in `moving`."""
    is_stranded: bool = False
    """Its last ready pod had a spot notice, and its site still has none."""
    awaits_approval: bool = False
    """Of the move in `moving`."""

    @property
    def can_expedite(self) -> bool:
        """Whether an urgent move would get it away from its site sooner."""
        return not self.moving or (self.moving[0] == self.site and not self.is_urgent)

    def may_be_ordered(self, urgent: bool, forced: bool) -> bool:
        """Whether a new order is allowed. Only an urgent or a forced one overrides a move in progress."""
        return self.can_expedite if urgent else not self.moving or (forced and self.awaits_approval)

    @property
    def moves(self) -> list[Migration]:
        return [one for one in self.history if one.state is MigrationState.MOVED]

    @property
    def base(self) -> str:
        """Where it belongs: where a person last put it, or else its home."""
        put = next((one.target for one in self.moves if not one.run_id.startswith(AUTOMATIC_RUN_PREFIX)), None)
        return put if put in self.endpoint.allowed_sites and put else self.endpoint.home

    @property
    def is_placed_by_hand(self) -> bool:
        return self.site == self.base != self.endpoint.home

    def cools_until(self, watch: WatchPolicy) -> datetime | None:
        """The end of the cool-down after its last move. A drill's move does not count."""
        last = next((one for one in self.moves if one.drill is None), None)
        return last.ended_at + watch.cool_down if last and last.ended_at else None

    def rollback_cools_until(
        self, watch: WatchPolicy, target: str | None = None, drill: str | None = None
    ) -> datetime | None:
        """The end of the cool-down after its last rollback, from that target or from any."""
        at = self.rolled_back_at(target, drill)
        return at and at + watch.rollback_cool_down

    def rolled_back_at(self, target: str | None, drill: str | None) -> datetime | None:
        for one in self.history:
            counts = one.drill in (None, drill) and target in (None, one.target)
            if one.state is MigrationState.ROLLED_BACK and counts:
                return one.ended_at or one.started_at
        return None

    def capped_until(self, watch: WatchPolicy, and_one_at: datetime | None = None) -> datetime | None:
        """When the daily cap next allows a move, given one more at `and_one_at`. Drills and manual moves are free."""
        starts = [and_one_at] if and_one_at else []
        starts += [
            one.started_at for one in self.moves if one.drill is None and one.run_id.startswith(AUTOMATIC_RUN_PREFIX)
        ]
        return starts[watch.max_moves_per_day - 1] + _DAY if len(starts) >= watch.max_moves_per_day else None
