"""Move the waiting jobs to better spots together, so that none of them ends up late."""

from collections.abc import Sequence

import numpy as np

from slackwater.planning.model import Job
from slackwater.planning.prices import find_prices
from slackwater.planning.request import Request, Spot
from slackwater.planning.schedule import TRIVIAL, Choices, Schedule
from slackwater.signals.curve import Floats

CROWDING, MOST_CROWDING = 10, 0.3
"""Booking a whole pool beyond the relaxed plan raises a slot's price by this many times itself, up to the limit."""


def improve(schedule: Schedule, movable: Sequence[Request], arrivals: Sequence[Job]) -> str | None:
    """Place these on-time jobs anew, and return the round's memory.

    Large jobs choose first, and may take the room of smaller ones that have yet to choose. Shadow prices make many
    starts nearly equal, so on their own they would send every job to the same one. Each booking therefore raises the
    price of its slots, which steers the plan to the load of the relaxed one.
    """
    booked = {request: schedule.spots[request] for request in movable if not schedule.is_blind(request)}
    pools, slots = schedule.shadow.shape
    schedule.board.reach(slots)
    held = -schedule.board.free[:pools, :slots]
    for request in booked:
        schedule.put(request, None)
    held += schedule.board.free[:pools, :slots]
    prices = find_prices(schedule, [request.job for request in booked], arrivals)
    sizes = np.array([[max(pool.gpus, 1)] for _, pool in schedule.pools.all])
    schedule.crowding = np.minimum(CROWDING * prices.shadow, MOST_CROWDING) / sizes
    schedule.shadow = prices.shadow + schedule.crowding * (held - prices.load)
    layout = _Layout(schedule, booked)
    for index in range(len(booked)):
        layout.choose(index)
    layout.fill(prices.shadow[:, 0] * schedule.board.slot / 3600)
    return prices.memory


class _Layout:
    def __init__(self, schedule: Schedule, booked: dict[Request, Spot]) -> None:
        self._schedule, self._board, self._booked = schedule, schedule.board, booked
        self._order = sorted(booked, key=lambda request: -request.job.gpus * request.run)
        self._moved = np.zeros((3, len(booked)), np.int64)
        """The pool, first slot and end slot of each job that has left its booking; zeros for the others."""
        self._cost_of_starting: dict[Request, list[float]] = {}
        """What each job that waits would lose by starting now instead, in each of its pools."""

    def choose(self, index: int) -> None:
        """Place a job. If its room has all been taken it gets its booking back, and those in the way choose again."""
        pending = [index]
        self._press(self._order[index], self._booked[self._order[index]], -1)
        while pending:
            request = self._order[index := pending.pop()]
            spot = self._best(request)
            if spot is None:
                spot = self._booked[request]
                pending += self._evict(request, spot)
            elif spot != self._booked[request]:
                self._moved[:, index] = spot.pool, *self._board.span(spot.start, request.holds[spot.pool])
            self._schedule.put(request, spot)
            self._press(request, spot, 1)

    def fill(self, worth: Floats) -> None:
        """GPUs still free in the present slot are about to be lost, so offer them without their shadow price."""
        schedule, board = self._schedule, self._board
        for pool in np.flatnonzero((worth > 0) & (board.free[: len(worth), 0] > 0)).tolist():
            gains = {
                request: worth[pool] - losses[list(request.holds).index(pool)] - schedule.worth(request)
                for request, losses in self._cost_of_starting.items()
                if pool in request.holds and board.now + request.holds[pool] <= request.deadline
            }
            for request in sorted((request for request in gains if gains[request] > 0), key=lambda r: -gains[r]):
                old, new = schedule.spots[request], Spot(pool, board.now)
                if old.start > board.now and 0 < request.job.gpus <= board.free[pool, 0]:
                    schedule.put(request, None)
                    schedule.put(request, new if board.fits(request, new) else old)

    def _best(self, request: Request) -> Spot | None:
        schedule, board = self._schedule, self._board
        booked = self._booked[request]
        spot = booked if board.fits(request, booked) else None
        starts = board.starts(request, max(schedule.last_start(request), booked.start))
        values = schedule.values(request, starts)
        if spot is None or values.min() + schedule.worth(request, TRIVIAL) < values[schedule.cell(request, spot)]:
            spot = schedule.best(request, Choices(starts, board.room(request, starts, request.deadline), values), spot)
        self._cost_of_starting.pop(request, None)
        if spot and request.first == board.now and (value := values[schedule.cell(request, spot)]) < np.inf:
            self._cost_of_starting[request] = (values[:, 0] - value).tolist()
        return spot

    def _evict(self, request: Request, spot: Spot) -> list[int]:
        """Lift jobs that moved into a booking until it has room. It had room when nobody had moved, so this ends."""
        low, high = self._board.span(spot.start, request.holds[spot.pool])
        pool, begin, end = self._moved
        overlapping = np.flatnonzero((begin < high) & (low < end))[::-1]
        uses = dict(self._board.uses(spot.pool, request.job.gpus, request.job.team))
        lifted = []
        for index in overlapping[(pool[overlapping] == spot.pool) | bool(request.job.team)].tolist():
            other, shared = self._order[index], slice(max(low, begin[index]), min(high, end[index]))
            rows = [row for row, _ in self._board.uses(int(pool[index]), other.job.gpus, other.job.team) if row in uses]
            if any(self._board.free[row, shared].min() < uses[row] for row in rows):
                self._press(other, self._schedule.spots[other], -1)
                self._schedule.put(other, None)
                self._moved[:, index] = 0
                lifted.append(index)
                if self._board.fits(request, spot):
                    break
        return lifted

    def _press(self, request: Request, spot: Spot, sign: int) -> None:
        slots = (spot.pool, slice(*self._board.span(spot.start, request.holds[spot.pool])))
        self._schedule.shadow[slots] += self._schedule.crowding[slots] * (sign * request.job.gpus)
