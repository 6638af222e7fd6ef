"""What the canary judge answers."""

from typing import Literal

from pydantic import BaseModel

CanaryVerdict = Literal["pass", "fail", "inconclusive"]


class Judgement(BaseModel, frozen=True):
    """A verdict with its reason and measurements. A figure that was not measured is None, never NaN."""

    verdict: CanaryVerdict
    reason: str
    requests: int = 0
    p95_ms: float | None = None
    p99_ms: float | None = None
    error_rate: float | None = None
    source: str = ""
    """`prometheus` or `probes`."""
