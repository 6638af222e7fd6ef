"""Books the stages of one pipeline on real capacity, each after those that it waits for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from slackwater.common.times import to_epoch
from slackwater.planner.model import Job, Placement
from slackwater.planner.pipelines.cost_to_go import UNPRICED, CostToGo, priced
from slackwater.planner.pipelines.graph import StageNode, widest
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.repair import ScheduleRepair
from slackwater.planner.schedule import TRIVIAL_LATER, Schedule


@dataclass
class PipelineLayout:
    """One way to run a pipeline."""

    jobs: dict[StageNode, list[tuple[PlannedJob, Candidate | None]]] = field(default_factory=dict)
    ends: dict[StageNode, int] = field(default_factory=dict)
    value: float = 0
    on_time: bool = True


class PipelinePlacer:
    """Compares three layouts: as booked, at once, and the cheapest. The pipeline's jobs must be unassigned."""

    def __init__(self, schedule: Schedule, nodes: Sequence[StageNode], booked: Mapping[str, Placement | None]) -> None:
        self._schedule, self._nodes, self._booked = schedule, nodes, booked

    def best(self) -> PipelineLayout:
        """Leaves the chosen layout assigned. If none is on time, other jobs that can wait are moved out of its way."""
        schedule = self._schedule
        usual = self._try(self._as_booked, give_up=True)
        share = TRIVIAL_LATER / 2 if usual.on_time else 0
        usual = usual if usual.on_time else self._try(self._at_once, give_up=True)
        self._to_go = CostToGo(schedule, self._nodes)
        cheapest = self._try(self._cheapest, give_up=True)
        if not (usual.on_time or cheapest.on_time):
            return self._lay_out(self._by_force, give_up=False)
        shards = [planned for jobs in (usual if usual.on_time else cheapest).jobs.values() for planned, _ in jobs]
        worth = sum(max(one.job.gpus, 1) * schedule.min_gain(one, share) for one in shards)
        chosen = (
            cheapest if cheapest.on_time and not (usual.on_time and usual.value - cheapest.value <= worth) else usual
        )
        for planned, candidate in (pair for jobs in chosen.jobs.values() for pair in jobs):
            schedule.put(planned, candidate)
        return chosen

    def _try(self, place: Callable[[StageNode, Sequence[PlannedJob]], float], give_up: bool) -> PipelineLayout:
        layout = self._lay_out(place, give_up)
        for planned, _ in (pair for jobs in layout.jobs.values() for pair in jobs):
            self._schedule.put(planned, None)
        return layout

    def _lay_out(self, place: Callable[[StageNode, Sequence[PlannedJob]], float], give_up: bool) -> PipelineLayout:
        """`place` assigns one stage's shards and returns their value. With `give_up`, stop at the first late stage."""
        schedule, layout = self._schedule, PipelineLayout()
        for node in self._nodes:
            ready = max([node.free_at, *(layout.ends[before] + node.gap for before in node.upstream)])
            shards = [schedule.pools.prepare(self._with_input(widest(job, node, ready), layout)) for job in node.jobs]
            layout.value += place(node, shards)
            layout.jobs[node] = placed = [(one, schedule.assigned.get(one)) for one in shards]
            layout.ends[node] = max(
                max(at.start, one.first) + one.holds[at.pool] if at else one.first + node.span for one, at in placed
            )
            layout.on_time &= all(one.timeliness(at) is Timeliness.ON_TIME for one, at in placed)
            if give_up and not layout.on_time:
                break
        return layout

    def _with_input(self, job: Job, layout: PipelineLayout) -> Job:
        """A job that is booked in advance has its data where the first shard of the stage before it is."""
        if not (job.stage and job.stage.advance and job.stage.after):
            return job
        pools, name = self._schedule.pools, job.stage.after[0]
        if (started := pools.snapshot.started.get((job.stage.pipeline, name))) and started.site:
            return replace(job, data_at=started.site)
        first = next((jobs[0][1] for node, jobs in layout.jobs.items() if node.stage.name == name), None)
        return replace(job, data_at=pools.all[first.pool][0].name) if first else job

    def _as_booked(self, node: StageNode, shards: Sequence[PlannedJob]) -> float:
        return sum(self._take(planned, self._own_booking(planned)) for planned in shards)

    def _at_once(self, node: StageNode, shards: Sequence[PlannedJob]) -> float:
        return sum(self._take(planned, self._frozen(planned) or self._earliest(planned)) for planned in shards)

    def _earliest(self, planned: PlannedJob) -> Candidate | None:
        """Where its data is, unless it would be late there."""
        timeline, last = self._schedule.timeline, self._schedule.last_start(planned)
        if planned.away.any() and (origin := planned.job.data_at or planned.job.home) in planned.job.sites:
            there = self._schedule.pools.prepare(replace(planned.job, sites=(origin,)))
            if found := timeline.earliest(there, last, planned.deadline):
                return found
        return timeline.earliest(planned, last, planned.deadline)

    def _by_force(self, node: StageNode, shards: Sequence[PlannedJob]) -> float:
        schedule = self._schedule
        own = {one for one in schedule.assigned if one.job.stage and one.job.stage.pipeline == node.stage.pipeline}
        for planned in shards:
            repair = ScheduleRepair(schedule, pinned=own)
            repair.place(planned)
            if schedule.timeliness(planned) is Timeliness.ON_TIME:
                repair.expedite(planned, by_force=bool(node.downstream))
            own.add(planned)
        return 0

    def _cheapest(self, node: StageNode, shards: Sequence[PlannedJob]) -> float:
        """Each shard takes its best start. Ending after the stage's target costs it what the later stages lose."""
        schedule, to_go, lead = self._schedule, self._to_go, shards[0]
        site, end = to_go.target(node, lead.job.data_at or lead.job.home, lead.first)
        total = 0.0
        for planned in shards:
            candidate = self._frozen(planned)
            if not candidate and (grid := schedule.choices(planned)):
                held = np.fromiter(planned.holds.values(), np.int64)
                ends = np.maximum(grid.starts + held[:, None], end)
                sites = to_go.site_of[planned.pools] if planned is lead else np.full(len(held), site)
                later = to_go.after(node, ends.ravel())[sites.repeat(ends.shape[1]), np.arange(ends.size)]
                costs = priced(schedule, grid) * max(planned.job.gpus, 1) + later.reshape(ends.shape)
                column, row = divmod(int(costs.T.argmin()), len(costs))
                if costs[row, column] < np.inf:
                    candidate = Candidate(int(planned.pools[row]), int(grid.starts[column]))
            total += self._take(planned, candidate)
            if candidate is None:
                break
            end = max(end, candidate.start + planned.holds[candidate.pool])
            site = int(to_go.site_of[candidate.pool]) if planned is lead else site
        return total

    def _own_booking(self, planned: PlannedJob) -> Candidate | None:
        """Its booking, if that still follows the stages before it and fits."""
        schedule, at = self._schedule, self._booked[planned.job.id]
        if at is None or max(to_epoch(at.start), schedule.pools.now) < planned.first:
            return None
        candidate = Candidate(schedule.pools.number.get((at.site, at.pool), -1), to_epoch(at.start))
        candidate = candidate._replace(start=max(candidate.start, planned.earliest))
        return candidate if candidate.pool in planned.holds and schedule.timeline.fits(planned, candidate) else None

    def _frozen(self, planned: PlannedJob) -> Candidate | None:
        """The booking of a job that is about to start."""
        candidate = self._own_booking(planned) if planned.first == self._schedule.pools.now else None
        return candidate if candidate and self._schedule.is_frozen(candidate) else None

    def _take(self, planned: PlannedJob, candidate: Candidate | None) -> float:
        """Assign a job, and return its value there."""
        schedule = self._schedule
        if candidate is None or planned.timeliness(candidate) is not Timeliness.ON_TIME:
            return 0
        value = schedule.value_at(planned, candidate)
        schedule.put(planned, candidate)
        unpriced = UNPRICED * (1 + (max(candidate.start, planned.first) - schedule.pools.now) / 86400)
        return max(planned.job.gpus, 1) * (unpriced if value == np.inf else value)
