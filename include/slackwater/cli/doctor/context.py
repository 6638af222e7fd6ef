"""What a check of a project is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from slackwater.cli.doctor.findings import Finding
from slackwater.common.settings import Settings
from slackwater.config import Fleet, Policy
from slackwater.feeds.http import Clock
from slackwater.feeds.secrets import Lookup
from slackwater.kube.objects import Cluster
from slackwater.store import Database


@dataclass
class CheckContext:
    """The project under examination. The first checks fill in its parts, and leave None where one is unusable."""

    settings: Settings
    now: datetime
    lookup: Lookup | None = None
    """Finds a connection's credentials. Default: Airflow's connections."""
    clock: Clock = field(default_factory=Clock)
    fleet: Fleet | None = None
    policy: Policy | None = None
    store: Database | None = None
    clusters: dict[str, Cluster] = field(default_factory=dict)
    """Clusters given with --kubeconfig, by site. They replace the site's Airflow connection."""


Check = Callable[[CheckContext], Iterable[Finding]]
