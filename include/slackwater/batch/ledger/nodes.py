"""Which of a pool's nodes hold which jobs, and how well one more job would fit on each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from slackwater.config import Pool
from slackwater.kube.state import PoolState
from slackwater.planner.hardware import node_size
from slackwater.planner.model import Hold


@dataclass
class NodeUsage:
    """A node that takes new pods."""

    name: str
    gpus: int
    """The GPUs that neither other people's pods nor endpoints take."""
    whole: bool
    """Whether `gpus` is all that the node has."""
    jobs: list[tuple[int, datetime]]
    """The GPUs of each of our jobs, and when it is due to end."""

    def free(self, at: datetime) -> int:
        return max(self.gpus - sum(gpus for gpus, end in self.jobs if end > at), 0)

    def places_lost(self, hold: Hold, bookings: Iterable[tuple[int, datetime]]) -> int:
        """How many of these bookings, each a size and a start, would have a place fewer here beside the hold."""
        free = ((size, self.free(start)) for size, start in bookings)
        return sum(max(gpus - hold.gpus, 0) // size < gpus // size for size, gpus in free)

    def waste(self, hold: Hold, now: datetime) -> tuple[timedelta, int]:
        """How much later the hold lets the node become empty, then the GPUs that are free. Less is a better fit."""
        empty_at = max([now, *(end for _, end in self.jobs)]) if self.whole else hold.end
        return max(hold.end - empty_at, timedelta(0)), self.free(now)


def started_in(site: str, pool: Pool, holds: Mapping[str, Hold], now: datetime) -> dict[str, Hold]:
    return {
        job: hold
        for job, hold in holds.items()
        if (hold.site, hold.pool) == (site, pool.name) and hold.gpus and hold.start <= now
    }


def occupied_nodes(
    site: str, pool: Pool, state: PoolState, holds: Mapping[str, Hold], now: datetime
) -> list[NodeUsage]:
    """A job counts where the sweep saw it, or else on the node that it was given, or else where it does most harm."""
    nodes = {}
    for one in state.nodes:
        if one.usable:
            gpus = max(one.gpus - one.foreign - sum(one.endpoints.values()), 0)
            jobs = [(count, holds[job].end) for job, count in one.jobs.items() if job in holds]
            nodes[one.name] = NodeUsage(one.name, gpus, gpus == one.gpus, jobs)
    if node_size(pool):
        seen = {job for one in state.nodes for job in one.jobs}
        unseen = [hold for job, hold in started_in(site, pool, holds, now).items() if job not in seen]
        for hold in sorted(unseen, key=lambda hold: (hold.node not in nodes, -hold.gpus)):
            for gpus in hold.pods:
                node = nodes.get(hold.node or "")
                if node := node or max(nodes.values(), key=lambda node: node.free(now), default=None):
                    node.jobs.append((gpus, hold.end))
    return list(nodes.values())
