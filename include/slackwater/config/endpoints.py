"""The inference endpoints in fleet.yaml."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from slackwater.common.fields import Location, Name, NestedError, Section, Text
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
    """The service level objective. Latency covers the whole reply and the users' round trip."""

    p95_ms: Positive
    """The 95th percentile of latency."""
    p99_ms: Positive | None = None
    """The 99th percentile of latency."""
    error_rate: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """The share of requests that may fail."""


class Replicas(Section):
    """The range of the replica count."""

    min: ReplicaCount = 1
    """0 allows scaling to zero."""
    max: Annotated[ReplicaCount, Field(ge=1)] = 1
    """Follows `min` if left out. LLMKube allows at most 10."""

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
    """The object's name in each cluster."""
    kind: Literal["InferenceService", "Deployment"] = "InferenceService"
    """The object's kind."""
    namespace: ObjectName = "default"
    """The object's namespace."""
    home: Name
    """The site where it normally serves."""
    sites: tuple[Name, ...] = ()
    """Other sites where it may serve."""
    slo: Slo
    replicas: Replicas = Replicas()
    gpus: Annotated[int, Field(ge=0, le=64)] = 1
    """GPUs per replica, unless the profile states them."""
    port: Annotated[int, Field(ge=1, le=65535)] = 8080
    """The port on which its pods serve."""
    critical: bool = False
    """Keeps it off spot capacity."""
    users: tuple[Users, ...] = ()
    """Where its users are. Default: at the home site."""
    profile: Annotated[Profile | None, Field(json_schema_extra=_or_a_path)] = None
    """A hardware profile, inline or as a path relative to this file."""
    pools: dict[Name, Name] = Field(default_factory=dict)
    """The pool to use, by site. Default: the cheapest per request."""
    model: ServedModel | None = None
    probe: Probe = Probe()
    router: Routing | None = None
    """The object that splits its traffic between sites. Without one it is never moved."""
    scaling: Scaling | None = None
    """`{}` turns on autoscaling. Without it, replicas are left alone."""
    moving: Moving = Moving()

    @property
    def allowed_sites(self) -> tuple[str, ...]:
        """The sites where it may serve, home first."""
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

    @property
    def service(self) -> str:
        """The Service in front of its pods at each site."""
        return (self.scaling and self.scaling.hold.service) or self.name.replace(".", "-")

    def faults(self) -> Iterator[tuple[Location, str]]:
        """Why LLMKube could not serve what would be rendered for it."""
        if self.model is None or self.kind != "InferenceService":
            return
        yield from ((("model", *at), cause) for at, cause in self.model.faults())
        if self.name[0].isdigit():
            yield ("name",), "must begin with a letter, since LLMKube names a Service after it."
        if self.model.is_on_host and self.replicas.max > 1 and not self.model.cache_claim:
            yield ("model", "source"), "is copied to a cache that one node alone can mount. Add a cache_claim."

    def named_sites(self) -> list[tuple[tuple[str | int, ...], str]]:
        """Each site name that the endpoint refers to, with its location in the file."""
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
    """Settings for Slackwater's own pods, such as migration steps and the extender."""

    image: Text = "slackwater:latest"
    """An image with the `slackwater` command, of the release that Airflow runs."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """As in Kubernetes."""
    namespace: ObjectName = "slackwater"
    """Holds these pods and their service accounts."""
    scheduler: bool = False
    """Renders the second scheduler."""
    scheduler_image: Text = "registry.k8s.io/kube-scheduler:v1.34.3"
    """The second scheduler. Its minor version must be the clusters', or one before."""
    agent: bool = False
    """Renders the power agent."""
    agent_runtime_class: dict[Name, str] = Field(default_factory=dict)
    """The agent's RuntimeClass by site, or `""` for none. Default: `nvidia`, and none at a site with `karpenter`."""
    doctor_account: bool = False
    """Renders a read-only account for running `slackwater doctor` without Airflow's connection."""
