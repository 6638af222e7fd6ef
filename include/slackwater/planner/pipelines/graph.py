"""A pipeline's waiting stages in order, with the earliest start and latest end of each (the critical path method)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from graphlib import TopologicalSorter

from slackwater.common.times import from_epoch, to_epoch
from slackwater.planner.model import Job, Stage
from slackwater.planner.planned_job import PoolIndex, seconds


@dataclass(eq=False)
class StageNode:
    """The waiting jobs of one stage. Times are epoch seconds."""

    stage: Stage
    jobs: list[Job]
    upstream: list["StageNode"] = field(default_factory=list)
    downstream: list["StageNode"] = field(default_factory=list)
    """The waiting stages that cannot start before this one has ended."""
    span: int = 0
    """How long its shards take on an empty fleet, in as many waves as they need."""
    free_at: int = 0
    """When the jobs before it that have already started allow it to start."""
    earliest: int = 0
    latest: int = 0
    """The latest end that leaves the later stages their time."""

    @property
    def gap(self) -> int:
        return seconds(self.stage.gap)


def stage_of(job: Job) -> Stage:
    assert job.stage is not None
    return job.stage


def stage_graph(pools: PoolIndex, jobs: Iterable[Job]) -> list[StageNode]:
    """The stages of one pipeline, each after those that it waits for.

    Shards that can start already wait for nothing, so they get a node apart from those that are booked in advance.
    """
    nodes: dict[tuple[str, bool], StageNode] = {}
    for job in jobs:
        stage = stage_of(job)
        nodes.setdefault((stage.name, stage.advance), StageNode(stage, [])).jobs.append(job)
    for node in nodes.values():
        stage, node.span, node.free_at = node.stage, _span(pools, node.jobs), pools.now
        for name in stage.after if stage.advance else ():
            node.upstream += [nodes[key] for key in ((name, False), (name, True)) if key in nodes]
            if started := pools.snapshot.started.get((stage.pipeline, name)):
                node.free_at = max(node.free_at, to_epoch(started.end) + node.gap)
        if stage.advance and not node.upstream:
            node.free_at = max(node.free_at, _expected_despite_delay(pools, node))
        for before in node.upstream:
            before.downstream.append(node)
    order = list(TopologicalSorter({node: node.upstream for node in nodes.values()}).static_order())
    for node in order:
        own = to_epoch(min(job.earliest for job in node.jobs))
        node.earliest = max(own, node.free_at, *(one.earliest + one.span + node.gap for one in node.upstream))
    for node in reversed(order):
        own = to_epoch(max(job.deadline for job in node.jobs))
        node.latest = min([own, *(one.latest - one.span - one.gap for one in node.downstream)])
    return order


def _expected_despite_delay(pools: PoolIndex, node: StageNode) -> int:
    """A stage that should have been ready by now is taken to need half as long again, so that it idles no GPUs."""
    stage, started = node.stage, pools.snapshot.started
    ends = [started[key].end + stage.gap for name in stage.after if (key := (stage.pipeline, name)) in started]
    return pools.now + (pools.now - to_epoch(max([node.jobs[0].submitted, *ends]))) // 2


def widest(job: Job, node: StageNode, opens: int | None = None) -> Job:
    """The job with all the time that the critical path allows it, from `opens` if that is given."""
    stage = replace(
        stage_of(job),
        ready=from_epoch(max(node.earliest, to_epoch(job.earliest))),
        tail=max(job.deadline - from_epoch(node.latest), timedelta(0)),
        opens=from_epoch(opens or node.earliest) if node.stage.advance else None,
        spare=timedelta(0),
        site=None,
    )
    return replace(job, stage=stage)


def with_critical_path(pools: PoolIndex, jobs: Sequence[Job]) -> list[Job]:
    """The jobs of one pipeline, in the order given, each with its `ready` and `tail`."""
    found = {job.id: widest(job, node) for node in stage_graph(pools, jobs) for job in node.jobs}
    return [found[job.id] for job in jobs]


def _span(pools: PoolIndex, jobs: Sequence[Job]) -> int:
    longest = max(jobs, key=lambda job: job.duration + job.startup)
    planned = pools.prepare(replace(longest, stage=None))
    held, gpus = min(planned.holds.values(), default=planned.run), longest.gpus
    if not gpus:
        return held
    snapshot, at_once = pools.snapshot, sum(pools.all[pool][1].gpus // gpus for pool in planned.holds)
    if longest.team in snapshot.policy.teams:
        at_once = min(at_once, snapshot.policy.teams[longest.team].max_gpus // gpus)
    share = sum(job.gpus * (job.duration + job.startup) / (longest.duration + longest.startup) for job in jobs) / gpus
    return held * math.ceil(share / max(at_once, 1))
