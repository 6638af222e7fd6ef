"""How an endpoint's replicas follow its demand."""

import re
from datetime import date, timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from slackwater.common.fields import Duration, Name, NestedError, Section, Text, TimeZone
from slackwater.config.profiles import Positive
from slackwater.errors import InputError

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun", "holiday"]
DAYS: tuple[Day, ...] = get_args(Day)
LONGEST_SPAN = timedelta(days=1)


def _clock_time(text: object) -> str:
    match = re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)", str(text).strip())
    if not match:
        raise InputError(f'{text!r} is not a time from "00:00" to "24:00".')
    return match[0].zfill(5)


def _at_most_a_day(span: timedelta) -> timedelta:
    if span > LONGEST_SPAN:
        raise InputError("may be at most 1d.")
    return span


def _at_least_a_minute(span: timedelta) -> timedelta:
    if span < timedelta(minutes=1):
        raise InputError("must be at least 1m.")
    return span


ClockTime = Annotated[str, BeforeValidator(_clock_time)]
Span = Annotated[Duration, AfterValidator(_at_most_a_day)]
Wait = Annotated[Span, AfterValidator(_at_least_a_minute)]
Share = Annotated[float, Field(gt=0, lt=0.5)]
LabelName = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class CalendarWindow(Section):
    """A period in local time. One that passes midnight belongs to the day on which it starts."""

    replicas: Annotated[int, Field(ge=0, le=1000)]
    """0 puts the endpoint to sleep. Any other number is a minimum."""
    days: Annotated[tuple[Day, ...], Field(min_length=1)] = DAYS
    """The days on which it applies."""
    start: ClockTime = "00:00"
    """The local time at which it begins."""
    end: ClockTime = "24:00"
    """The local time at which it ends."""
    wake_on_requests: bool = False
    """Requests wake the endpoint during a sleep. Otherwise they fail."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == self.end:
            raise NestedError((("end",), "is the same as start. Leave both out for the whole day."))
        return self


class Gateway(Section):
    """The proxy in front of the endpoint, which also counts requests while there is no replica."""

    type: Literal["traefik", "istio", "envoy", "query"]
    """The kind of gateway."""
    match: Text | None = None
    """A regular expression for the gateway's name for the endpoint, if the default does not fit."""
    query: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """For the type `query`: PromQL for request counters, without `rate` or `sum`."""
    site: Name | None = None
    """The site whose Prometheus has the counter. Default: the router's, or else the serving site."""

    @model_validator(mode="after")
    def _query_goes_with_its_type(self) -> Self:
        if (self.type == "query") != (self.query is not None):
            raise NestedError((("query" if self.query else "type",), "`type: query` and `query` go together."))
        return self


class Holding(Section):
    """The proxy that holds requests while no replica is ready. It is rendered where `replicas.min` is 0."""

    max_requests: Annotated[int, Field(ge=1, le=10_000)] = 500
    """The most requests in each of its two pods."""
    max_body_mb: Annotated[int, Field(ge=1, le=1000)] = 16
    """The largest body, in MiB. All of a pod's bodies together may be 8 times that."""
    service: Annotated[str, Field(pattern=r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$")] | None = None
    """The Service that it joins. Default: the endpoint's name."""
    propagation: Annotated[Duration, Field(le=timedelta(minutes=1))] = timedelta(seconds=5)
    """How long gateways take to learn of a change to a Service's pods. At most 1m."""


class Scaling(Section):
    """Autoscaling between `replicas.min` and `replicas.max`. A duration may be at most 1d."""

    calendar: Annotated[tuple[CalendarWindow, ...], Field(max_length=50)] = ()
    """Scheduled replica counts. The first window that covers a moment applies."""
    timezone: TimeZone | None = None
    """For the calendar and the daily pattern. Default: the home site's."""
    holidays: Annotated[tuple[date, ...], Field(max_length=1000)] = ()
    """The dates that count as the day `holiday`."""
    idle_after: Wait | None = None
    """Replaces `patience` with a timer: scale to zero this long after the last request."""
    patience: Wait = timedelta(minutes=14)
    """The last replica stays while a request is expected at least this often."""
    wait_per_hour_saved: Annotated[Span, Field(gt=timedelta(0))] | None = None
    """Replaces `patience`: the most waiting, summed over requests, that an hour at zero may be expected to cause."""
    max_wait: Wait = timedelta(minutes=15)
    """The longest that a request is held. An endpoint that takes longer to start is not put to sleep."""
    overload_share: Share = 0.005
    """The share of requests that may exceed capacity. It sets the margin."""
    requests_per_second: Positive | None = None
    """One replica's capacity. Default: the profile's. With neither, only a queue adds replicas."""
    queue_per_replica: Positive = 4
    """One replica is added per this many queued requests, up to double the ready count."""
    scale_down_after: Span = timedelta(minutes=5)
    """How long a count above one must be too high, and at least one cold start."""
    drain_timeout: Span = timedelta(minutes=10)
    """How long requests in flight may delay a scheduled sleep."""
    warm_ahead: bool = True
    """Starts replicas one cold start ahead of the calendar and the forecast."""
    cold_start: Span | None = None
    """Used until one has been measured. Default: the profile's `warmup`, or else 5m."""
    keep_room: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Replicas whose GPUs are kept from batch jobs. Default: the calendar's largest count, or else 1."""
    no_warmup: bool = False
    """Renders LLMKube's `noWarmup`: llama.cpp is ready sooner, and its first request is slower."""
    hold: Holding = Holding()
    gateway: Gateway | None = None
    labels: dict[LabelName, Text] = Field(default_factory=dict)
    """Regular expressions that select its pods' series, in place of `namespace` and `pod`."""

    @model_validator(mode="after")
    def _one_idle_rule(self) -> Self:
        if self.idle_after and self.wait_per_hour_saved:
            raise NestedError((("wait_per_hour_saved",), "cannot stand beside idle_after. Remove one."))
        return self
