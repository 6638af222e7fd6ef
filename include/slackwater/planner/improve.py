"""Move the waiting jobs to better spots together, so that none of them ends up late."""

from collections.abc import Sequence

import numpy as np

from slackwater.planner.demand import JobDemand
from slackwater.planner.prices import Prices, find_prices
from slackwater.planner.request import Candidate, PlannedJob, Timeliness
from slackwater.planner.schedule import Choices, Schedule
from slackwater.signals.curve import Floats

CROWDING, MAX_CROWDING = 10, 0.3
"""Booking a whole pool beyond the relaxed plan raises a slot's price by this many times itself, up to the limit."""
BLOCKED = 0.1
"""A job that would gain this share of its usual score in a spot that others hold may try to trade with them."""


def improve(schedule: Schedule, movable: Sequence[PlannedJob], coming: JobDemand, reasons: bool) -> Prices:
    """Place these on-time jobs anew, and return the shadow prices.

    Jobs that are short of time choose first, and then large ones. They may take the room of those that have yet
    to choose. Shadow prices make many
    starts nearly equal, so on their own they would send every job to the same one. Each booking therefore raises the
    price of its slots, which steers the plan to the load of the relaxed one.
    """
    booked = {request: schedule.spots[request] for request in movable if not schedule.is_blind(request)}
    pools, slots = schedule.shadow.shape
    schedule.timeline.reach(slots)
    held = -schedule.timeline.free[:pools, :slots]
    for request, spot in booked.items():
        schedule.put(request, None)
        schedule.timeline.tally(request, spot, 1)  # Until it chooses, others may count on sharing its node.
    held += schedule.timeline.free[:pools, :slots]
    prices = find_prices(schedule, [request.job for request in booked], coming)
    sizes = np.array([[max(pool.gpus, 1)] for _, pool in schedule.pools.all])
    schedule.crowding = np.minimum(CROWDING * prices.shadow, MAX_CROWDING) / sizes
    schedule.shadow = prices.shadow + schedule.crowding * (held - prices.load)
    layout = _Layout(schedule, booked, reasons)
    for index in range(len(booked)):
        layout.choose(index)
    layout.trade()
    layout.fill(prices.shadow[:, 0] * schedule.timeline.slot / 3600)
    moved = {request: spot for request, spot in booked.items() if schedule.spots[request] != spot}
    # What the expected jobs lose is only roughly known, so with any, each slot's first round is taken as it is.
    guarded = schedule.replanned or not len(coming.gpus)
    if moved and guarded and not _is_better(schedule, moved, booked, prices):
        for request, spot in moved.items():
            schedule.put(request, spot)
    return prices


def _is_better(
    schedule: Schedule, moved: dict[PlannedJob, Candidate], booked: dict[PlannedJob, Candidate], prices: Prices
) -> bool:
    """Whether the plan beats the one in which the `moved` jobs are where they were, by enough to be worth a change.

    Shadow prices count only on the GPUs that the waiting jobs take from the expected ones.
    """
    new, timeline, totals = {request: schedule.spots[request] for request in moved}, schedule.timeline, []
    shadow, crowding = schedule.shadow, schedule.crowding
    schedule.shadow = schedule.crowding = np.zeros_like(shadow)
    for request in moved:
        schedule.put(request, None)
    for spots in (moved, new):
        total, load = 0.0, np.zeros_like(shadow)
        for request, spot in spots.items():
            total += max(request.job.gpus, 1) * schedule.value_at(request, spot)
            schedule.put(request, spot)
        for request, spot in (booked | spots).items():
            load[spot.pool, slice(*timeline.span(spot.start, request.holds[spot.pool]))] += request.job.gpus
        totals.append(total + float((prices.shadow * np.maximum(load - prices.spare, 0)).sum()) * timeline.slot / 3600)
        for request in spots if spots is moved else ():
            schedule.put(request, None)
    schedule.shadow, schedule.crowding = shadow, crowding
    return not totals[0] - totals[1] <= sum(each.job.gpus * schedule.least_gain(each) for each in moved)


