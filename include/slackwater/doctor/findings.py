"""What a check is given, and what it answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from slackwater.config import Fleet, Policy
from slackwater.feeds.http import Clock
from slackwater.feeds.secrets import Lookup
from slackwater.settings import Settings
from slackwater.store import Store


@dataclass(frozen=True)
class Result:
    level: Literal["ok", "note", "problem"]
    """Only a problem makes the command fail."""
    subject: str
    text: str


@dataclass
class Subject:
    """The project under examination. The first checks fill in its parts, and leave None where one is unusable."""

    settings: Settings
    now: datetime
    lookup: Lookup | None = None
    """Default: Airflow's connections."""
    clock: Clock = field(default_factory=Clock)
    fleet: Fleet | None = None
    policy: Policy | None = None
    store: Store | None = None


Check = Callable[[Subject], Iterable[Result]]
