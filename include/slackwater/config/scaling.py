"""How an endpoint's replicas follow its demand."""

import re
from datetime import date, timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from slackwater.config.fields import Duration, Name, NestedError, Section, Text, TimeZone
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
    """Times of the local clock. One that ends before it starts runs past midnight, and belongs to its first day."""

    replicas: Annotated[int, Field(ge=0, le=1000)]
    """0 puts the endpoint to sleep. Any other number is the least that it has."""
    days: Annotated[tuple[Day, ...], Field(min_length=1)] = DAYS
    start: ClockTime = "00:00"
    end: ClockTime = "24:00"
    wake_on_requests: bool = False
    """Whether requests keep or bring it up while it should sleep."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == self.end:
            raise NestedError((("end",), "is the same as start. Leave both out for the whole day."))
        return self


class Gateway(Section):
    """What counts requests in front of the endpoint, and so sees those that find no replica."""

    type: Literal["traefik", "istio", "envoy", "query"]
    match: Text | None = None
    """A regular expression for the gateway's name for the endpoint, where the usual one does not fit."""
    query: Annotated[str, Field(min_length=1, max_length=2000)] | None = None
    """PromQL for one or more counters of requests, without `rate` or `sum`."""
    site: Name | None = None
    """Whose Prometheus has it. Default: the router's site, or else the one that serves."""

    @model_validator(mode="after")
    def _query_goes_with_its_type(self) -> Self:
        if (self.type == "query") != (self.query is not None):
            raise NestedError((("query" if self.query else "type",), "`type: query` and `query` go together."))
        return self


class Scaling(Section):
    """`scaling: {}` follows demand, between the endpoint's least and most replicas."""

    calendar: Annotated[tuple[CalendarWindow, ...], Field(max_length=50)] = ()
    """The first window that covers a moment counts."""
    timezone: TimeZone | None = None
    """Of the calendar, and of the users' day. Default: the home site's."""
    holidays: Annotated[tuple[date, ...], Field(max_length=1000)] = ()
    """These dates count as the day `holiday`, and not as their day of the week."""
    idle_after: Wait | None = None
    """Go to zero this long after the last request, in place of judging by `patience`."""
    patience: Wait = timedelta(minutes=14)
    """The last replica stays while a request is expected at least this often."""
    overload_share: Share = 0.005
    """The share of requests that may be more than the replicas can serve."""
    requests_per_second: Positive | None = None
    """What one replica serves within the SLO. Default: the profile's."""
    queue_per_replica: Positive = 4
    """One more replica is added for this many waiting requests."""
    scale_down_after: Span = timedelta(minutes=5)
    """A count above one is kept until it has been too high for this long."""
    drain_timeout: Span = timedelta(minutes=10)
    """How long requests in flight may put off a sleep on the calendar."""
    warm_ahead: bool = True
    """Start replicas ahead of the calendar and of the usual traffic, by the cold start."""
    cold_start: Span | None = None
    """Until one has been measured. Default: the profile's warm-up, or else 5m."""
    keep_room: Annotated[int, Field(ge=0, le=1000)] | None = None
    """The replicas whose GPUs batch work may not take. Default: the largest window of the calendar, or else 1."""
    no_warmup: bool = False
    """Renders LLMKube's `noWarmup`: llama.cpp skips its trial run, and the first request is slower instead."""
    gateway: Gateway | None = None
    labels: dict[LabelName, Text] = Field(default_factory=dict)
    """Regular expressions that pick out its pods' series. Default: by `namespace` and `pod`."""
