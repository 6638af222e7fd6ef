"""Get a job on time by moving others. Each attempt either works or leaves the plan as it was."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from slackwater.planner.capacity import CapacityTimeline
from slackwater.planner.model import Hold
from slackwater.planner.request import Candidate, PlannedJob, Timeliness
from slackwater.planner.schedule import Schedule

EFFORT = 4000
"""The most searches for room that one admission or round spends on moving jobs aside."""
EFFORT_PER_ATTEMPT = 300
_SPOTS_TRIED = (16, 4, 2)
"""How many spots are tried for the job, for a job that it displaces, and so on."""


class Repair:
    def __init__(self, schedule: Schedule, pinned: Collection[PlannedJob] = ()) -> None:
        self._schedule, self._timeline = schedule, schedule.timeline
        self._fixed = CapacityTimeline(schedule.pools)
        """Capacity with no waiting job on it."""
        self._effort, self._stop_at = EFFORT, 0
        self._journal: list[tuple[PlannedJob, Candidate | None]] = []
        self._pinned = set(pinned)
        """Jobs that the present attempt may not move."""

    def place(self, request: PlannedJob) -> None:
        """Give a job that is off the plan the best standing that the others allow."""
        for standing in (Timeliness.ON_TIME, Timeliness.TIGHT):
            if (
                (standing is Timeliness.ON_TIME and self._under_peak(request))
                or self._direct(request, standing)
                or self._by_force(request, standing)
            ):
                break
        else:
            self._direct(request, Timeliness.LATE)
        self._journal.clear()

    def fit_in(self, request: PlannedJob) -> bool:
        """Place a job that is off the plan, but only if it is then on time and no other job loses."""
        placed = self._direct(request, Timeliness.ON_TIME) or self._by_force(request, Timeliness.ON_TIME, outrank=False)
        self._journal.clear()
        return placed

    def least_blocked(self, request: PlannedJob, count: int) -> Iterator[Candidate]:
        """Of the spots that are on time and that only waiting jobs block."""
        return self._promising(request, Timeliness.ON_TIME, count)

    def fit_at(self, request: PlannedJob, spot: Candidate) -> bool:
        """As `fit_in`, at one spot. It moves only the schedule's own jobs, so the board may hold others."""
        self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
        displaced = self._clear(request, spot, None, (request,))
        if not (placed := displaced is not None and self._resettle(displaced, None, (request,))):
            self._undo(0)
        self._journal.clear()
        return placed

    def release(self, hold: Hold) -> None:
        """Free what a running job holds."""
        for timeline in (self._timeline, self._fixed):
            timeline.add([replace(hold, count=-hold.count)])

    def hasten(self, request: PlannedJob, by_force: bool) -> None:
        """Bring a job that is on time forward to the earliest room. `by_force` moves jobs that can as well wait."""
        self._put(request, None)
        if not self._direct(request, Timeliness.ON_TIME):
            self._undo(0)
        self._journal.clear()
        if by_force:
            self._push_in(request)

    def protect(self, request: PlannedJob) -> None:
        """Bring forward a job that waiting jobs keep from its margin, by moving those that have time to spare."""
        spot = self._schedule.spots.get(request)
        if spot and request.standing(spot) is Timeliness.ON_TIME and self._schedule.is_held_back(request, spot):
            self._timeline.take(request, spot, -1)
            by_choice = self._timeline.earliest(request, spot.start - 1) is not None
            self._timeline.take(request, spot)
            if not by_choice:
                self._push_in(request)

    def _push_in(self, request: PlannedJob) -> None:
        booked = self._schedule.spots[request]
        starts = self._timeline.starts(request, booked.start - 1)
        if not len(starts) or self._effort <= 0:
            return
        firm = self._firm(frozen=bool(request.at_once))
        firm.pop(request, None)
        self._pinned = set(firm)
        for other, at in firm.items():
            self._fixed.take(other, at)
        columns, rows = np.nonzero(self._fixed.room(request, starts, request.deadline).T)
        self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
        for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
            if self._effort <= self._stop_at:
                break
            self._put(request, None)
            displaced = self._clear(request, Candidate(int(request.pools[row]), int(starts[column])), None, (request,))
            if displaced is not None and self._resettle(displaced, None, (request,)):
                break
            self._undo(0)
        self._journal.clear()
        self._pinned = set()
        for other, at in firm.items():
            self._fixed.take(other, at, -1)

    def _firm(self, frozen: bool = True) -> dict[PlannedJob, Candidate]:
        """The jobs that move only for another's deadline."""
        return {
            other: at
            for other, at in self._schedule.spots.items()
            if other.at_once or other.is_exposed(at) or (frozen and self._schedule.is_frozen(at))
        }

    def _under_peak(self, request: PlannedJob) -> bool:
        """Place a job by moving others, where all the free room that is on time would raise a month's peak."""
        schedule = self._schedule
        if not schedule.must_raise_peak(request):
            return False
        self._pinned = set(self._firm())
        with schedule.peaks.enforcing():
            placed = self._by_force(request, Timeliness.ON_TIME, outrank=False)
        self._pinned = set()
        return placed

    def _by_force(self, request: PlannedJob, standing: Timeliness, outrank: bool = True) -> bool:
        if self._effort <= 0 or self._earliest(self._fixed, request, standing) is None:
            return False
        ranks = sorted({other.job.priority for other in self._schedule.spots})
        # Nobody loses if that can be done; then the lowest priority alone, and last all that are lower.
        lower = [rank for rank in ranks if outrank and rank < request.job.priority]
        for losing in (None, *sorted({*lower[:1], *lower[-1:]})):
            if self._is_hopeless(request, losing):
                continue
            self._stop_at = max(self._effort - EFFORT_PER_ATTEMPT, 0)
            if self._displace(request, standing, losing, (request,)):
                return True
            if losing is None and self._repack(request, standing):
                return True
        return False

    def _is_hopeless(self, request: PlannedJob, losing: int | None) -> bool:
        """Whether the jobs that must stay on time in this job's pools need more GPU-hours than there are."""
        timeline, spots = self._timeline, self._schedule.spots
        self._effort -= 1 + len(spots) // 100
        rivals = [
            other
            for other, at in spots.items()
            if other.holds.keys() <= request.holds.keys()
            and other.standing(at) is Timeliness.ON_TIME
            and (losing is None or other.job.priority > losing)
        ]
        work = [(other.deadline, other.job.gpus * min(other.holds.values())) for other in rivals]
        deadlines, needs = np.array(sorted([*work, (request.deadline, request.job.gpus * request.run)])).T
        slots = timeline.end_slot(min(int(deadlines[-1]), timeline.horizon)) + 1
        self._fixed.reach(slots)
        offered = np.maximum(self._fixed.free[request.pools, :slots], 0).sum(axis=0).cumsum() * timeline.slot
        edges = timeline.origin + timeline.slot * np.arange(slots + 1)
        short = needs.cumsum() > np.interp(deadlines, edges, np.append(0, offered), right=np.inf) + 0.5
        return bool(short.any())

    def _direct(self, request: PlannedJob, standing: Timeliness) -> bool:
        """Place a job in room that is free."""
        if standing is Timeliness.ON_TIME:
            spot = self._schedule.best(request, self._schedule.choices(request))
        else:
            spot = self._earliest(self._timeline, request, standing)
        if spot is not None:
            self._put(request, spot)
        return spot is not None

    def _earliest(self, timeline: CapacityTimeline, request: PlannedJob, standing: Timeliness) -> Candidate | None:
        spot = timeline.earliest(request, *self._bounds(request, standing))
        return None if request.runs and request.standing(spot) < standing else spot

    def _bounds(self, request: PlannedJob, standing: Timeliness) -> tuple[int, int | None]:
        """The last start, and the last end of the hold, that give this standing."""
        if standing is Timeliness.ON_TIME:
            return self._schedule.last_start(request), request.deadline
        last = request.deadline - request.run if standing is Timeliness.TIGHT else self._timeline.horizon
        return min(last, self._timeline.horizon), None

    def _displace(
        self, request: PlannedJob, standing: Timeliness, losing: int | None, chain: tuple[PlannedJob, ...]
    ) -> bool:
        """Take a spot from other jobs, and place those in turn. Only priorities up to `losing` may be worse off."""
        for spot in self._promising(request, standing, _SPOTS_TRIED[len(chain) - 1]):
            if self._effort <= self._stop_at:
                break
            mark = len(self._journal)
            displaced = self._clear(request, spot, losing, chain)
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
            elif len(chain) == len(_SPOTS_TRIED) or not self._displace(
                other, displaced[other], losing, (*chain, other)
            ):
                return False
        for other in sorted(losers, key=lambda other: -other.job.priority):
            self._direct(other, Timeliness.LATE)
        return True

    def _promising(self, request: PlannedJob, standing: Timeliness, count: int) -> Iterator[Candidate]:
        """Spots that only waiting jobs block, the least blocked first, and not all next to each other."""
        last, deadline = self._bounds(request, standing)
        starts = self._timeline.starts(request, last)
        if not len(starts):
            return
        low, length = self._timeline.slot_of(request.first), -(-max(request.holds.values()) // self._timeline.slot)
        short = np.maximum(
            request.job.gpus - self._timeline.free_gpus(low, low + len(starts) + length)[request.pools], 0
        )
        short = np.minimum(short, request.job.gpus)
        before = short.cumsum(axis=1) - short
        lacking = np.where(
            self._fixed.room(request, starts, deadline), before[:, length:] - before[:, :-length], np.inf
        )
        if request.runs and standing is Timeliness.TIGHT:
            lacking[starts + request.run_column() > request.deadline] = np.inf
        near = len(starts) // (4 * count)
        for _ in range(count):
            column, row = divmod(int(lacking.T.argmin()), len(lacking))
            if lacking[row, column] == np.inf:
                return
            lacking[row, max(column - near, 0) : column + near + 1] = np.inf
            yield Candidate(int(request.pools[row]), int(starts[column]))

    def _clear(
        self, request: PlannedJob, spot: Candidate, losing: int | None, chain: tuple[PlannedJob, ...]
    ) -> dict[PlannedJob, Timeliness] | None:
        """Put a job at `spot`, and return the jobs taken off the plan for it with the standing that they had."""
        timeline, schedule = self._timeline, self._schedule
        self._effort -= 1 + len(schedule.spots) // 200
        low, high = timeline.span(spot.start, request.holds[spot.pool])
        uses = dict(timeline.draws(request.job, spot.pool))
        related = set(np.flatnonzero(timeline.groups == timeline.groups[spot.pool]).tolist())
        rivals = []
        for other, at in schedule.spots.items():
            if (at.pool in related or (other.job.team and other.job.team == request.job.team)) and other not in chain:
                begin, end = timeline.span(at.start, other.holds[at.pool])
                if begin < high and low < end and other.job.gpus and other not in self._pinned:
                    rivals.append((other, at, slice(max(begin, low), min(end, high))))

        def reluctance(rival: tuple[PlannedJob, Candidate, slice]) -> tuple[bool, bool, int]:
            other, at, _ = rival
            stuck = other.standing(at) is not Timeliness.LATE and schedule.last_start(other) < spot.start + request.run
            protected = losing is not None and other.job.priority > losing
            return protected and stuck, schedule.is_frozen(at), -schedule.last_start(other)

        displaced = {}
        for other, at, shared in sorted(rivals, key=reluctance):
            rows = [row for row, _ in timeline.draws(other.job, at.pool) if row in uses]
            if any(timeline.free[row, shared].min() < uses[row] for row in rows):
                displaced[other] = at
                self._put(other, None)
        if not timeline.fits(request, spot):
            return None
        self._put(request, spot)
        for other, at in reversed(list(displaced.items())):
            if timeline.fits(other, at):
                self._put(other, displaced.pop(other))
        return {other: other.standing(at) for other, at in displaced.items()}

    def _repack(self, request: PlannedJob, standing: Timeliness) -> bool:
        """Lay the whole plan out again, most urgent first, then send back each job that need not have moved."""
        schedule = self._schedule
        old = {other: at for other, at in schedule.spots.items() if other not in self._pinned}
        wanted = {other: other.standing(at) for other, at in old.items()} | {request: standing}
        order = sorted(wanted, key=lambda other: (wanted[other] is Timeliness.LATE, schedule.last_start(other)))
        mark = len(self._journal)
        for _ in range(max(min(self._effort // len(order), 6), self._effort > EFFORT // 2)):
            self._effort -= len(order)
            for other in old:
                self._put(other, None)
            for other in order:
                spot = self._earliest(self._timeline, other, wanted[other])
                if spot is None:
                    break
                self._put(other, spot)
            else:
                self._send_back(old)
                return True
            self._undo(mark)
            order.insert(0, order.pop(order.index(other)))
        return False

    def _send_back(self, old: dict[PlannedJob, Candidate]) -> None:
        for other in sorted(old, key=lambda other: -old[other].start):
            moved = self._schedule.spots[other]
            self._put(other, None)
            self._put(other, old[other] if self._timeline.fits(other, old[other]) else moved)

    def _put(self, request: PlannedJob, spot: Candidate | None) -> None:
        self._journal.append((request, self._schedule.spots.get(request)))
        self._schedule.put(request, spot)

    def _undo(self, mark: int) -> None:
        while len(self._journal) > mark:
            self._schedule.put(*self._journal.pop())
