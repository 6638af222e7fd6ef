"""fleet.yaml: the sites, their GPU pools, the feeds that describe their grids, and the endpoints."""

import math
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from slackwater.common.fields import (
    Amount,
    Duration,
    Instant,
    Location,
    Name,
    NestedError,
    Section,
    Text,
    TimeZone,
    Version,
    require_unique,
)
from slackwater.config.endpoints import Endpoint, OwnPods
from slackwater.config.models import POOL_LABEL, Karpenter
from slackwater.config.places import Continent, Coordinates, Milliseconds
from slackwater.config.profiles import Positive
from slackwater.config.regions import REGIONS
from slackwater.config.tariffs import USD, Currency, DemandCharge, EnergyCharge, Holidays
from slackwater.errors import InputError, suggest

MAX_GPUS = 1_000_000

Purchase = Literal["owned", "reserved", "on-demand", "spot"]


class TimeWindow(Section):
    """The half-open interval [start, end)."""

    start: Instant
    """An instant, inclusive."""
    end: Instant
    """An instant, exclusive."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end <= self.start:
            raise NestedError((("end",), "must be after start."))
        return self


class Toleration(Section):
    """A Kubernetes toleration, added to the pool's pods."""

    key: str | None = None
    """The taint's key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """How the value is matched."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect."""


class Kueue(Section):
    """The Kueue queue that admits a pool's workloads."""

    local_queue: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=63)]
    """The LocalQueue, which must exist in each namespace where jobs run."""
    namespace: Name | None = None
    """Where to read its quota. Needed only if LocalQueues of that name lead to different ClusterQueues."""


def _hardware_or_instance(schema: dict[str, Any]) -> None:
    """Let the JSON Schema accept `instance` in place of the hardware keys that it fills in."""
    filled = ["gpu", "watts_per_gpu"]
    schema["required"] = [key for key in schema["required"] if key not in filled]
    schema["anyOf"] = [{"required": filled}, {"required": ["instance"]}]


