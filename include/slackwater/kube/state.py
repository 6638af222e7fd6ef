"""What was seen of a pool's nodes. Stored as JSON."""

from pydantic import BaseModel


class NodeState(BaseModel):
    name: str
    gpus: int
    usable: bool
    """Ready, and open to new pods."""
    foreign: int
    """GPUs taken by pods that the ledger does not know."""
    jobs: dict[str, int]
    """GPUs taken by each of our jobs."""
    endpoints: dict[str, int] = {}
    """GPUs taken by each endpoint's pods."""


class KueueQuota(BaseModel):
    """The GPUs that Kueue would admit for Slackwater's jobs in a pool, the admitted ones included."""

    total: int
    """Were there no other workloads."""
    available: int
    """Beside other people's admitted and pending workloads."""


class PoolState(BaseModel):
    nodes: list[NodeState]
    quota: KueueQuota | None = None
