"""When an endpoint is moved: what it says of itself in fleet.yaml, and what policy.yaml says for all."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, field_validator

from slackwater.config.fields import Amount, Duration, Section, Text
from slackwater.errors import InputError


class Moving(Section):
    """What makes an endpoint easy, risky or impossible to move."""

    stateful: bool = False
    """It keeps sessions or caches that its users would miss."""
    local_data: bool = False
    """It is bound to data that cannot leave its site."""
    tolerant: bool = True
    """False forbids every move."""
    data_gravity: Literal["small", "large"] = "small"
    """`large` makes a move risky, and impossible unless `data_gb` says how much is copied."""
    data_gb: Amount = 0
    """What must be copied to a site before it serves there."""
    price_usd_per_mwh: Amount | None = None
    """Its own threshold, in place of the policy's."""


class WatchPolicy(Section):
    """When the grid makes endpoints move."""

    price_usd_per_mwh: Amount = 200
    """A metered site is strained while its power costs more than this."""
    price_stale_after: Duration = timedelta(hours=1)
    """A price that is published after its interval speaks for the present for this long."""
    stress_usd_per_mwh: Amount = 1000
    """What it is worth to take a MWh off a grid under high stress. Weighed against the penalty, and never billed."""
    look_ahead: Duration = timedelta(minutes=30)
    """How long before an expected event an endpoint may leave: 5m to 60m."""
    usual_event: Duration = timedelta(hours=1)
    """How long an event with no known end is expected to go on, until there are earlier ones to learn from."""
    cool_down: Duration = timedelta(minutes=30)
    """The least time between the end of one move and the start of the next."""
    rollback_cool_down: Duration = timedelta(hours=2)
    """The same, after a move that was rolled back."""
    max_moves_per_day: Annotated[int, Field(ge=1, le=1000)] = 2
    """Of one endpoint, in any 24 hours. The way home counts. A power limit or an eviction overrides it."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] = 2
    """The most migrations at once, over the whole fleet."""
    home_after: Duration = timedelta(minutes=15)
    """How long its home must have been calm before an endpoint returns."""
    calm_ahead: Duration = timedelta(hours=2)
    """How long its home must be expected to stay calm. Events closer together than this count as one."""
    hook_conn_id: Text | None = None
    """An Airflow HTTP connection that is told, once for each event, of the load that cannot be shed."""

    @field_validator("look_ahead")
    @classmethod
    def _within_the_hour(cls, span: timedelta) -> timedelta:
        if not timedelta(minutes=5) <= span <= timedelta(minutes=60):
            raise InputError("must be between 5m and 60m.")
        return span
