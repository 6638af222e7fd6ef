"""Limits on work that comes by API or queue."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field, field_validator

from slackwater.common.fields import Duration, Section
from slackwater.errors import InputError


class IntakePolicy(Section):
    """Limits on jobs from the API and queues."""

    max_backlog: Annotated[int, Field(ge=0, le=1_000_000)] = 500
    """The most that may wait to start. Beyond it, the API answers 429 and queues are not read."""
    keep_keys: Duration = timedelta(days=7)
    """How long idempotency keys and message ids are remembered. At least 1h."""

    @field_validator("keep_keys")
    @classmethod
    def _long_enough(cls, span: timedelta) -> timedelta:
        if span < timedelta(hours=1):
            raise InputError("must be at least 1h, or a retry could start a job twice.")
        return span
