"""How requests reach an endpoint, and how a canary is probed and analysed."""

import re
from datetime import timedelta
from string import Template
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from slackwater.common.fields import Duration, Name, NestedError, Section, Text
from slackwater.errors import InputError, suggest

PLACEHOLDERS = ("name", "namespace", "site", "backend", "pods")
_CLUSTER_PROPAGATION = timedelta(seconds=5)
_ROUTE53_PROPAGATION = timedelta(seconds=60)


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise InputError(f"{text!r} is not a regular expression: {error}.") from None
    return text


def _selector(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z_:][\w:]*\{.+\}", text, re.ASCII):
        raise InputError('write a metric and its labels, with no function, such as requests_total{service="$backend"}.')
    used = Template(text).get_identifiers()
    if unknown := [name for name in used if name not in PLACEHOLDERS]:
        raise InputError(f"${unknown[0]} stands for nothing. {suggest(unknown[0], PLACEHOLDERS)}")
    if not {"site", "backend", "pods"} & set(used):
        raise InputError("use $backend, $site or $pods in it, or the other sites' requests would be judged too.")
    return text


Selector = Annotated[str, Field(max_length=2000), AfterValidator(_selector)]
Label = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$", max_length=253)]
Metric = Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$", max_length=253)]


class GatewayMetrics(Section):
    """The gateway's series for one site's requests, used in place of the runtime's."""

    latency: Selector
    """A selector for the buckets of a latency histogram."""
    unit: Literal["seconds", "milliseconds"] = "seconds"
    """The histogram's unit."""
    requests: Selector | None = None
    """A selector for a counter of all requests. Without it, probes measure errors."""
    status_label: Label = "code"
    """The counter's label for the HTTP status."""
    error_statuses: Annotated[Text, AfterValidator(_regular_expression)] = "5..|429|0"
    """A regular expression for the statuses that are errors."""


class Routing(Section):
    """The object whose weights split an endpoint's traffic."""

    type: Literal["httproute", "virtualservice", "route53"]
    """The kind of router."""
    site: Name
    """The cluster that holds it, or from which Route 53 is called."""
    name: Text
    """The object's name, or the records' domain name."""
    namespace: Text | None = None
    """Default: the endpoint's."""
    backends: dict[Name, Text]
    """By site: a backendRef's `name` or `namespace/name`, a `host` or `host/subset`, or a `SetIdentifier`."""
    url: Annotated[Text, Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")] | None = None
    """The endpoint's address through this router, as pods reach it. Each shift is probed there."""
    host: Annotated[Text, Field(pattern=r"^[!-~]+$")] | None = None
    """The Host header for `url`, if it differs."""
    propagation: Duration | None = None
    """How long a change takes to reach every proxy or name server. Default: 5s, and 60s for Route 53."""
    hosted_zone_id: Annotated[str, Field(pattern=r"^(/hostedzone/)?[A-Z0-9]{1,32}$")] | None = None
    """Required for Route 53."""
    ttl: Duration = timedelta(seconds=60)
    """How long clients keep a Route 53 address. Raise it if they ignore TTLs or keep connections open."""
    metrics: GatewayMetrics | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type == "route53" and not self.hosted_zone_id:
            raise NestedError((("hosted_zone_id",), "is needed for Route 53."))
        if self.type != "route53" and self.hosted_zone_id:
            raise NestedError((("hosted_zone_id",), "is for type route53 alone."))
        seen: dict[str, str] = {}
        for site, backend in self.backends.items():
            if seen.setdefault(backend, site) != site:
                raise NestedError((("backends", site), f"is {seen[backend]}'s backend too. Give each site its own."))
        return self

    @property
    def settle(self) -> timedelta:
        """How long requests may still follow the old weights."""
        usual, cached = (
            (_ROUTE53_PROPAGATION, self.ttl) if self.type == "route53" else (_CLUSTER_PROPAGATION, timedelta(0))
        )
        return (usual if self.propagation is None else self.propagation) + cached


class Probe(Section):
    """The request that checks a replica."""

    path: Annotated[Text, Field(pattern=r"^/[!-~]*$")] = "/v1/chat/completions"
    """Paths that end in `/completions` or `/embeddings` have a built-in body."""
    model: Text | None = None
    """Default: the first in `/v1/models`."""
    body: dict[str, JsonValue] | None = None
    """The JSON to send, written as YAML. Default: a short prompt for 4 tokens."""
    expect: Text | None = None
    """Text that the reply must hold."""
    api_key_secret: Text | None = None
    """A Secret in Slackwater's namespace, whose `api-key` is sent as a bearer token."""
    in_flight_gauges: tuple[Metric, ...] = ()
    """Gauges in the pod's `/metrics` that add up to its running and queued requests."""

    @model_validator(mode="after")
    def _has_a_body(self) -> Self:
        if self.body is None and not self.path.endswith(("/completions", "/embeddings")):
            raise NestedError((("body",), "is needed, unless path ends in /completions or /embeddings."))
        return self


class Canary(Section):
    """The evidence that canary analysis needs for a verdict."""

    min_requests: Annotated[int, Field(ge=1)] = 100
    """The fewest requests for a pass."""
    timeout: Duration = timedelta(minutes=10)
    """A step that is inconclusive for this long is rolled back. In the bake, it counts from the end."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """The confidence with which a pass rules out the next two margins."""
    tolerance: Annotated[float, Field(ge=0, le=10)] = 0.2
    """A pass rules out a p95 that is this share over the SLO."""
    rare_margin: Annotated[float, Field(gt=0, le=0.5)] = 0.02
    """A pass rules out a share of errors, or of requests beyond the p99, this much above the SLO's."""
    interval: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(seconds=2)
    """The time between two evaluations."""
    probes_per_second: Annotated[float, Field(gt=0, le=200)] = 5
    """The highest probe rate over all replicas."""
    probes_per_replica: Annotated[int, Field(ge=1, le=32)] = 2
    """The most probes in flight per replica."""
    idle_after: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(seconds=90)
    """Probes are used if Prometheus saw under `min_requests` in this time. Allow three scrapes."""
    pod_label: Label = "pod"
    """The pod label in the runtime's series."""
    namespace_label: Label = "namespace"
    """The namespace label in the runtime's series."""