class Pool(Section):
    """GPUs of one type and one kind of purchase. A job takes all its GPUs from one pool."""

    model_config = ConfigDict(json_schema_extra=_hardware_or_instance)

    name: Name
    """Unique within the site."""
    instance: Text | None = None
    """A type in the catalogue or `instances.yaml`. It fills in the hardware keys, and the on-demand price."""
    gpu: Text
    """The GPU type, such as H100."""
    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS)]
    """The most GPUs that may be in use at once."""
    watts_per_gpu: Annotated[float, Field(gt=0, le=100_000)]
    """Power under load."""
    idle_watts_per_gpu: Annotated[float, Field(ge=0, le=100_000)] = 0
    """Power when idle. A job adds only the difference. Ignored in an autoscaled pool."""
    purchase: Purchase
    """How the GPUs are paid for."""
    usd_per_gpu_hour: Amount = 0
    """The rent, required if on-demand. Spot adds its market's price. A fixed cost if owned or reserved."""
    market: Text | None = None
    """The zone of its spot signals. Required for spot."""
    gpus_per_node: Annotated[int, Field(ge=1, le=MAX_GPUS)] | None = None
    """A pod that needs more is not placed here."""
    gpu_memory_gb: Positive | None = None
    """Memory per GPU. Without it, jobs that state a need are not placed here."""
    memory_gb_per_node: Positive | None = None
    """Host memory for jobs, with the same rule. Needs `gpus_per_node`."""
    maintenance: tuple[TimeWindow, ...] = ()
    """Windows in which nothing is planned here."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """The labels of the pool's nodes. They are added to its pods."""
    tolerations: tuple[Toleration, ...] = ()
    resource: Text = "nvidia.com/gpu"
    """The Kubernetes resource that a pod requests."""
    autoscaled: bool | None = None
    """Nodes are created on demand, so missing ones are not lost capacity. Default: true if rented."""
    kueue: Kueue | None = None
    """Its workloads then wait for Kueue's admission, and Kueue's quota limits its plan."""

    @model_validator(mode="after")
    def _spot_has_market(self) -> Self:
        if self.purchase == "spot" and self.market is None:
            raise NestedError((("market",), "is required for a spot pool. Name the zone of its spot signals."))
        return self

    @model_validator(mode="after")
    def _memory_has_nodes(self) -> Self:
        if self.memory_gb_per_node and not self.gpus_per_node:
            raise NestedError((("gpus_per_node",), "is required with memory_gb_per_node. Add it."))
        return self

    @model_validator(mode="after")
    def _idle_draws_less(self) -> Self:
        if self.idle_watts_per_gpu >= self.watts_per_gpu:
            raise NestedError((("idle_watts_per_gpu",), "must be less than watts_per_gpu."))
        return self

    @property
    def is_paid_for(self) -> bool:
        """Whether its GPUs cost the same, used or not."""
        return self.purchase in ("owned", "reserved")

    @property
    def rent_per_gpu_hour(self) -> float:
        """What using a GPU adds to the bill, apart from power and a spot market's price."""
        return 0 if self.is_paid_for else self.usd_per_gpu_hour

    @property
    def billed_by_node(self) -> bool:
        """Whether a job here may start a node, all of whose GPUs are then paid for."""
        return not self.is_paid_for and (self.gpus_per_node or 1) > 1

    @property
    def grows(self) -> bool:
        return not self.is_paid_for if self.autoscaled is None else self.autoscaled

    @property
    def idle_watts(self) -> float:
        return 0 if self.grows else self.idle_watts_per_gpu

    def width(self, gpus: int, memory_gb: float) -> int:
        """The GPUs that a job occupies on a node: its own, or its share of the host memory in GPUs if that is more."""
        if not (gpus and memory_gb and self.memory_gb_per_node and self.gpus_per_node):
            return gpus
        return max(gpus, math.ceil(min(memory_gb / self.memory_gb_per_node, 1) * self.gpus_per_node - 1e-9))

    def rent_alone(self, gpus: int, memory_gb: float = 0) -> float:
        """The hourly rent in USD of a job that has its nodes to itself."""
        node = self.gpus_per_node or 1
        return self.rent_per_gpu_hour * node * -(-self.width(max(gpus, 1), memory_gb) // node)

    def as_rendered(self) -> Self:
        """A copy with the label and toleration of its rendered NodePool, unless it states its own."""
        tolerated = any(one.key in (self.resource, None) for one in self.tolerations)
        gpu = () if tolerated else (Toleration(key=self.resource, operator="Exists", effect="NoSchedule"),)
        selector = self.node_selector or {POOL_LABEL: self.name}
        return self.model_copy(update={"node_selector": selector, "tolerations": self.tolerations + gpu})

    def fits(self, gpus: int) -> bool:
        """Whether a job of this size could run here with the pool empty."""
        return gpus <= min(self.gpus, self.gpus_per_node or self.gpus)


class Site(Section):
    """One Kubernetes cluster on one power grid."""

    name: Name
    """Up to 63 letters, digits, `.`, `_` and `-`."""
    zone: Text | None = None
    """The grid zone of its price and carbon signals. Required if metered."""
    cloud_region: Text | None = None
    """Such as `us-east-1`. Gives defaults for `zone` and for its feeds' `node` and `region`."""
    timezone: TimeZone = "UTC"
    """An IANA name."""
    energy: Literal["metered", "included"]
    """`metered`: you pay the power price. `included`: power is part of the instance price."""
    pue: Annotated[float, Field(ge=1, le=10)] = 1
    """Total power divided by GPU power."""
    energy_charges: Annotated[tuple[EnergyCharge, ...], Field(max_length=200)] = ()
    """Fees added to the zone's price. All that cover a moment apply. Only if metered."""
    demand_charges: Annotated[tuple[DemandCharge, ...], Field(max_length=50)] | None = None
    """Charges on the month's peak, or `[]` for none. Only if metered."""
    holidays: Holidays = ()
    """The dates that these charges treat as the day `holiday`."""
    fixed_usd_per_month: Amount = 0
    """The utility's standing charge."""
    base_kw: Amount = 0
    """Other load on the same meter. PUE is not applied to it."""
    max_kw: Amount | None = None
    """A permanent power limit, at least `base_kw` plus the idle GPUs."""
    pools: Annotated[tuple[Pool, ...], Field(min_length=1)]
    max_gpus: dict[Purchase, Annotated[int, Field(ge=0, le=MAX_GPUS)]] = Field(default_factory=dict)
    """Quotas over its pools by `purchase`, such as `{spot: 64}`."""
    kubernetes_conn_id: Text | None = None
    """The Airflow connection to the cluster. Without one, a task's own is used at its home."""
    cluster_context: Text | None = None
    """The kubeconfig context, where the connection has several."""
    continent: Continent | None = None
    """Default: that of its time zone."""
    location: Coordinates | None = None
    """Used to estimate round trips that are not stated."""
    rtt_ms: dict[Name, Milliseconds] = Field(default_factory=dict)
    """Measured round trips to other sites. Stating one direction is enough."""
    prometheus_url: Text | None = None
    """Its Prometheus, as pods reach it. Used by canary analysis."""
    prometheus_conn_id: Text | None = None
    """The Airflow connection to that Prometheus. Used by autoscaling."""
    health_url: Annotated[Text, Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")] | None = None
    """Its health route as other clusters reach it, without `/health`."""
    karpenter: Karpenter | None = None

    @model_validator(mode="before")
    @classmethod
    def _zone_of_region(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("zone") or not isinstance(region := data.get("cloud_region"), str):
            return data
        if (grid := REGIONS.get(region.strip())) is None:
            cause = f"the grid of {region!r} is not known, so give the site a zone. {suggest(region, REGIONS)}"
            raise NestedError((("cloud_region",), cause))
        return data | {"zone": grid.zone}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require_unique("pools", (pool.name for pool in self.pools))
        if self.energy == "metered" and self.zone is None:
            raise NestedError((("zone",), "is required where energy is metered. Name the grid zone of its prices."))
        for key in ("energy_charges", "demand_charges") if self.energy == "included" else ():
            if getattr(self, key):
                raise NestedError(((key,), "belong to a power bill, and energy is included here. Set energy: metered."))
        if self.max_kw is not None and self.max_kw < self.standing_kw:
            cause = f"is below the {self.standing_kw:,g} kW of base_kw and idle GPUs, so nothing could run."
            raise NestedError((("max_kw",), cause))
        return self

    @property
    def lacks_demand_charges(self) -> bool:
        """Whether the site is metered and does not state `demand_charges`."""
        return self.energy == "metered" and self.demand_charges is None

    @property
    def standing_kw(self) -> float:
        """The site's load while no job or endpoint runs."""
        return self.base_kw + self.pue * sum(pool.gpus * pool.idle_watts for pool in self.pools) / 1000

    @model_validator(mode="after")
    def _pods_find_rendered_nodes(self) -> Self:
        # The model is frozen, and pydantic takes no copy from a validator.
        vars(self)["pools"] = tuple(pool.as_rendered() if self.renders(pool) else pool for pool in self.pools)
        return self

    def renders(self, pool: Pool) -> bool:
        """Whether `slackwater render` writes a NodePool for it."""
        return bool(self.karpenter and self.karpenter.cluster_name) and pool.grows and not pool.is_paid_for

    def most_gpus(self, pool: Pool) -> int:
        """The most GPUs that one job can have in one of its pools."""
        return min(pool.gpus, pool.gpus_per_node or pool.gpus, self.max_gpus.get(pool.purchase, pool.gpus))

    def usual_pool(self, gpus: int) -> Pool:
        """The cheapest pool that fits, spot pools last."""
        return min(self.pools, key=lambda pool: (gpus > self.most_gpus(pool), *by_cost(pool, gpus)))


def by_cost(pool: Pool, gpus: int, memory_gb: float = 0, speed: float = 1) -> tuple[bool, float, float, str]:
    """A sort key for pools when no signal is known: spot last, then by rent, power and name."""
    watts = pool.watts_per_gpu - pool.idle_watts
    return pool.purchase == "spot", pool.rent_alone(gpus, memory_gb) / speed, watts / speed, pool.name


class FeedEntry(Section):
    """A source of signals, grid events or power readings."""

    name: Name
    """A unique name."""
    type: Text
    """A built-in feed type, or one from an entry point."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The options of that type."""
    conn_id: Text | None = None
    """The Airflow connection with its credentials. Default: `slackwater_TYPE`."""
    every: Duration | None = None
    """The fetch interval. Default: the type's. A failing feed is tried on every run."""
    timeout: Duration = timedelta(minutes=2)
    """For a whole fetch. Keep it and the fallback's under 5m together."""
    stale_after: Duration | None = None
    """Replaces the policy's `stale_after` for its series."""
    fallback: Name | None = None
    """Another feed, fetched only while this one fails or is half way to stale."""

    @field_validator("every", "timeout", "stale_after")
    @classmethod
    def _not_zero(cls, span: timedelta | None) -> timedelta | None:
        if span == timedelta(0):
            raise InputError("must be longer than 0s.")
        return span

    @property
    def source(self) -> str:
        """The source name under which its values and events are stored."""
        return f"{self.type}/{self.name}"


class Fleet(Section):
    """The sites, feeds and endpoints."""

    version: Version
    """Always 1."""
    currency: Currency = USD
    egress_usd_per_gb: Amount = 0
    """The price of moving data to another site."""
    transfer_gb_per_minute: Annotated[float, Field(gt=0, le=1e9)] = 6
    """The transfer rate. The time is added to the margin of a job that leaves home."""
    sites: Annotated[tuple[Site, ...], Field(min_length=1)]
    feeds: tuple[FeedEntry, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()
    own_pods: OwnPods = OwnPods()

    @model_validator(mode="after")
    def _unique_names(self) -> Self:
        require_unique("sites", (site.name for site in self.sites))
        require_unique("feeds", (feed.name for feed in self.feeds))
        require_unique("endpoints", (endpoint.name for endpoint in self.endpoints))
        return self

    @model_validator(mode="after")
    def _known_sites(self) -> Self:
        named: list[tuple[Location, str]] = [
            (("sites", index, "rtt_ms", other), other) for index, site in enumerate(self.sites) for other in site.rtt_ms
        ]
        for index, endpoint in enumerate(self.endpoints):
            named += [(("endpoints", index, *at), name) for at, name in endpoint.named_sites()]
        named += [(("own_pods", "agent_runtime_class", name), name) for name in self.own_pods.agent_runtime_class]
        for at, name in named:
            try:
                self.site(name)
            except InputError as error:
                raise NestedError((at, str(error))) from None
        for index, endpoint in enumerate(self.endpoints):
            for site, pool in endpoint.pools.items():
                if not self.find(site, pool):
                    hint = suggest(pool, (one.name for one in self.site(site).pools))
                    raise NestedError((("endpoints", index, "pools", site), f"{site} has no pool {pool!r}. {hint}"))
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
