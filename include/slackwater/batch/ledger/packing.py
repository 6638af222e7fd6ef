"""Choose a starting job's node, and keep its start from making a larger job late."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from slackwater.batch.jobs import JobState
from slackwater.batch.ledger import capacity
from slackwater.batch.ledger.nodes import NodeUsage, occupied_nodes
from slackwater.batch.ledger.store import jobs
from slackwater.batch.ledger.transaction import LedgerTransaction
from slackwater.common.times import format_instant
from slackwater.planner.hardware import node_size
from slackwater.planner.model import Booking, Job, Placement, PlanningSnapshot, hold_of
from slackwater.planner.planner import admit, fits, replan
from slackwater.planner.wakeups import without_stagger

MAX_OVERDUE = timedelta(minutes=15)
"""No job waits for one whose task has left its reservation unclaimed for longer."""
_MIN_WAIT = timedelta(minutes=1)


@dataclass
class NodePacker:
    """Bin packing for a job that is about to start at `placement`, where it fits in `snapshot`."""

    tx: LedgerTransaction
    snapshot: PlanningSnapshot
    job: Job
    placement: Placement

    def __post_init__(self) -> None:
        tx, at = self.tx, self.placement
        self._hold = hold_of(self.job, replace(at, start=tx.now))
        self._nodes: list[NodeUsage] = []
        found = tx.config.fleet.find(at.site, at.pool)
        if found and self.job.gpus and self.job.nodes == 1 and node_size(found[1]) and not found[1].grows:
            self._states = capacity.observed_states(tx, tx.now)
            if state := self._states.get((at.site, at.pool)):
                self._holds = tx.holds(jobs.entries(tx, JobState.RUNNING))
                nodes = occupied_nodes(at.site, found[1], state, self._holds, tx.now)
                self._nodes = [node for node in nodes if node.free(tx.now) >= self.job.gpus]

    def node(self) -> str | None:
        """The best fit that takes the fewest places from booked jobs. None if nodes are unknown or not ours to pick."""
        if not (self._nodes and self.job.starts_pod):
            return None
        return min(self._nodes, key=lambda node: self._harm(node, self._booked)).name

    def give_way(self) -> bool:
        """Book a later start if this one could, on any node, make another job late. False if the job is to start.

        It waits until the other has started. Where it lacks the slack for that, the other is brought forward.
        """
        for other, booked in self._endangered():
            if not self.job.at_once and (until := self._can_wait_for(booked)):
                return self._wait(other, until)
            reason = f"It is not delayed for a saving, because job {self.job.id} could take the node that it needs."
            expedited = replace(other, at_once=other.at_once or reason)
            earliest = self._trial(expedited)
            if earliest and (until := self._can_wait_for(earliest)):
                self._rebook(expedited)
                return self._wait(other, until)
            if until := self._can_wait_for(booked):
                return self._wait(other, until)
        return False

    @cached_property
    def _overlapping(self) -> list[Booking]:
        waiting = jobs.WaitingJobs(self.tx, without=self.job.id)
        return waiting.overlapping(self.placement)

    @cached_property
    def _booked(self) -> set[tuple[int, datetime]]:
        """The size and start of each job of several GPUs that is booked in the pool while this one runs."""
        placed = ((one.job.gpus_per_pod, one.placement) for one in self._overlapping if one.job.gpus_per_pod > 1)
        return {(gpus, max(at.start, self.tx.now)) for gpus, at in placed if at}

    def _harm(self, node: NodeUsage, booked: set[tuple[int, datetime]]) -> tuple[int, timedelta, int]:
        return node.places_lost(self._hold, booked), *node.waste(self._hold, self.tx.now)

    def _worst_nodes(self) -> list[str]:
        """For each size of booked job, the node on which this one would take most from it."""
        worst = set()
        for size in {size for size, _ in self._booked}:
            booked = {one for one in self._booked if one[0] == size}
            (lost, *_), name = max((self._harm(node, booked), node.name) for node in self._nodes)
            worst |= {name} if lost else set()
        return sorted(worst)

    def _endangered(self) -> list[tuple[Job, Placement]]:
        """The larger jobs that no new plan would keep on time, were this one to land on the wrong node."""
        now, started = self.tx.now, replace(self.snapshot, running=[*self.snapshot.running, self._hold])
        larger = [
            (one.job, at)
            for one in (self._overlapping if self._nodes else ())
            if (at := one.placement)
            and one.job.gpus_per_pod > self.job.gpus
            and at.end <= one.job.latest_end
            and now - at.start <= MAX_OVERDUE
        ]
        for node in self._worst_nodes() if larger else ():
            holds = self._holds | {self.job.id: replace(self._hold, node=node)}
            landed = replace(
                started, limits=capacity.limits(started.fleet, self._states, holds, now, started.endpoints)
            )
            if not fits(landed, self._overlapping) and (late := self._late(landed)):
                late -= self._late(started)
                if found := [(job, at) for job, at in larger if job.id in late]:
                    return sorted(found, key=lambda pair: pair[1].start)
        return []

    def _late(self, snapshot: PlanningSnapshot) -> set[str]:
        waiting = jobs.WaitingJobs(self.tx, without=self.job.id).bookings()
        return {made.job_id for made in replan(snapshot, waiting, reasons=False).decisions if not made.on_time}

    def _trial(self, job: Job) -> Placement | None:
        """Where the job would be booked, if that is on time and costs no other job its deadline."""
        made = admit(self.snapshot, without_stagger(job), jobs.WaitingJobs(self.tx, without=job.id), reasons=False)
        return made[0].placement if all(one.on_time for one in made) else None

    def _can_wait_for(self, other: Placement) -> datetime | None:
        """When the job that is booked there will have started, if this one is still on time after that."""
        until = max(other.start, self.tx.now) + max(self.snapshot.policy.batch.margins.resume, _MIN_WAIT)
        return until if self._trial(replace(self.job, not_before=until)) else None

    def _wait(self, other: Job, until: datetime) -> bool:
        reason = f"It waits until {format_instant(until)}, since it could take the node that job {other.id} needs."
        self.tx.note(self.job.id, "yielded", reason)
        self._rebook(replace(self.job, not_before=until))
        return True

    def _rebook(self, job: Job) -> None:
        jobs.save_remaining(self.tx, [job])
        self.tx.place(job, "moved")
