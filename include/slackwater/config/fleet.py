"""fleet.yaml: the sites, their GPU pools, and the feeds that describe their grids."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator, model_validator

from slackwater.config.document import Document
from slackwater.config.fields import (
    Amount,
    Duration,
    Instant,
    Name,
    NestedError,
    Section,
    Text,
    Version,
    require_unique,
)
from slackwater.config.regions import REGIONS
from slackwater.errors import InputError, suggest

MAX_GPUS = 1_000_000


class Window(Section):
    """The half-open interval [start, end)."""

    start: Instant
    end: Instant

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end <= self.start:
            raise NestedError((("end",), "must be after start."))
        return self


class Toleration(Section):
    """A Kubernetes toleration."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Pool(Section):
    """GPUs of one type, bought one way. A job holds all its GPUs in one pool."""

    name: Name
    gpu: Text
    """The GPU type, such as H100."""
    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS)]
    """The most GPUs that may be in use at once."""
    watts_per_gpu: Annotated[float, Field(gt=0, le=100_000)]
    purchase: Literal["owned", "on-demand", "spot"]
    usd_per_gpu_hour: Amount = 0
    """The instance price. A spot pool pays its market's price on top."""
    market: Text | None = None
    """The zone of this pool's spot signals."""
    gpus_per_node: Annotated[int, Field(ge=1, le=MAX_GPUS)] | None = None
    """A job is one pod, so no job larger than this goes here."""
    maintenance: tuple[Window, ...] = ()
    """Nothing is planned here during these windows."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Node labels that pick out this pool in the site's cluster."""
    tolerations: tuple[Toleration, ...] = ()
    resource: Text = "nvidia.com/gpu"
    """The Kubernetes resource that a pod requests."""
    autoscaled: bool | None = None
    """Whether nodes come on demand, so that absent nodes are not lost capacity. Default: true unless owned."""

    @model_validator(mode="after")
    def _spot_has_market(self) -> Self:
        if self.purchase == "spot" and self.market is None:
            raise NestedError((("market",), "is required for a spot pool. Name the zone of its spot signals."))
        return self

    @property
    def grows(self) -> bool:
        return self.purchase != "owned" if self.autoscaled is None else self.autoscaled

    def fits(self, gpus: int) -> bool:
        """Whether a job of this size could run here with the pool empty."""
        return gpus <= min(self.gpus, self.gpus_per_node or self.gpus)


class Site(Section):
    """One Kubernetes cluster on one grid."""

    name: Name
    zone: Text | None = None
    """The grid zone whose price and carbon signals apply."""
    cloud_region: Text | None = None
    """Such as us-east-1. It gives `zone` its default, and tells feeds which part of the grid to read."""
    timezone: str = "UTC"
    energy: Literal["metered", "included"]
    """`metered`: you pay the power price. `included`: power is part of the instance price."""
    pue: Annotated[float, Field(ge=1, le=10)] = 1
    pools: Annotated[tuple[Pool, ...], Field(min_length=1)]
    kubernetes_conn_id: Text | None = None
    """The Airflow connection to this cluster. Without one, a task's own connection serves its home site."""
    cluster_context: Text | None = None
    """The kubeconfig context, where the connection has several."""

    @model_validator(mode="before")
    @classmethod
    def _zone_of_region(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("zone") or not isinstance(region := data.get("cloud_region"), str):
            return data
        if (grid := REGIONS.get(region.strip())) is None:
            cause = f"the grid of {region!r} is not known, so give the site a zone. {suggest(region, REGIONS)}"
            raise NestedError((("cloud_region",), cause))
        return data | {"zone": grid.zone}

    @field_validator("timezone")
    @classmethod
    def _known_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise InputError(f"{name!r} is not a time zone. {suggest(name, available_timezones())}") from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_unique("pools", (pool.name for pool in self.pools))
        if self.energy == "metered" and self.zone is None:
            raise NestedError((("zone",), "is required where energy is metered. Name the grid zone of its prices."))
        return self

    def usual_pool(self, gpus: int) -> Pool:
        """Where a job would run without Slackwater: the first pool that fits, spot pools last."""
        return min(self.pools, key=lambda pool: (not pool.fits(gpus), pool.purchase == "spot"))


class FeedEntry(Section):
    """A source of signals. Its type defines its options."""

    name: Name
    type: Text
    options: dict[str, Any] = Field(default_factory=dict)
    conn_id: Text | None = None
    """The Airflow connection that holds its key. Default, for a type that needs one: slackwater_TYPE."""
    every: Duration | None = None
    """How often it is fetched. Each type has its default."""
    timeout: Duration = timedelta(minutes=2)
    """The longest that one fetch may take, with all its requests and waits."""
    stale_after: Duration | None = None
    """Its series are no longer trusted this long after their last value. Default: the policy's."""
    fallback: Name | None = None
    """Another feed, which is fetched only while this one fails or lags."""

    @field_validator("every", "timeout", "stale_after")
    @classmethod
    def _not_zero(cls, span: timedelta | None) -> timedelta | None:
        if span == timedelta(0):
            raise InputError("must be longer than 0s.")
        return span

    @property
    def source(self) -> str:
        """What its values and events are stored under."""
        return f"{self.type}/{self.name}"


class Fleet(Section):
    """Where jobs can run."""

    version: Version
    egress_usd_per_gb: Amount = 0
    """What it costs to move a job's data to another site."""
    transfer_gb_per_minute: Annotated[float, Field(gt=0, le=1e9)] = 6
    """How fast that data moves. The time is added to the margin of a job that leaves home."""
    sites: Annotated[tuple[Site, ...], Field(min_length=1)]
    feeds: tuple[FeedEntry, ...] = ()

    @model_validator(mode="after")
    def _unique_names(self) -> Self:
        require_unique("sites", (site.name for site in self.sites))
        require_unique("feeds", (feed.name for feed in self.feeds))
        return self

    def site(self, name: str) -> Site:
        for site in self.sites:
            if site.name == name:
                return site
        raise InputError(f"{name!r} is not a site in the fleet. {suggest(name, (site.name for site in self.sites))}")

    def find(self, site: str, pool: str) -> tuple[Site, Pool] | None:
        """A site and one of its pools, or None if either has been removed."""
        return next(((s, p) for s in self.sites if s.name == site for p in s.pools if p.name == pool), None)

    def transfer_time(self, data_gb: float) -> timedelta:
        return timedelta(seconds=round(60 * data_gb / self.transfer_gb_per_minute))


def load_fleet(path: Path | str) -> Fleet:
    """Read fleet.yaml. Raises `InputError` with the file, line and cause of each finding."""
    return Document(path).validate(Fleet)
