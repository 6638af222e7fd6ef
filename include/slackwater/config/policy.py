"""policy.yaml: what to optimise, how much margin to keep, and what submitted jobs may use."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from slackwater.common.fields import Amount, Duration, Name, NestedError, Section, Text, Version
from slackwater.config.document import Document
from slackwater.config.extender import ExtenderPolicy
from slackwater.config.fleet import Fleet
from slackwater.config.intake import IntakePolicy
from slackwater.config.migration import MigrationPolicy
from slackwater.config.moving import WatchPolicy
from slackwater.config.rollout import Rollout, RolloutField, Unit
from slackwater.errors import InputError, suggest


class Weights(Section):
    """The relative weights of the score. A weight that is left out is 0."""

    latency: Amount = 0
    """For the share of a job's slack, or of an endpoint's SLO, that is used."""
    cost: Amount = 0
    """For money."""
    carbon: Amount = 0
    """For emissions."""

    @model_validator(mode="after")
    def _some_weight(self) -> Self:
        if self.latency + self.cost + self.carbon == 0:
            raise InputError("all three weights are 0. Give at least one a positive value.")
        return self


class Margins(Section):
    """Time reserved for a job beyond its duration."""

    resume: Duration = timedelta(minutes=2)
    """For Airflow to resume the task. 0 also turns off staggered starts and measured margins."""
    resume_each: Duration = timedelta(seconds=2)
    """Added per task that starts at the same time, until it has been measured."""
    pod_startup: Duration = timedelta(minutes=5)
    """For scheduling the pod and pulling its image."""
    node_startup: Duration = timedelta(minutes=10)
    """For a new node, in an autoscaled pool."""


class Batch(Section):
    """How batch jobs are placed."""

    weights: Weights = Weights(latency=0.05, cost=0.6, carbon=0.35)
    min_saving: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The least gain for which a job waits or moves, as a share of its usual score."""
    migration_penalty_usd: Amount = 0
    """Added to egress for each move to another site."""
    margins: Margins = Margins()
    late_penalty: Annotated[float, Field(ge=0, le=1e6)] = 3.5
    """The cost of a late job, in multiples of its usual score; more when prices swing. Higher keeps more slack."""
    freeze: Duration = timedelta(minutes=1)
    """A reservation this close to its start is not moved for a saving. Keep it above `poll_seconds`."""
    pending_timeout: Duration = timedelta(minutes=15)
    """A pod with no node for this long is deleted, and its job replanned."""


class EndpointPolicy(Section):
    """How endpoints are scaled and moved."""

    mode: Literal["observe", "act"] = "observe"
    """Only `act` changes running services. `observe` records the decisions."""
    weights: Weights = Weights(latency=0.5, cost=0.3, carbon=0.2)
    """How target sites and nodes are ranked."""
    watch: WatchPolicy = WatchPolicy()
    migration: MigrationPolicy = MigrationPolicy()

    @property
    def acts(self) -> bool:
        return self.mode == "act"


class Team(Section):
    """A team's quota, and who may submit jobs under it."""

    max_gpus: Annotated[int, Field(ge=0)]
    """The most GPUs that the team's jobs may hold at once, over the whole fleet."""
    users: tuple[Text, ...] = ()
    """The Airflow users who submit for it by form or API."""
    queues: tuple[Text, ...] = ()
    """The queues that submit for it."""


class Allow(Section):
    """What jobs from the form, the API or a queue may use. By default, nothing."""

    images: tuple[Text, ...] = ()
    """Exact image names. A final `*` matches any ending."""
    namespaces: tuple[Text, ...] = ()
    """Allowed namespaces. The first is the default."""
    service_accounts: tuple[Text, ...] = ()
    """Allowed service accounts. The first is the default."""
    sites: tuple[Name, ...] = ()
    """Allowed sites. The first is the default."""
    secrets: tuple[Text, ...] = ()
    """The Secrets, in the job's namespace, that it may read as environment variables."""
    volumes: tuple[Text, ...] = ()
    """The PersistentVolumeClaims that it may mount. One that ends in `:ro` is mounted read-only."""
    max_gpu_hours: Amount = 0
    """The most that one job may use."""


class Retention(Section):
    """How long the store keeps history."""

    signals: Duration = timedelta(days=400)
    """Signals, imported ones included, and grid events. At least 14d."""
    decisions: Duration = timedelta(days=90)
    """The decisions of closed jobs."""
    jobs: Duration = timedelta(days=400)
    """Closed jobs, with their runs and receipts. At least 14d."""

    @field_validator("signals", "jobs")
    @classmethod
    def _long_enough(cls, span: timedelta) -> timedelta:
        if span < timedelta(days=14):
            raise InputError("must be at least 14d, since forecasts and receipts look that far back.")
        return span


class Policy(Section):
    """What to optimise, and what Slackwater may change."""

    version: Version
    """Always 1."""
    slot: Duration = timedelta(minutes=15)
    """The planner's time step, from 10s to 1h. It must divide an hour."""
    carbon: Literal["average", "marginal"] = "average"
    """The carbon signal used in plans and receipts."""
    stale_after: Duration = timedelta(hours=6)
    """A series whose last value ended this long ago is no longer trusted."""
    rollout: RolloutField = Field(default=Rollout(), json_schema_extra={"default": "100%"})
    """The percentage of batch work that is shifted, or `shadow`."""
    rollout_unit: Unit = "dag_run"
    """What is assigned to a rollout group as a whole."""
    batch: Batch = Batch()
    endpoints: EndpointPolicy = EndpointPolicy()
    extender: ExtenderPolicy = ExtenderPolicy()
    teams: dict[Name, Team] = Field(default_factory=dict)
    default_team: Name | None = None
    """The team of tasks and senders that have none. Without it, their jobs are refused if `teams` is set."""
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
