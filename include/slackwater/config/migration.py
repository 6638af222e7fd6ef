"""The settings of endpoint migrations."""

from datetime import timedelta
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from slackwater.common.fields import Duration, Section
from slackwater.config.routing import Canary
from slackwater.errors import InputError

MAX_STEPS = 10


def rising_to_all(steps: tuple[int, ...]) -> tuple[int, ...]:
    """Percentages of traffic. A last step of 100 is added where it is missing."""
    steps = steps if steps and steps[-1] == 100 else (*steps, 100)
    if len(steps) > MAX_STEPS or any(earlier >= later for earlier, later in pairwise((0, *steps))):
        raise InputError(f"give up to {MAX_STEPS} rising percentages between 1 and 100, such as 10, 50, 100.")
    return steps


class MigrationPolicy(Section):
    """How an endpoint is moved."""

    steps: Annotated[tuple[int, ...], AfterValidator(rising_to_all)] = (10, 50, 100)
    """Up to 10 traffic percentages for a risky endpoint. A safe one goes straight to 100."""
    approval: bool = False
    """A risky move waits for approval in Airflow."""
    approval_timeout: Duration = timedelta(minutes=30)
    """No answer in this time is a rejection."""
    warm_timeout: Duration = timedelta(minutes=20)
    """The time allowed for every target replica to answer a request."""
    canary: Canary = Canary()
    bake: Duration = timedelta(minutes=5)
    """How long the source stays warm after the target has all the traffic."""
    drain_timeout: Duration = timedelta(minutes=10)
    """The longest wait for requests in flight, and for evictions. The move then continues."""
    drain_nodes: bool = False
    """Cordons and drains the nodes that the endpoint left."""
    uncordon_after: Duration = timedelta(hours=6)
    """The longest that those nodes stay cordoned."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """Retries of a step whose pod died or cluster did not answer. Verdicts are final."""
