"""Choose a starting job's node, and keep its start from making a larger job late."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from slackwater.jobs import State
from slackwater.ledger import capacity
from slackwater.ledger.book import Book
from slackwater.ledger.nodes import Node, occupied_nodes
from slackwater.planning.hardware import node_size
from slackwater.planning.model import Booking, Job, Placement, Situation
from slackwater.planning.planner import admit, fits, replan
from slackwater.planning.spot.standby import hold_of
from slackwater.planning.turns import unqueued
from slackwater.store import jobs
from slackwater.times import format_instant

MAX_OVERDUE = timedelta(minutes=15)
"""No job waits for one whose task has left its reservation unclaimed for longer."""
_MIN_WAIT = timedelta(minutes=1)


@dataclass
class Packing:
    """A job that is about to start at `placement`, where it fits in `room`."""

    book: Book
    room: Situation
    job: Job
    placement: Placement

    def __post_init__(self) -> None:
        book, at = self.book, self.placement
        self._hold = hold_of(self.job, replace(at, start=book.now))
        self._nodes: list[Node] = []
        found = book.config.fleet.find(at.site, at.pool)
        if found and self.job.gpus and node_size(found[1]) and not found[1].grows:
            self._states = capacity.observed_states(book.connection, book.now)
            if state := self._states.get((at.site, at.pool)):
                self._holds = book.holds(jobs.entries(book.connection, State.RUNNING))
                nodes = occupied_nodes(at.site, found[1], state, self._holds, book.now)
                self._nodes = [node for node in nodes if node.free(book.now) >= self.job.gpus]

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
            hurried = replace(other, at_once=other.at_once or reason)
            earliest = self._trial(hurried)
            if earliest and (until := self._can_wait_for(earliest)):
                self._rebook(hurried)
                return self._wait(other, until)
            if until := self._can_wait_for(booked):
                return self._wait(other, until)
        return False

    @cached_property
    def _overlapping(self) -> list[Booking]:
        waiting = jobs.WaitingJobs(self.book.connection, without=self.job.id)
        return waiting.overlapping(self.placement)

    @cached_property
    def _booked(self) -> set[tuple[int, datetime]]:
        """The size and start of each job of several GPUs that is booked in the pool while this one runs."""
        placed = ((one.job.gpus, one.placement) for one in self._overlapping if one.job.gpus > 1)
        return {(gpus, max(at.start, self.book.now)) for gpus, at in placed if at}

    def _harm(self, node: Node, booked: set[tuple[int, datetime]]) -> tuple[int, timedelta, int]:
        return node.places_lost(self._hold, booked), *node.waste(self._hold, self.book.now)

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
        now, started = self.book.now, replace(self.room, running=[*self.room.running, self._hold])
        larger = [
            (one.job, at)
            for one in (self._overlapping if self._nodes else ())
            if (at := one.placement)
            and one.job.gpus > self.job.gpus
            and at.end <= one.job.deadline
            and now - at.start <= MAX_OVERDUE
        ]
        for node in self._worst_nodes() if larger else ():
            holds = self._holds | {self.job.id: replace(self._hold, node=node)}
            landed = replace(started, limits=capacity.limits(started.fleet, self._states, holds, now, started.tenants))
            if not fits(landed, self._overlapping) and (late := self._late(landed)):
                late -= self._late(started)
                if found := [(job, at) for job, at in larger if job.id in late]:
                    return sorted(found, key=lambda pair: pair[1].start)
        return []

    def _late(self, situation: Situation) -> set[str]:
        waiting = jobs.WaitingJobs(self.book.connection, without=self.job.id).bookings()
        return {made.job_id for made in replan(situation, waiting, reasons=False).decisions if not made.on_time}

    def _trial(self, job: Job) -> Placement | None:
        """Where the job would be booked, if that is on time and costs no other job its deadline."""
        made = admit(self.room, unqueued(job), jobs.WaitingJobs(self.book.connection, without=job.id), reasons=False)
        return made[0].placement if all(one.on_time for one in made) else None

    def _can_wait_for(self, other: Placement) -> datetime | None:
        """When the job that is booked there will have started, if this one is still on time after that."""
        until = max(other.start, self.book.now) + max(self.room.policy.batch.margins.resume, _MIN_WAIT)
        return until if self._trial(replace(self.job, not_before=until)) else None

    def _wait(self, other: Job, until: datetime) -> bool:
        reason = f"It waits until {format_instant(until)}, since it could take the node that job {other.id} needs."
        self.book.note(self.job.id, "yielded", reason)
        self._rebook(replace(self.job, not_before=until))
        return True

    def _rebook(self, job: Job) -> None:
        jobs.save_remaining(self.book.connection, [job])
        self.book.place(job, "moved")
