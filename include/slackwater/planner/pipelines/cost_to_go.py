"""What the rest of a pipeline costs, by where and when a stage ends: dynamic programming, backwards over the stages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.planner.pipelines.graph import StageNode, widest
from slackwater.planner.planned_job import PlannedJob
from slackwater.planner.schedule import CandidateGrid, Schedule
from slackwater.signals.curve import Floats, Ints

UNPRICED, LATE = 1e4, 1e8
"""What a GPU counts for in a start that no signal covers, and a stage in one that is late. Both rise with time."""
CROWDED = 0.3
"""The share of its usual score that a shard is taken to lose if it does not fit beside the others of its stage."""


def priced(schedule: Schedule, grid: CandidateGrid) -> Floats:
    """The grid's values, finite wherever the job fits."""
    unpriced = UNPRICED * (1 + (grid.starts - schedule.pools.now) / 86400)
    return np.where(grid.feasible, np.where(grid.values == np.inf, unpriced, grid.values), np.inf)


class CostToGo:
    """Treats each stage as one block at one site, and each shard as like the first. The stages must be unassigned."""

    def __init__(self, schedule: Schedule, nodes: Sequence[StageNode]) -> None:
        self._schedule, timeline = schedule, schedule.timeline
        self.sites = {site.name: index for index, site in enumerate(schedule.pools.snapshot.fleet.sites)}
        self.site_of = np.array([self.sites[site.name] for site, _ in schedule.pools.all])
        """By pool."""
        self._slots = max(timeline.end_slot(min(max(node.latest for node in nodes), timeline.horizon)), 0) + 2
        self._from_ready: dict[StageNode, Floats] = {}
        """By the site of its input and the slot in which it is ready: the least cost of a stage and those after it."""
        self._from_start: dict[StageNode, Floats] = {}
        """The same by the site and slot in which it starts, without the move there."""
        self._move: dict[StageNode, float] = {}
        for node in reversed(nodes):
            self._solve(node)

    def after(self, node: StageNode, ends: Ints) -> Floats:
        """By site and end of a stage, the cost of those after it. That of a join is shared among its inputs."""
        total = np.zeros((len(self.sites), len(ends)))
        for later in node.downstream:
            ready = np.maximum(ends + later.gap, later.earliest)
            costs = self._from_ready[later][:, self._slot(ready, later)]
            carries_input = later.stage.after[0] == node.stage.name
            total += (costs if carries_input else costs.min(axis=0)) / len(later.upstream)
        return total

    def target(self, node: StageNode, origin: str, ready: int) -> tuple[int, int]:
        """The site of the stage's cheapest run from `ready` on, and its end."""
        timeline, first = self._schedule.timeline, int(self._slot(np.array([ready]), node)[0])
        away = np.arange(len(self.sites)) != self.sites.get(origin, -1)
        costs = self._from_start[node][:, first:] + (away * self._move[node])[:, None]
        slot, site = divmod(int(costs.T.argmin()), len(costs))
        return site, max(timeline.origin + (first + slot) * timeline.slot, ready) + node.span

    def _slot(self, instants: Ints, node: StageNode) -> Ints:
        """The first start that is not before each instant. The slot of the stage's earliest start stands for that."""
        timeline = self._schedule.timeline
        slots = np.where(
            instants <= node.earliest, timeline.slot_of(node.earliest), -((timeline.origin - instants) // timeline.slot)
        )
        return np.minimum(slots, self._slots - 1)

    def _solve(self, node: StageNode) -> None:
        schedule, timeline = self._schedule, self._schedule.timeline
        shard = schedule.pools.prepare(replace(widest(node.jobs[0], node), data_gb=0, data_at=None))
        costs = np.tile(LATE * (2 + np.arange(self._slots) / self._slots), (len(self.sites), 1))
        if grid := schedule.choices(shard):
            values = (
                self._block_values(node, shard, grid)
                + self.after(node, grid.starts + node.span)[self.site_of[shard.pools]]
            )
            values[:, grid.starts + node.span > node.latest] = np.inf
            first = timeline.slot_of(shard.first)
            for site, row in zip(self.site_of[shard.pools], values, strict=True):
                there = costs[site, first : first + len(row)]
                np.minimum(there, row[: len(there)], out=there)
        move = schedule.scorer.usd_score(sum(map(schedule.pools.move_usd, node.jobs))) + 1e-5 * node.span / 3600
        best = np.minimum.accumulate(costs[:, ::-1], axis=1)[:, ::-1]
        self._from_start[node], self._move[node] = costs, move
        self._from_ready[node] = np.minimum(best, best.min(axis=0) + move)

    def _block_values(self, node: StageNode, shard: PlannedJob, grid: CandidateGrid) -> Floats:
        """By pool and start, the value of all the stage's shards, with no move."""
        schedule, timeline = self._schedule, self._schedule.timeline
        move = schedule.scorer.usd_score(shard.move_usd) / max(shard.job.gpus, 1)
        values, count = priced(schedule, grid) - shard.away * move, len(grid.starts)
        length, gpus = max(-(-min(shard.holds.values()) // timeline.slot), 1), sum(max(j.gpus, 1) for j in node.jobs)
        waves = max(node.span // min(shard.holds.values()), 1)
        if waves > 1:
            columns = np.minimum(np.arange(count) + length * np.arange(waves)[:, None], count - 1)
            values = np.minimum(values, 2 * UNPRICED)[:, columns].mean(axis=1)
        elif len(node.jobs) > 1 and shard.job.gpus:
            low = timeline.slot_of(shard.first)
            free = timeline.free_gpus(low, low + count + length)[shard.pools]
            least = sliding_window_view(free, length, axis=1)[:, :count].min(axis=2)
            values += np.clip(1 - least / gpus, 0, 1) * CROWDED * shard.run / 3600
        return np.asarray(values * gpus)
