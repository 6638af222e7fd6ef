"""Plans each pipeline, and turns its bookings into windows within which the planner is free to move its jobs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from slackwater.common.times import from_epoch
from slackwater.planner.explain import explain
from slackwater.planner.model import MAX_HORIZON, Booking, Decision, PlanningSnapshot
from slackwater.planner.pipelines.graph import StageNode, stage_graph, stage_of
from slackwater.planner.pipelines.placement import PipelineLayout, PipelinePlacer
from slackwater.planner.planned_job import PlannedJob, PoolIndex, seconds
from slackwater.planner.schedule import Schedule
from slackwater.planner.spot import fallback


class PipelinePlan(NamedTuple):
    bookings: list[Booking]
    """All the waiting jobs, in the order given."""
    decisions: list[Decision]
    """If asked for: one for each job of the pipeline, and for each other that had to move."""


def plan_pipelines(
    snapshot: PlanningSnapshot, waiting: Sequence[Booking], only: str | None = None, reasons: bool = False
) -> PipelinePlan:
    """Plan one pipeline, or all of them with the most urgent first, around the other waiting jobs."""
    if not any(one.job.stage for one in waiting):
        return PipelinePlan(list(waiting), [])
    on_spot = fallback.safe_spot_bookings(snapshot, waiting)
    pools = PoolIndex(fallback.with_reservations(snapshot, list(on_spot.values())))
    others = [one for one in waiting if one.job.id not in on_spot]
    planned_jobs = [pools.prepare(one.job) for one in others]
    ahead = max(one.job.deadline for one in waiting if one.job.stage) - snapshot.now
    schedule = Schedule(pools, planned_jobs, seconds(min(ahead, 2 * MAX_HORIZON)))
    schedule.restore(planned_jobs, others)
    before = dict(schedule.assigned)
    members: defaultdict[str, list[PlannedJob]] = defaultdict(list)
    for planned in planned_jobs:
        if (stage := planned.job.stage) and only in (None, stage.pipeline):
            members[stage.pipeline].append(planned)
    graphs = {name: stage_graph(pools, (one.job for one in own)) for name, own in members.items()}
    placements, current = {one.job.id: one.placement for one in others}, {one.job.id: one for one in planned_jobs}
    for name in sorted(graphs, key=lambda name: min(node.latest - node.span - node.earliest for node in graphs[name])):
        for planned in members[name]:
            if (candidate := schedule.assigned.get(planned)) != before.get(planned):  # It made way for another.
                placements[planned.job.id] = candidate and pools.placement(planned, candidate)
            schedule.put(planned, None)
        layout = PipelinePlacer(schedule, graphs[name], placements).best()
        current |= {planned.job.id: planned for planned in _in_windows(schedule, graphs[name], layout)}
    changed = {
        name: one for name, one in current.items() if one not in before or before[one] != schedule.assigned.get(one)
    }
    changed = {name: one for name, one in changed.items() if one in schedule.assigned or one.job.stage}
    bookings = []
    for booking in waiting:
        if own := changed.get(booking.job.id):
            candidate = schedule.assigned.get(own)
            booking = Booking(own.job, candidate and pools.placement(own, candidate))
        bookings.append(booking)
    return PipelinePlan(bookings, [explain(schedule, one) for one in changed.values()] if reasons else [])


def _in_windows(schedule: Schedule, nodes: Sequence[StageNode], layout: PipelineLayout) -> list[PlannedJob]:
    """Reassign the layout's jobs with their windows. The idle time between two stages is shared equally."""
    pools, closes, found = schedule.pools, dict[StageNode, int](), []
    starts = {
        node: min(max(schedule.assigned[one].start, one.first) if at else one.first for one, at in jobs)
        for node, jobs in layout.jobs.items()
    }
    for node in nodes:
        end = layout.ends[node]
        next_start = min((starts[later] - later.gap for later in node.downstream), default=None)
        closes[node] = end if next_start is None else max((end + next_start) // 2, end)
        opens = max([node.free_at, *(closes[before] + node.gap for before in node.upstream)])
        for index, (planned, _) in enumerate(layout.jobs[node]):
            job, candidate = planned.job, schedule.assigned.get(planned)
            carries_output = candidate and node.downstream and index == 0 and len(job.sites) > 1
            stage = replace(
                stage_of(job),
                opens=from_epoch(opens) if node.stage.advance else None,
                spare=max(job.latest_end - from_epoch(closes[node]), timedelta(0)) * bool(node.downstream),
                site=pools.all[candidate.pool][0].name if candidate and carries_output else None,
            )
            found.append(windowed := pools.prepare(replace(job, stage=stage)))
            schedule.put(planned, None)
            schedule.put(windowed, candidate and candidate._replace(start=max(candidate.start, windowed.earliest)))
    return found
