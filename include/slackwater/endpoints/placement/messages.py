"""What the grid watch sends: migration orders, and reports of load that cannot be shed. Stored as JSON."""

from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel

from slackwater.endpoints.migration.records import Fault, Migration
from slackwater.endpoints.placement.grid_stress import Cause
from slackwater.endpoints.placement.history import AUTOMATIC_RUN_PREFIX

ORDER_LASTS = timedelta(minutes=5)
"""A migration that has not begun this long after it was asked for never will."""
_LONGEST_REASON = 2000


class MoveOrder(BaseModel, frozen=True):
    """A stored request to trigger the migration DAG."""

    endpoint: str
    source: str
    target: str
    reason: str
    made_at: datetime
    urgent: bool = False
    forced: bool = False
    drill: str | None = None
    fault: Fault | None = None

    @property
    def run_id(self) -> str:
        name = self.endpoint.replace(".", "_")
        return f"{AUTOMATIC_RUN_PREFIX}{name}__{self.made_at:%Y%m%dT%H%M%SZ}{'__urgent' * self.urgent}"

    @property
    def expires_at(self) -> datetime:
        return self.made_at + ORDER_LASTS

    def overtakes(self, migration: Migration) -> bool:
        return self.urgent or (self.forced and migration.awaits_approval)

    def conf(self) -> dict[str, Any]:
        """The `conf` for a run of the migration DAG."""
        terms = self.model_dump(
            include={"endpoint", "target", "urgent", "forced", "drill", "fault"}, exclude_defaults=True
        )
        # Airflow renders a conf as a template, and a reason quotes what feeds and people wrote.
        reason = self.reason.replace("{", "(").replace("}", ")")[:_LONGEST_REASON]
        return terms | {"reason": reason, "expires_at": self.expires_at.isoformat()}


class UnshedLoad(BaseModel, frozen=True):
    """The body of the hook's request, and the `extra` of the Asset event."""

    id: str
    """The same for as long as the event lasts."""
    site: str
    cause: Cause
    reason: str
    start: datetime
    end: datetime
    kw: float
    """What the endpoints that cannot leave draw."""
    endpoints: dict[str, float]
    """That power in kW, by endpoint."""
    limit_kw: float | None = None
    over_limit_kw: float | None = None
    drill: str | None = None

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {kw:,.1f}" for name, kw in self.endpoints.items())
        stuck = f" {self.kw:,.1f} kW of endpoints cannot be shed ({listed})." if listed else ""
        over = f" The site stays {self.over_limit_kw:,.1f} kW over its limit." if self.over_limit_kw else ""
        return f"{self.reason}.{stuck}{over}"
