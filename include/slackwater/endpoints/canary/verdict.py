"""What the canary judge answers."""

from typing import Literal

from pydantic import BaseModel

Verdict = Literal["pass", "fail", "inconclusive"]


class Judgement(BaseModel, frozen=True):
    """A figure is None where nothing was measured. It is never NaN."""

    verdict: Verdict
    reason: str
    requests: int = 0
    p95_ms: float | None = None
    p99_ms: float | None = None
    error_rate: float | None = None
    source: str = ""
    """`prometheus` or `probes`."""
