"""The inference endpoints in fleet.yaml."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from slackwater.config.fields import Name, NestedError, Section, Text
from slackwater.config.models import ServedModel
from slackwater.config.moving import Moving
from slackwater.config.places import Users
from slackwater.config.profiles import Positive, Profile
from slackwater.config.routing import Probe, Routing
from slackwater.config.scaling import Scaling
from slackwater.errors import InputError

MAX_SERVICE_REPLICAS = 10
"""The most that LLMKube accepts in an InferenceService."""

ReplicaCount = Annotated[int, Field(ge=0, le=1000)]


def _object_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot name a Kubernetes object. Use up to 63 of a-z, 0-9, '-' and '.'.")
    return name


ObjectName = Annotated[str, AfterValidator(_object_name)]


def _or_a_path(schema: dict[str, Any]) -> None:
    schema["anyOf"].append({"type": "string"})


class Slo(Section):
    """What users are promised, their round trip to the site included."""

    p95_ms: Positive
    p99_ms: Positive | None = None
    error_rate: Annotated[float, Field(gt=0, lt=1)] = 0.01


class Replicas(Section):
    min: ReplicaCount = 1
    """0 lets it scale to zero."""
    max: Annotated[ReplicaCount, Field(ge=1)] = 1

    @model_validator(mode="before")
    @classmethod
    def _max_follows_min(cls, data: Any) -> Any:
        if isinstance(data, dict) and "max" not in data and str(data.get("min")).strip().isdecimal():
            return data | {"max": max(int(data["min"]), 1)}
        return data

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max < self.min:
            raise NestedError((("max",), f"is below min, which is {self.min}."))
        return self


class Endpoint(Section):
    """A model that serves requests. Each of its sites has an object of this name, and one site has the traffic."""

    name: ObjectName
    kind: Literal["InferenceService", "Deployment"] = "InferenceService"
    namespace: ObjectName = "default"
    home: Name
    sites: tuple[Name, ...] = ()
    """Where else it may run."""
    slo: Slo
    replicas: Replicas = Replicas()
    gpus: Annotated[int, Field(ge=0, le=64)] = 1
    """Of one replica."""
    port: Annotated[int, Field(ge=1, le=65535)] = 8080
    """Where its pods take requests."""
    critical: bool = False
    """Keeps it off spot capacity."""
    users: tuple[Users, ...] = ()
    """Default: beside its home site."""
    profile: Annotated[Profile | None, Field(json_schema_extra=_or_a_path)] = None
    """Its speed on each GPU type: the path of a profile, from this file's folder, or the profile itself."""
    pools: dict[Name, Name] = Field(default_factory=dict)
    """A pool by site, where it is not to be chosen from the profile."""
    model: ServedModel | None = None
    probe: Probe = Probe()
    router: Routing | None = None
    """What splits its traffic between sites. Without one it is never moved."""
    scaling: Scaling | None = None
    """Without it, its replicas are left as they are."""
    moving: Moving = Moving()

    @property
    def allowed_sites(self) -> tuple[str, ...]:
        """Home first."""
        return tuple(dict.fromkeys((self.home, *self.sites)))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind == "InferenceService" and self.replicas.max > MAX_SERVICE_REPLICAS:
            raise NestedError((("replicas", "max"), f"LLMKube runs at most {MAX_SERVICE_REPLICAS} replicas."))
        if self.router and (missing := [site for site in self.allowed_sites if site not in self.router.backends]):
            raise NestedError(
                (("router", "backends"), f"has no entry for {', '.join(missing)}. Add one for each site.")
            )
        return self

    def named_sites(self) -> list[tuple[tuple[str | int, ...], str]]:
        """Each mention of a site, and where it stands."""
        named: list[tuple[tuple[str | int, ...], str]] = [(("home",), self.home)]
        named += [(("sites", index), site) for index, site in enumerate(self.sites)]
        named += [(("pools", site), site) for site in self.pools]
        for index, group in enumerate(self.users):
            named += [(("users", index, "site"), group.site)] if group.site else []
            named += [(("users", index, "rtt_ms", site), site) for site in group.rtt_ms]
        if self.scaling and self.scaling.gateway and self.scaling.gateway.site:
            named += [(("scaling", "gateway", "site"), self.scaling.gateway.site)]
        if self.router:
            named += [(("router", "site"), self.router.site)]
            named += [(("router", "backends", site), site) for site in self.router.backends]
        return named


class OwnPods(Section):
    """How Slackwater's own pods run in each cluster: migration steps, the extender and the health route."""

    image: Text = "slackwater:latest"
    """An image that has the `slackwater` command."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    namespace: ObjectName = "slackwater"
    scheduler_image: Text = "registry.k8s.io/kube-scheduler:v1.34.3"
    """For the second scheduler. Its minor version must be that of the clusters, or the one before."""
