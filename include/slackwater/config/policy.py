"""policy.yaml: what to optimise, how much margin to keep, and what outside work may use."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from slackwater.config.document import Document
from slackwater.config.extender import ExtenderPolicy
from slackwater.config.fields import Amount, Duration, Name, NestedError, Section, Text, Version
from slackwater.config.fleet import Fleet
from slackwater.config.intake import IntakePolicy
from slackwater.config.migration import MigrationPolicy
from slackwater.config.moving import WatchPolicy
from slackwater.config.rollout import Rollout, RolloutField, Unit
from slackwater.errors import InputError, suggest


class Weights(Section):
    """Lowest score wins. Only the proportions matter, and a weight left out is 0."""

    latency: Amount = 0
    """Weight of the share of its slack that a job uses."""
    cost: Amount = 0
    carbon: Amount = 0

    @model_validator(mode="after")
    def _some_weight(self) -> Self:
        if self.latency + self.cost + self.carbon == 0:
            raise InputError("all three weights are 0. Give at least one a positive value.")
        return self


class Margins(Section):
    """Time kept in hand between a job's planned start and its deadline, beyond its duration."""

    resume: Duration = timedelta(minutes=2)
    """For Airflow to wake the task. More is kept in a crowd, or if that has taken longer. With 0, none is."""
    resume_each: Duration = timedelta(seconds=2)
    """What each task of a crowd adds to that, until it has been measured."""
    pod_startup: Duration = timedelta(minutes=5)
    """For scheduling the pod and pulling its image."""
    node_startup: Duration = timedelta(minutes=10)
    """For a new node, in an autoscaled pool."""


class Batch(Section):
    """How batch jobs are placed."""

    weights: Weights = Weights(latency=0.05, cost=0.6, carbon=0.35)
    min_saving: Annotated[float, Field(ge=0, le=1)] = 0.02
    """A job waits or moves only for this share of what it would score at the fleet's usual prices."""
    migration_penalty_usd: Amount = 0
    """Added to the cost of each move to another site, beside egress."""
    margins: Margins = Margins()
    late_penalty: Annotated[float, Field(ge=0, le=1e6)] = 3.5
    """What a late job counts for, in multiples of its usual score. It sets the slack and GPUs kept in hand for risk."""
    freeze: Duration = timedelta(minutes=1)
    """A reservation this close to its start is no longer moved for a saving."""
    pending_timeout: Duration = timedelta(minutes=15)
    """A pod that finds no node for this long is removed, and its job planned again."""


class EndpointPolicy(Section):
    """How endpoints are scaled and moved."""

    mode: Literal["observe", "act"] = "observe"
    """`observe` records what would be done, and changes no running service."""
    weights: Weights = Weights(latency=0.5, cost=0.3, carbon=0.2)
    """Here latency is the share of the SLO that an endpoint uses."""
    watch: WatchPolicy = WatchPolicy()
    migration: MigrationPolicy = MigrationPolicy()

    @property
    def acts(self) -> bool:
        return self.mode == "act"


class Team(Section):
    max_gpus: Annotated[int, Field(ge=0)]
    """The most GPUs that the team's jobs may hold at once, over the whole fleet."""
    users: tuple[Text, ...] = ()
    """The Airflow users whose jobs, by form or API, count against this quota."""
    queues: tuple[Text, ...] = ()
    """The queues whose jobs count against this quota."""


class Allow(Section):
    """What work that comes by form, API or queue may use. Everything starts empty, so nothing is allowed."""

    images: tuple[Text, ...] = ()
    """Exact image names. A final `*` matches any ending."""
    namespaces: tuple[Text, ...] = ()
    service_accounts: tuple[Text, ...] = ()
    sites: tuple[Name, ...] = ()
    max_gpu_hours: Amount = 0
    """The most that one job may ask for."""


class Retention(Section):
    """How long the store keeps what is over. Nothing of an open job is deleted."""

    signals: Duration = timedelta(days=400)
    """Values, imported ones included, and grid events."""
    decisions: Duration = timedelta(days=90)
    """The decisions of closed jobs."""
    jobs: Duration = timedelta(days=400)
    """Closed jobs, with their runs and receipts."""

    @field_validator("signals", "jobs")
    @classmethod
    def _long_enough(cls, span: timedelta) -> timedelta:
        if span < timedelta(days=14):
            raise InputError("must be at least 14d, since forecasts and receipts look that far back.")
        return span


class Policy(Section):
    """How jobs are placed."""

    version: Version
    slot: Duration = timedelta(minutes=15)
    """The planner's time step. It must divide an hour."""
    carbon: Literal["average", "marginal"] = "average"
    """Which carbon signal to plan and account on. The two are never mixed."""
    stale_after: Duration = timedelta(hours=6)
    """A series whose last value ended this long ago is no longer trusted."""
    rollout: RolloutField = Field(default=Rollout(), json_schema_extra={"default": "100%"})
    """The share of batch work that is shifted, such as 10%. The rest runs now. `shadow` only records the saving."""
    rollout_unit: Unit = "dag_run"
    """What is put in one group or the other: all the jobs of a DAG run together, or each job alone."""
    batch: Batch = Batch()
    endpoints: EndpointPolicy = EndpointPolicy()
    extender: ExtenderPolicy = ExtenderPolicy()
    teams: dict[Name, Team] = Field(default_factory=dict)
    default_team: Name | None = None
    """The team of a task that names none, and of a sender that no team lists. Without it, their jobs are refused."""
    allow: Allow = Allow()
    intake: IntakePolicy = IntakePolicy()
    retention: Retention = Retention()

    @field_validator("slot")
    @classmethod
    def _divides_an_hour(cls, slot: timedelta) -> timedelta:
        if slot < timedelta(seconds=10) or timedelta(hours=1) % slot:
            raise InputError("must divide an hour and be at least 10s. Try 1m, 5m, 15m, 30m or 1h.")
        return slot

    @model_validator(mode="after")
    def _known_default_team(self) -> Self:
        if self.default_team is not None and self.default_team not in self.teams:
            hint = suggest(self.default_team, self.teams)
            raise NestedError((("default_team",), f"{self.default_team!r} is not one of the teams. {hint}"))
        return self


def load_policy(path: Path | str, fleet: Fleet | None = None) -> Policy:
    """Read policy.yaml, and check the sites it names against `fleet` if one is given."""
    document = Document(path)
    policy = document.validate(Policy)
    if fleet is not None:
        for index, name in enumerate(policy.allow.sites):
            try:
                fleet.site(name)
            except InputError as error:
                raise InputError(document.describe(("allow", "sites", index), str(error))) from None
    return policy
