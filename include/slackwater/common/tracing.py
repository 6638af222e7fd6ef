"""OpenTelemetry spans around decisions. Nothing is recorded unless the process has a tracer, as Airflow's can."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import ParamSpec, TypeVar

from opentelemetry import context, trace

_P = ParamSpec("_P")
_R = TypeVar("_R")
_tracer = trace.get_tracer("slackwater")
Value = str | bool | int | float


def traced(name: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Runs a function in the span `slackwater.NAME`, if it is called within a span that is being recorded."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            if not trace.get_current_span().is_recording():
                return function(*args, **kwargs)
            with _tracer.start_as_current_span(f"slackwater.{name}"):
                return function(*args, **kwargs)

        return call

    return decorate


def carried(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Bind a function to the current trace context, so that it can run in a thread pool."""
    parent = context.get_current()

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        token = context.attach(parent)
        try:
            return function(*args, **kwargs)
        finally:
            context.detach(token)

    return call


def annotate(**facts: Value | datetime | None) -> None:
    """Sets attributes of the present span. A fact that is None is left out."""
    if (span := trace.get_current_span()).is_recording():
        span.set_attributes(_attributes(facts))


def add_event(name: str, **facts: Value | datetime | None) -> None:
    """Add an event to the current span, for one of several decisions in it."""
    if (span := trace.get_current_span()).is_recording():
        span.add_event(f"slackwater.{name}", _attributes(facts))


def _attributes(facts: dict[str, Value | datetime | None]) -> dict[str, Value]:
    return {f"slackwater.{name}": _plain(fact) for name, fact in facts.items() if fact is not None}


def _plain(fact: Value | datetime) -> Value:
    if isinstance(fact, datetime):
        return fact.isoformat()
    return str(fact) if isinstance(fact, str) else fact
