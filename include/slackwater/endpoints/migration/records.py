"""A migration's record: what it is to do, what was there before, and the journal of its steps. Stored as JSON."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, JsonValue

from slackwater.config.endpoints import Endpoint
from slackwater.config.migration import MigrationPolicy
from slackwater.endpoints.canary.verdict import Judgement

MoveClass = Literal["safe", "risky", "impossible"]
Fault = Literal["slow", "errors"]


class MigrationState(StrEnum):
    MOVING = "moving"
    ROLLING_BACK = "rolling_back"
    FINISHING = "finishing"
    """The target has passed its bake, and the source is drained. From here on nothing is rolled back."""
    MOVED = "moved"
    ROLLED_BACK = "rolled_back"

    @property
    def is_open(self) -> bool:
        return self not in (MigrationState.MOVED, MigrationState.ROLLED_BACK)


class JournalLine(BaseModel, frozen=True):
    step: str
    """Such as `warm`, or `shift-10`."""
    site: str
    started_at: datetime
    ended_at: datetime | None = None
    ok: bool | None = None
    """Whether the step succeeded. None while it runs, and if it died."""
    detail: str = ""
    judgement: Judgement | None = None


class RollbackState(BaseModel, frozen=True):
    """What a rollback puts back. It is stored before anything is changed."""

    source_replicas: int = 0
    target_replicas: int = 0
    weights: dict[str, int] = {}
    """Percentages of the traffic, by site."""
    route: dict[str, JsonValue] = {}
    """The router's own snapshot."""


class MigrationSettings(BaseModel, frozen=True):
    """The settings as they were at the start, so that no edit of the files can strand a migration."""

    endpoint: Endpoint
    policy: MigrationPolicy
    rtt_ms: float = 0
    """The round trip from its users to the target."""
    urgent: bool = False
    """The source serves nobody, or soon will not, so nothing is gained by a trial or a bake."""
    needs_approval: bool = False
    fault: Fault | None = None
    """What a drill makes the judge see."""


class Migration(BaseModel, frozen=True):
    id: str
    endpoint: str
    source: str
    target: str
    move_class: MoveClass
    reason: str
    steps: tuple[int, ...]
    """The traffic shifts, as percentages of the source's traffic."""
    started_at: datetime
    state: MigrationState = MigrationState.MOVING
    ended_at: datetime | None = None
    dag_id: str = ""
    run_id: str = ""
    replicas: int = 0
    """The replicas that the target is scaled to."""
    outcome: str = ""
    """Why it was rolled back, or what was left undone."""
    warmup_seconds: float | None = None
    drill: str | None = None
    """The name of the drill that it is part of."""
    journal: tuple[JournalLine, ...] = ()
    terms: MigrationSettings | None = None
    before: RollbackState = RollbackState()
    pressed_on: int = 0
    """How often a rollback was given up, because the source had stopped serving."""
    source_nodes: tuple[str, ...] = ()
    cordoned: bool = False
    """Nodes that it cordoned have yet to be uncordoned."""
    leftover: bool = False
    """Replicas that it no longer needs are still up, because their cluster could not be reached."""
    tidying_from: int | None = None
    """While leftover replicas are being removed: the index of the journal line at which that began."""

    @property
    def holds_lock(self) -> bool:
        return self.state.is_open or self.tidying_from is not None

    @property
    def awaits_approval(self) -> bool:
        asks = self.terms is not None and self.terms.needs_approval
        return asks and self.state is MigrationState.MOVING and not self.journal

    @property
    def settings(self) -> MigrationSettings:
        assert self.terms is not None
        return self.terms
