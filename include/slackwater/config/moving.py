"""When an endpoint is moved: its own settings in fleet.yaml, and the grid watch's in policy.yaml."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, field_validator

from slackwater.common.fields import Amount, Duration, Section, Text
from slackwater.errors import InputError


class Moving(Section):
    """The properties that make an endpoint safe, risky or impossible to move."""

    stateful: bool = False
    """It keeps sessions or caches that its users would miss."""
    local_data: bool = False
    """It is bound to data that cannot leave its site."""
    tolerant: bool = True
    """False forbids every move."""
    data_gravity: Literal["small", "large"] = "small"
    """The size class of its data."""
    data_gb: Amount = 0
    """The data that a move copies. Slackwater prices the copy but does not make it."""
    price_usd_per_mwh: Amount | None = None
    """A price threshold that replaces the policy's."""


class WatchPolicy(Section):
    """When the grid watch moves endpoints."""

    price_usd_per_mwh: Amount = 200
    """The price above which endpoints may leave a metered site."""
    price_stale_after: Duration = timedelta(hours=1)
    """How long after its interval a price still counts as current."""
    stress_usd_per_mwh: Amount = 1000
    """The value of shedding load under high grid stress. It is never billed."""
    look_ahead: Duration = timedelta(minutes=30)
    """How long before an event an endpoint may leave, 5m to 60m. Allow more than a move takes."""
    usual_event: Duration = timedelta(hours=1)
    """The expected remainder of an event with no known end and no history."""
    cool_down: Duration = timedelta(minutes=30)
    """The pause after a move or a refused request."""
    rollback_cool_down: Duration = timedelta(hours=2)
    """The pause after a rollback."""
    max_moves_per_day: Annotated[int, Field(ge=1, le=1000)] = 2
    """Automatic moves per endpoint in 24 hours, returns included. Consider 4 for real-time prices."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] = 2
    """The most migrations at once, over the whole fleet."""
    home_after: Duration = timedelta(minutes=15)
    """How long home must have had no event before an endpoint returns."""
    calm_ahead: Duration = timedelta(hours=2)
    """How long home must be expected to have none. Closer events count as one."""
    hook_conn_id: Text | None = None
    """An HTTP connection that is notified of load that cannot be shed."""

    @field_validator("look_ahead")
    @classmethod
    def _within_the_hour(cls, span: timedelta) -> timedelta:
        if not timedelta(minutes=5) <= span <= timedelta(minutes=60):
            raise InputError("must be between 5m and 60m.")
        return span
