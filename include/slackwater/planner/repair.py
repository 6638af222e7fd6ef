"""Get a job on time by moving others. Each attempt either works or leaves the plan as it was."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Hold
from slackwater.planner.planned_job import Candidate, PlannedJob, Timeliness
from slackwater.planner.schedule import Schedule

EFFORT = 4000
"""The most capacity searches that one admission or round spends on moving jobs aside."""
EFFORT_PER_ATTEMPT = 300
_CANDIDATES_TRIED = (16, 4, 2)
"""How many candidates are tried for the job, for a job that it displaces, and so on."""


class ScheduleRepair:
    """A local search with bounded effort that displaces waiting jobs, and keeps an undo log."""

    def __init__(self, schedule: Schedule, pinned: Collection[PlannedJob] = ()) -> None:
        self._schedule, self._timeline = schedule, schedule.timeline
        self._fixed = CapacityTimeline(schedule.pools)
        """Capacity with no waiting job on it."""
        self._effort, self._stop_at = EFFORT, 0
        self._journal: list[tuple[PlannedJob, Candidate | None]] = []
        self._pinned = set(pinned)
        """Jobs that the present attempt may not move."""

    def place(self, planned: PlannedJob) -> None:
        """Give an unassigned job the best timeliness that the other jobs allow."""
        for timeliness in (Timeliness.ON_TIME, Timeliness.TIGHT):
            if (
                (timeliness is Timeliness.ON_TIME and self._under_peak(planned))
                or self._direct(planned, timeliness)
                or self._by_force(planned, timeliness)
            ):
                break
        else:
            self._direct(planned, Timeliness.LATE)
        self._journal.clear()

    def fit_in(self, planned: PlannedJob) -> bool:
        """Place an unassigned job, but only if it is then on time and no other job's timeliness suffers."""
        placed = self._direct(planned, Timeliness.ON_TIME) or self._by_force(planned, Timeliness.ON_TIME, outrank=False)
        self._journal.clear()
        return placed

    def least_blocked(self, planned: PlannedJob, count: int) -> Iterator[Candidate]:
        """Up to `count` on-time candidates that only waiting jobs block, the least blocked first."""
        return self._promising(planned, Timeliness.ON_TIME, count)

    def fit_at(self, planned: PlannedJob, candidate: Candidate) -> bool:
        """`fit_in` at one candidate. It moves only the schedule's own jobs, so the timeline may hold others."""
        self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
        displaced = self._clear(planned, candidate, None, (planned,))
        if not (placed := displaced is not None and self._resettle(displaced, None, (planned,))):
            self._undo(0)
        self._journal.clear()
        return placed

    def release(self, hold: Hold) -> None:
        """Free what a running job holds."""
        for timeline in (self._timeline, self._fixed):
            timeline.add([replace(hold, count=-hold.count)])

    def expedite(self, planned: PlannedJob, by_force: bool) -> None:
        """Move an on-time job to its earliest feasible start. With `by_force`, displace jobs that can wait."""
        self._put(planned, None)
        if not self._direct(planned, Timeliness.ON_TIME):
            self._undo(0)
        self._journal.clear()
        if by_force:
            self._push_in(planned)

    def protect(self, planned: PlannedJob) -> None:
        """Bring forward a job that is late or short of its margin, by moving waiting jobs that have time to spare."""
        if (candidate := self._schedule.assigned.get(planned)) is None:
            return
        if planned.timeliness(candidate) is not Timeliness.ON_TIME:
            self._push_in(planned)
        elif self._schedule.is_held_back(planned, candidate):
            self._timeline.take(planned, candidate, -1)
            by_choice = self._timeline.earliest(planned, candidate.start - 1) is not None
            self._timeline.take(planned, candidate)
            if not by_choice:
                self._push_in(planned)

    def _push_in(self, planned: PlannedJob) -> None:
        booked = self._schedule.assigned[planned]
        starts = self._timeline.starts(planned, booked.start - 1)
        if not len(starts) or self._effort <= 0:
            return
        self._effort -= len(self._schedule.assigned) // 100
        deadline = planned.deadline if planned.timeliness(booked) is Timeliness.ON_TIME else None
        immovable = self._immovable(frozen=bool(planned.at_once))
        immovable.pop(planned, None)
        self._pinned = set(immovable)
        self._fixed.take_all(immovable.items())
        columns, rows = np.nonzero(self._fixed.feasible(planned, starts, deadline).T)
        self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
        for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
            if self._effort <= self._stop_at:
                break
            self._put(planned, None)
            displaced = self._clear(planned, Candidate(int(planned.pools[row]), int(starts[column])), None, (planned,))
            if displaced is not None and self._resettle(displaced, None, (planned,)):
                break
            self._undo(0)
        self._journal.clear()
        self._pinned = set()
        self._fixed.take_all(immovable.items(), -1)

    def _immovable(self, frozen: bool = True) -> dict[PlannedJob, Candidate]:
        """The jobs that move only for another's deadline."""
        return {
            other: at
            for other, at in self._schedule.assigned.items()
            if other.at_once or other.is_exposed(at) or (frozen and self._schedule.is_frozen(at))
        }

    def _under_peak(self, planned: PlannedJob) -> bool:
        """Place a job by moving others, if every free on-time candidate would raise a month's peak."""
        schedule = self._schedule
        if not schedule.must_raise_peak(planned):
            return False
        self._pinned = set(self._immovable())
        with schedule.peaks.enforcing():
            placed = self._by_force(planned, Timeliness.ON_TIME, outrank=False)
        self._pinned = set()
        return placed

    def _by_force(self, planned: PlannedJob, timeliness: Timeliness, outrank: bool = True) -> bool:
        if self._effort <= 0 or self._earliest(self._fixed, planned, timeliness) is None:
            return False
        ranks = sorted({other.job.priority for other in self._schedule.assigned})
        # Nobody loses if that can be done; then the lowest priority alone, and last all that are lower.
        lower = [rank for rank in ranks if outrank and rank < planned.job.priority]
        for losing in (None, *sorted({*lower[:1], *lower[-1:]})):
            if self._is_hopeless(planned, losing):
                continue
            self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
            if self._displace(planned, timeliness, losing, (planned,)):
                return True
            if losing is None and self._repack(planned, timeliness):
                return True
        return False

    def _is_hopeless(self, planned: PlannedJob, losing: int | None) -> bool:
        """Whether the jobs that must stay on time in this job's pools need more GPU-hours than there are."""
        timeline, candidates = self._timeline, self._schedule.assigned
        self._effort -= 1 + len(candidates) // 100
        rivals = [
            other
            for other, at in candidates.items()
            if other.holds.keys() <= planned.holds.keys()
            and other.timeliness(at) is Timeliness.ON_TIME
            and (losing is None or other.job.priority > losing)
        ]
        work = [(other.deadline, other.job.gpus * min(other.holds.values())) for other in rivals]
        deadlines, needs = np.array(sorted([*work, (planned.deadline, planned.job.gpus * planned.run)])).T
        slots = timeline.end_slot(min(int(deadlines[-1]), timeline.horizon)) + 1
        self._fixed.reach(slots)
        offered = np.maximum(self._fixed.free[planned.pools, :slots], 0).sum(axis=0).cumsum() * timeline.slot
        edges = timeline.origin + timeline.slot * np.arange(slots + 1)
        short = needs.cumsum() > np.interp(deadlines, edges, np.append(0, offered), right=np.inf) + 0.5
        return bool(short.any())

    def _direct(self, planned: PlannedJob, timeliness: Timeliness) -> bool:
        """Place a job in free capacity, moving no other."""
        if timeliness is Timeliness.ON_TIME:
            candidate = self._schedule.best(planned, self._schedule.choices(planned))
        else:
            candidate = self._earliest(self._timeline, planned, timeliness)
        if candidate is not None:
            self._put(planned, candidate)
        return candidate is not None

    def _earliest(self, timeline: CapacityTimeline, planned: PlannedJob, timeliness: Timeliness) -> Candidate | None:
        candidate = timeline.earliest(planned, *self._bounds(planned, timeliness))
        return None if planned.runs and planned.timeliness(candidate) < timeliness else candidate

    def _bounds(self, planned: PlannedJob, timeliness: Timeliness) -> tuple[int, int | None]:
        """The last start, and the last end of the hold, that give this timeliness."""
        if timeliness is Timeliness.ON_TIME:
            return self._schedule.last_start(planned), planned.deadline
        last = planned.deadline - planned.run if timeliness is Timeliness.TIGHT else self._timeline.horizon
        return min(last, self._timeline.horizon), None

    def _displace(
        self, planned: PlannedJob, timeliness: Timeliness, losing: int | None, chain: tuple[PlannedJob, ...]
    ) -> bool:
        """Displace other jobs, and place those in turn. Only priorities up to `losing` may be worse off."""
        for candidate in self._promising(planned, timeliness, _CANDIDATES_TRIED[len(chain) - 1]):
            if self._effort <= self._stop_at:
                break
            mark = len(self._journal)
            displaced = self._clear(planned, candidate, losing, chain)
            if displaced is not None and self._resettle(displaced, losing, chain):
                return True
            self._undo(mark)
        return False

    def _resettle(
        self, displaced: dict[PlannedJob, Timeliness], losing: int | None, chain: tuple[PlannedJob, ...]
    ) -> bool:
        def may_lose(other: PlannedJob) -> bool:
            return displaced[other] is Timeliness.LATE or (losing is not None and other.job.priority <= losing)

        losers = []
        for other in sorted(displaced, key=lambda other: (may_lose(other), self._schedule.last_start(other))):
            self._effort -= 1
            if displaced[other] is not Timeliness.LATE and self._direct(other, displaced[other]):
                continue
            if may_lose(other):
                losers.append(other)
            elif len(chain) == len(_CANDIDATES_TRIED) or not self._displace(
                other, displaced[other], losing, (*chain, other)
            ):
                return False
        for other in sorted(losers, key=lambda other: -other.job.priority):
            self._direct(other, Timeliness.LATE)
        return True

    def _promising(self, planned: PlannedJob, timeliness: Timeliness, count: int) -> Iterator[Candidate]:
        """Candidates that only waiting jobs block, the least blocked first, and spread out in time."""
        last, deadline = self._bounds(planned, timeliness)
        starts = self._timeline.starts(planned, last)
        if not len(starts):
            return
        low, length = self._timeline.slot_of(planned.first), -(-max(planned.holds.values()) // self._timeline.slot)
        short = np.maximum(
            planned.job.gpus - self._timeline.free_gpus(low, low + len(starts) + length)[planned.pools], 0
        )
        short = np.minimum(short, planned.job.gpus)
        before = short.cumsum(axis=1) - short
        lacking = np.where(
            self._fixed.feasible(planned, starts, deadline), before[:, length:] - before[:, :-length], np.inf
        )
        if planned.runs and timeliness is Timeliness.TIGHT:
            lacking[starts + planned.run_column() > planned.deadline] = np.inf
        near = len(starts) // (4 * count)
        for _ in range(count):
            column, row = divmod(int(lacking.T.argmin()), len(lacking))
            if lacking[row, column] == np.inf:
                return
            lacking[row, max(column - near, 0) : column + near + 1] = np.inf
            yield Candidate(int(planned.pools[row]), int(starts[column]))

    def _clear(
        self, planned: PlannedJob, candidate: Candidate, losing: int | None, chain: tuple[PlannedJob, ...]
    ) -> dict[PlannedJob, Timeliness] | None:
        """Put a job at `candidate`, and return the displaced jobs with the timeliness that they had."""
        timeline, schedule = self._timeline, self._schedule
        self._effort -= 1 + len(schedule.assigned) // 200
        low, high = timeline.span(candidate.start, planned.holds[candidate.pool])
        uses = dict(timeline.draws(planned.job, candidate.pool))
        related = set(np.flatnonzero(timeline.groups == timeline.groups[candidate.pool]).tolist())
        rivals = []
        for other, at in schedule.assigned.items():
            if (at.pool in related or (other.job.team and other.job.team == planned.job.team)) and other not in chain:
                begin, end = timeline.span(at.start, other.holds[at.pool])
                if begin < high and low < end and other.job.gpus and other not in self._pinned:
                    rivals.append((other, at, slice(max(begin, low), min(end, high))))

        def reluctance(rival: tuple[PlannedJob, Candidate, slice]) -> tuple[bool, bool, int]:
            other, at, _ = rival
            stuck = (
                other.timeliness(at) is not Timeliness.LATE
                and schedule.last_start(other) < candidate.start + planned.run
            )
            protected = losing is not None and other.job.priority > losing
            return protected and stuck, schedule.is_frozen(at), -schedule.last_start(other)

        displaced = {}
        for other, at, shared in sorted(rivals, key=reluctance):
            rows = [row for row, _ in timeline.draws(other.job, at.pool) if row in uses]
            if any(timeline.free[row, shared].min() < uses[row] for row in rows):
                displaced[other] = at
                self._put(other, None)
        if not timeline.fits(planned, candidate):
            return None
        self._put(planned, candidate)
        for other, at in reversed(list(displaced.items())):
            if timeline.fits(other, at):
                self._put(other, displaced.pop(other))
        return {other: other.timeliness(at) for other, at in displaced.items()}

    def _repack(self, planned: PlannedJob, timeliness: Timeliness) -> bool:
        """Lay the whole plan out again, most urgent first, then send back each job that need not have moved."""
        schedule = self._schedule
        old = {other: at for other, at in schedule.assigned.items() if other not in self._pinned}
        wanted = {other: other.timeliness(at) for other, at in old.items()} | {planned: timeliness}
        order = sorted(wanted, key=lambda other: (wanted[other] is Timeliness.LATE, schedule.last_start(other)))
        mark = len(self._journal)
        for _ in range(max(min(self._effort // len(order), 6), self._effort > EFFORT // 2)):
            self._effort -= len(order)
            for other in old:
                self._put(other, None)
            for other in order:
                candidate = self._earliest(self._timeline, other, wanted[other])
                if candidate is None:
                    break
                self._put(other, candidate)
            else:
                self._send_back(old)
                return True
            self._undo(mark)
            order.insert(0, order.pop(order.index(other)))
        return False

    def _send_back(self, old: dict[PlannedJob, Candidate]) -> None:
        for other in sorted(old, key=lambda other: -old[other].start):
            moved = self._schedule.assigned[other]
            self._put(other, None)
            self._put(other, old[other] if self._timeline.fits(other, old[other]) else moved)

    def _put(self, planned: PlannedJob, candidate: Candidate | None) -> None:
        self._journal.append((planned, self._schedule.assigned.get(planned)))
        self._schedule.put(planned, candidate)

    def _undo(self, mark: int) -> None:
        while len(self._journal) > mark:
            self._schedule.put(*self._journal.pop())
