"""What a step pod is told, and what it answers. A pod keeps no state and cannot reach the store."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, JsonValue

from slackwater.config.endpoints import Endpoint
from slackwater.config.models import Karpenter
from slackwater.config.routing import Canary
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration.records import Fault
from slackwater.endpoints.migration.state_machine import StepAction

ORDER_VARIABLE = "SLACKWATER_STEP_ORDER"
KEY_VARIABLE = "SLACKWATER_PROBE_KEY"
MAX_ANSWER_BYTES = 4096
"""An answer travels as the container's termination message, which Kubernetes cuts at this size."""


class StepOrder(BaseModel, frozen=True):
    action: StepAction
    endpoint: Endpoint
    site: str
    deadline: datetime
    """When a waiting step gives up. It is counted from the step's first try."""
    pause_at: datetime | None = None
    """A drain answers `pending` at this time, for a caller that cannot wait."""
    replicas: int = 0
    weights: dict[str, int] = {}
    """The weights to set or, for `confirm`, the most that each site may have."""
    route: dict[str, JsonValue] = {}
    canary: Canary | None = None
    """With it, `warm` also judges the replicas, before they have any traffic."""
    hold_seconds: float = 0
    percent: int = 0
    """The share of the traffic that the judged replicas have been given."""
    users_per_second: float = 0
    """The lowest request rate that they should then see. 0 if unknown."""
    rtt_ms: float = 0
    prometheus_url: str | None = None
    fault: Fault | None = None
    nodes: tuple[str, ...] = ()
    spared: tuple[tuple[str, str, str], ...] = ()
    """The kind, namespace and name of each endpoint, whose pods a drain of nodes leaves alone."""
    uncordon: bool = False
    karpenter: Karpenter | None = None

    def variables(self) -> list[dict[str, Any]]:
        """The pod's environment. Kubernetes would expand `$(NAME)`, so JSON's escape stands for each dollar sign."""
        order = {"name": ORDER_VARIABLE, "value": self.model_dump_json(exclude_defaults=True).replace("$", r"\u0024")}
        if not (secret := self.endpoint.probe.api_key_secret) or self.action not in ("warm", "judge"):
            return [order]
        return [order, {"name": KEY_VARIABLE, "valueFrom": {"secretKeyRef": {"name": secret, "key": "api-key"}}}]


class StepResult(BaseModel, frozen=True):
    status: Literal["done", "failed", "pending", "error"]
    """`failed` is final. After an `error`, the step is tried again."""
    detail: str
    judgement: Judgement | None = None
    weights: dict[str, int] = {}
    route: dict[str, JsonValue] = {}
    nodes: tuple[str, ...] = ()
    replicas: int | None = None
    serving_at: datetime | None = None
    """When the last replica first answered a real request."""

    def as_message(self) -> str:
        """The result as JSON that fits in a termination message. Long `detail` and `nodes` are truncated."""
        short = self.model_copy(update={"detail": self.detail[:1000]})
        while len((text := short.model_dump_json(exclude_defaults=True)).encode()) > MAX_ANSWER_BYTES:
            if not (short.nodes or short.detail):
                return StepResult(status="failed", detail="The route is too large to be recorded.").model_dump_json()
            short = short.model_copy(update={"nodes": short.nodes[:-1], "detail": short.detail[:-100]})
        return text