class _Layout:
    def __init__(self, schedule: Schedule, booked: dict[PlannedJob, Candidate], reasons: bool) -> None:
        self._reasons = reasons
        self._schedule, self._timeline, self._booked = schedule, schedule.timeline, booked
        self._order = sorted(booked, key=lambda one: (not one.is_pressed, -one.job.gpus * one.run))
        self._where = np.zeros((3, len(booked)), np.int64)
        """The pool, first slot and end slot of each job that is on the plan; zeros for the others."""
        self._regret: dict[int, tuple[float, Candidate]] = {}
        """For jobs that were kept from a much better spot: what that lost, and the spot."""
        self._cost_of_starting: dict[PlannedJob, list[float]] = {}
        """What each job that waits would lose by starting now instead, in each of its pools."""

    def choose(self, index: int) -> None:
        """Place a job. If its room has all been taken it gets its booking back, and those in the way choose again."""
        pending = [index]
        self._press(self._order[index], self._booked[self._order[index]], -1)
        self._timeline.tally(self._order[index], self._booked[self._order[index]], -1)
        while pending:
            request = self._order[index := pending.pop()]
            spot = self._best(index)
            if spot is None:
                # It had room when nobody had moved, and a job at its own booking is never lifted, so this ends.
                spot = self._booked[request]
                pending += self._evict(request, spot, only_moved=True)
            self._put(index, spot)

    def trade(self) -> None:
        """Let the jobs that lost most take their best spot, if those that hold it lose less by choosing again."""
        losers = sorted(self._regret.items(), key=lambda item: -item[1][0])
        for index, (_, wanted) in losers[: 2 + len(self._order) // 100]:
            request = self._order[index]
            old = {index: self._schedule.spots[request]}
            self._put(index, None)
            old |= self._evict(request, wanted, only_moved=False)
            if self._gain_from(index, wanted, old) <= request.job.gpus * self._schedule.worth(request, BLOCKED / 2):
                for each in old:
                    self._put(each, None)
                for each, spot in old.items():
                    self._put(each, spot)

    def _gain_from(self, index: int, wanted: Candidate, old: dict[int, Candidate]) -> float:
        """Put one of these lifted jobs at `wanted` and the rest at their best, and return what they gain in all."""
        schedule, gain = self._schedule, 0.0
        if not self._timeline.fits(self._order[index], wanted):
            return -np.inf
        for each, before in old.items():
            request = self._order[each]
            choices = schedule.choices(request)
            spot = wanted if each == index else schedule.best(request, choices)
            if spot is None or choices is None:
                return -np.inf
            was, now = (float(choices.values[schedule.cell(request, at)]) for at in (before, spot))
            if np.inf in (was, now):
                return -np.inf
            gain += request.job.gpus * (was - now)
            self._cost_of_starting.pop(request, None)
            self._put(each, spot)
        return gain

    def fill(self, worth: Floats) -> None:
        """GPUs still free in the present slot are about to be lost, so offer them without their shadow price."""
        schedule, timeline = self._schedule, self._timeline
        for pool in np.flatnonzero((worth > 0) & (timeline.free[: len(worth), 0] > 0)).tolist():
            if pool in timeline.billed:  # Nothing is lost where no node is running.
                continue
            gains = {
                request: worth[pool] - losses[list(request.holds).index(pool)] - schedule.worth(request)
                for request, losses in self._cost_of_starting.items()
                if pool in request.holds and timeline.now + request.holds[pool] <= request.deadline
            }
            for request in sorted((request for request in gains if gains[request] > 0), key=lambda r: -gains[r]):
                old, new = schedule.spots[request], Candidate(pool, timeline.now)
                if old.start > timeline.now and 0 < request.job.gpus <= timeline.free[pool, 0]:
                    schedule.put(request, None)
                    schedule.put(request, new if timeline.fits(request, new) else old)

    def _best(self, index: int) -> Candidate | None:
        schedule, timeline, request = self._schedule, self._timeline, self._order[index]
        booked = self._booked[request]
        spot = booked if timeline.fits(request, booked) else None
        starts = timeline.starts(request, max(schedule.last_start(request), booked.start))
        values = schedule.values(request, starts)
        self._cost_of_starting.pop(request, None)
        self._regret.pop(index, None)
        room = None
        if spot is None or not schedule.is_settled(request, starts, values, spot):
            room = timeline.room(request, starts, request.deadline)
            spot = schedule.best(request, Choices(starts, room, values), spot)
        if spot is None or (value := values[schedule.cell(request, spot)]) == np.inf:
            return spot
        if self._reasons:
            schedule.runners_up[request, spot] = schedule.runner_up(request, spot, starts, values, room)
        row, column = divmod(int(values.argmin()), len(starts))
        if (lost := value - values[row, column]) > schedule.worth(request, BLOCKED):
            wanted = Candidate(int(request.pools[row]), int(starts[column]))
            if request.standing(wanted) is Timeliness.ON_TIME:
                self._regret[index] = lost * request.job.gpus, wanted
        if request.first == timeline.now:
            self._cost_of_starting[request] = (values[:, 0] - value).tolist()
        return spot

    def _evict(self, request: PlannedJob, spot: Candidate, only_moved: bool) -> dict[int, Candidate]:
        """Lift the jobs that are in the way, smallest first, until a spot has room. Returns where they were."""
        timeline, spots = self._timeline, self._schedule.spots
        low, high = timeline.span(spot.start, request.holds[spot.pool])
        pool, begin, end = self._where
        related = (timeline.groups[pool] == timeline.groups[spot.pool]) | bool(request.job.team)
        near = np.flatnonzero((begin < high) & (low < end) & related)
        uses = dict(timeline.draws(request.job, spot.pool))
        lifted = {}
        for index in near[::-1].tolist():
            other, shared = self._order[index], slice(max(low, begin[index]), min(high, end[index]))
            if not other.job.gpus or (only_moved and spots[other] == self._booked[other]):
                continue
            rows = [row for row, _ in timeline.draws(other.job, spots[other].pool) if row in uses]
            if any(timeline.free[row, shared].min() < uses[row] for row in rows):
                lifted[index] = spots[other]
                self._put(index, None)
                if timeline.fits(request, spot):
                    break
        return lifted

    def _put(self, index: int, spot: Candidate | None) -> None:
        request = self._order[index]
        if old := self._schedule.spots.get(request):
            self._press(request, old, -1)
        self._schedule.put(request, spot)
        if spot:
            self._press(request, spot, 1)
        self._where[:, index] = (spot.pool, *self._timeline.span(spot.start, request.holds[spot.pool])) if spot else 0

    def _press(self, request: PlannedJob, spot: Candidate, sign: int) -> None:
        slots = (spot.pool, slice(*self._timeline.span(spot.start, request.holds[spot.pool])))
        shadow = self._schedule.shadow[slots]
        shadow += self._schedule.crowding[slots] * float(sign * request.job.gpus)
