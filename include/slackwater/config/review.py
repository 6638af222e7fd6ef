"""The options of a weekly review, from the DAG's form or the command line."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from slackwater.common.fields import Duration, Section, findings
from slackwater.common.times import format_duration
from slackwater.errors import InputError

MAX_WEEKS, MAX_JOBS, MAX_TIME = 8, 20_000, timedelta(hours=4)


def _listed(value: object) -> object:
    return re.findall(r"[^\s,;]+", str(value)) if isinstance(value, str | int | float) else value


def _within_limit(span: timedelta) -> timedelta:
    if not timedelta(0) < span <= MAX_TIME:
        raise InputError(f"must be more than 0, and at most {format_duration(MAX_TIME)}.")
    return span


class ReviewOptions(Section):
    weeks: Annotated[int, Field(ge=1, le=MAX_WEEKS)] = 4
    carbon_shares: Annotated[
        tuple[Annotated[float, Field(ge=0, le=1)], ...], BeforeValidator(_listed), Field(max_length=9)
    ] = (0, 0.25, 0.5, 0.75, 1)
    """Carbon's part of the weight of cost and carbon together. The policy's own is always tried too."""
    latency_shares: Annotated[
        tuple[Annotated[float, Field(ge=0, lt=1)], ...], BeforeValidator(_listed), Field(max_length=4)
    ] = (0.01, 0.2)
    """Latency's part of all the weight. The policy's own is always tried too."""
    min_gain: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """The least fall in cost or carbon that is worth a change, as a share of running every job at once."""
    max_jobs: Annotated[int, Field(ge=1, le=MAX_JOBS)] = 5_000
    time_limit: Annotated[Duration, AfterValidator(_within_limit)] = timedelta(minutes=30)


def review_options(given: Mapping[str, object]) -> ReviewOptions:
    """Validate the options. One that is None or blank takes its default."""
    try:
        return ReviewOptions.model_validate({name: value for name, value in given.items() if value not in (None, "")})
    except ValidationError as error:
        found = (f"{at[0]}: {text}" for detail in error.errors() for at, text in findings(detail))
        raise InputError("\n".join(found)) from None
