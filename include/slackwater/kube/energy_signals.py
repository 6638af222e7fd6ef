"""The EnergySignal object: one region's price, carbon and stress, as each cluster holds them.

Every field is optional, and one that is absent is unknown. The CRD's schema is made from these models.
"""

import hashlib
import logging
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from slackwater.kube.objects import ENERGY_SIGNAL, Cluster, Manifest

log = logging.getLogger(__name__)

HAND_WRITTEN_LIFE = timedelta(hours=6)
"""How long after its timestamp an object with no `expiresAt` is trusted."""

StressLevel = Literal["low", "medium", "high"]
_Amount = Annotated[float, Field(ge=0, le=1e12)]
_Positive = Annotated[float, Field(ge=1e-9, le=1e12)]


class _Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class EndpointSignal(_Part):
    """How one endpoint runs in one pool."""

    speed: _Positive | None = None
    """Its throughput on one GPU. Only the proportions between pools matter."""
    latency_ms: _Amount | None = None
    """At p95, with its users' round trip."""
    watts_per_gpu: _Positive | None = None


class PoolSignal(_Part):
    """GPUs of one type, bought one way."""

    name: str
    node_selector: dict[str, str] = Field(default_factory=dict)
    resource: str = "nvidia.com/gpu"
    purchase: Literal["owned", "reserved", "on-demand", "spot"] | None = None
    usd_per_gpu_hour: _Amount | None = None
    """The instance price, a spot market's included."""
    watts_per_gpu: _Positive | None = None
    speed: _Positive | None = None
    """The throughput of one GPU. Only the proportions between pools matter."""
    spot_available: bool | None = None
    preemptions_per_hour: _Amount | None = None
    endpoints: dict[str, EndpointSignal] = Field(default_factory=dict)
    """By namespace/name."""


class ScoringPolicy(_Part):
    """The policy that the extender applies."""

    latency_weight: _Amount = 0.5
    cost_weight: _Amount = 0.3
    carbon_weight: _Amount = 0.2
    resilience: _Amount = 0.1
    usual_price_usd_per_mwh: _Positive = Field(default=60, alias="usualPriceUsdPerMWh")
    usual_carbon_g_per_kwh: _Positive = Field(default=400, alias="usualCarbonGCO2PerKWh")
    migration_penalty_usd: _Amount = 0
    egress_usd_per_gb: _Amount = 0.02
    small_data_gb: _Amount = 1
    large_data_gb: _Amount = 500
    pod_lifetime_seconds: _Positive = 6 * 3600
    lost_per_preemption_seconds: _Amount = 600


class EnergySignal(_Part):
    """What is known of a region's power now. A value that is absent is unknown."""

    price_usd_per_mwh: Annotated[float, Field(ge=-1e12, le=1e12)] | None = Field(default=None, alias="priceUsdPerMWh")
    """The power price, which may be negative."""
    carbon_g_per_kwh: _Amount | None = Field(default=None, alias="carbonGCO2PerKWh")
    """The carbon intensity, average or marginal as the policy says."""
    stress_level: StressLevel | None = None
    """The stress on the grid."""
    timestamp: AwareDatetime | None = None
    """When these values held."""
    expires_at: AwareDatetime | None = None
    """When they stop being trusted. Default: 6 hours after the timestamp."""
    site: str | None = None
    """Its name in fleet.yaml."""
    region: str | None = None
    """The topology.kubernetes.io/region of its nodes. The object's name matches too."""
    zone: str | None = None
    """The grid zone."""
    local: bool = False
    """Whether this cluster is that site's own."""
    generated: bool = False
    """Whether any of the values is made up."""
    energy: Literal["metered", "included"] = "metered"
    """Where power is included in the instance price, its price is not counted."""
    pue: Annotated[float, Field(ge=1, le=10)] = 1
    rtt_ms: dict[str, _Amount] = Field(default_factory=dict)
    """Round trips to other regions, by the names of their objects."""
    pools: tuple[PoolSignal, ...] = ()
    scoring: ScoringPolicy | None = None

    def is_fresh(self, now: datetime) -> bool:
        if self.expires_at:
            return now < self.expires_at
        return self.timestamp is None or now - self.timestamp < HAND_WRITTEN_LIFE

    def spec(self) -> Manifest:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def object_name(site: str) -> str:
    """The site's own name where Kubernetes allows it, both for an object and as a label's value."""
    if re.fullmatch(r"[a-z0-9]+([-.][a-z0-9]+)*", site):
        return site
    plain = "-".join(re.findall(r"[a-z0-9]+", site.lower()))[:54].strip("-") or "site"
    return f"{plain}-{hashlib.sha256(site.encode()).hexdigest()[:8]}"


def parse_signals(objects: Iterable[Manifest]) -> dict[str, EnergySignal]:
    """The signals by object name, sorted. An invalid one is logged and left out."""
    signals = {}
    for one in sorted(objects, key=lambda one: one["metadata"]["name"]):
        name = one["metadata"]["name"]
        try:
            signals[name] = EnergySignal.model_validate(one.get("spec") or {})
        except ValidationError as error:
            first = error.errors()[0]
            log.warning("Ignoring EnergySignal %s: %s: %s.", name, ".".join(map(str, first["loc"])), first["msg"])
    return signals


def read_signals(cluster: Cluster) -> dict[str, EnergySignal]:
    """The cluster's signals, expired ones included. Empty if it lacks the CRD."""
    return parse_signals(cluster.list(ENERGY_SIGNAL))
